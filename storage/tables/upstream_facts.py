"""What policy has learnt from upstreams' replies. A client does not ask again when we restart."""

from typing import NamedTuple


class Owner(NamedTuple):
    """Of a run, a session, a session key or a handle. To the upstream, all callers come with one key."""

    caller: str


class ToolHint(NamedTuple):
    """What an MCP server's list said of one tool."""

    read_only: bool
    """Or whatever else the row's key asks about."""
