"""Toolweir's own MCP server. It keeps no session in either era, so a restart disturbs no client."""

from importlib.metadata import version

from interceptors.mcp import own_tools
from interceptors.outputs.tally import Tally
from interceptors.retrieval.definitions import DEFINITIONS
from interceptors.wire import rpc
from interceptors.wire.errors import quoted
from interceptors.wire.rpc import Rpc, RpcError
from storage.store import Store

_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_STATELESS_VERSIONS = ["2026-07-28"]
_CAPABILITIES = {"tools": {"listChanged": False}}
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "private"}


def check(message: Rpc, headers: frozenset[str], version_header: str | None) -> None:
    """`headers` has the request's header names in lower case. Raises RpcError."""
    asked = message.meta.get(rpc.VERSION_KEY, version_header)
    if message.is_stateless:
        needed = {"mcp-protocol-version", "mcp-method", *(["mcp-name"] if message.name else [])}
        if missing := sorted(needed - headers):
            raise rpc.header_mismatch(f"The header {missing[0]} is missing.")
    elif asked in _STATELESS_VERSIONS and message.id:
        raise rpc.malformed(f"params._meta lacks {rpc.VERSION_KEY}.", rpc.INVALID_PARAMS)
    older = () if message.is_stateless else (None, *_HANDSHAKE_VERSIONS)
    if asked not in (*_STATELESS_VERSIONS, *older) and message.method != "initialize":
        error = RpcError("unsupported_version", rpc.UNSUPPORTED_VERSION, "Unsupported protocol version.")
        error.data = {"supported": _STATELESS_VERSIONS, "requested": str(asked)[:50]}
        raise error


def answer(request: Rpc, store: Store, grantee: str | None, tally: Tally) -> bytes:
    """This blocks. Raises RpcError."""
    if request.is_retrieval:
        return own_tools.retrieve(request, store, grantee, tally, flag_errors=True)
    if request.tool == own_tools.LIST.name:
        return own_tools.list_artifacts(request, store, grantee)
    if request.tool is not None:
        message = f"There is no tool {quoted(request.tool)}."
        raise RpcError("unknown_tool", rpc.INVALID_PARAMS, message, 400 if request.is_stateless else 200)
    if request.method == "tools/list":
        tools = [own_tools.describe(tool) for tool in (*DEFINITIONS, own_tools.LIST)]
        return request.reply({"tools": tools} | (_CACHING if request.is_stateless else {}))
    identity = {"name": "toolweir", "version": version("toolweir")}
    if request.is_stateless and request.method == "server/discover":
        meta = {"io.modelcontextprotocol/serverInfo": identity}
        found = {"supportedVersions": _STATELESS_VERSIONS, "capabilities": _CAPABILITIES, "_meta": meta}
        return request.reply(found | _CACHING)
    if not request.is_stateless and request.method == "initialize":
        asked = request.params.text("protocolVersion")
        agreed = asked if asked in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[0]
        return request.reply(
            {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": identity}
        )
    if not request.is_stateless and request.method == "ping":
        return request.reply({})
    # With sessions, a 404 would tell the client that its session has ended.
    message = f"There is no method {quoted(request.method)}."
    raise RpcError("unknown_method", rpc.METHOD_NOT_FOUND, message, 404 if request.is_stateless else 200)
