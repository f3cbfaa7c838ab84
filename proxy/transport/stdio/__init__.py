"""MCP servers that speak stdio, behind a bridge that speaks Streamable HTTP on a private Unix socket.

So a call to one takes the same path as a call to any other MCP server, from whichever worker.
The MCP SDK's transport is not used: it parses and rewrites each message, and values must stay exact.
"""

import tempfile
from pathlib import Path

CALLER_HEADER = "X-Toolweir-Caller"


def socket_of(instance: str) -> Path:
    return Path(tempfile.gettempdir(), f"toolweir-{instance}", "mcp")
