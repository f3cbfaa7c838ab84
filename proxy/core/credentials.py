"""Keys on their way through: a caller's goes no further than us, and an upstream's never comes back."""

import contextlib
from urllib.parse import unquote

from aiohttp import BasicAuth, hdrs
from multidict import CIMultiDict, MultiMapping

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
# A shorter key could be part of any header by chance.
_SHORTEST_TRACED = 8


def presented(headers: MultiMapping[str]) -> str:
    scheme, _, token = headers.get(hdrs.AUTHORIZATION, "").strip().partition(" ")
    if scheme.lower() == "bearer" and token:
        return token.strip()
    return next((headers[name].strip() for name in KEY_HEADERS[1:] if name in headers), "")


def presented_for_a_socket(headers: MultiMapping[str], query: MultiMapping[str]) -> str:
    """The WebSocket of a browser, or of Node, can't set a header. It can only put the key in the URL."""
    with contextlib.suppress(ValueError):
        return str(BasicAuth.decode(headers.get(hdrs.AUTHORIZATION, "")).password)
    return presented(headers) or query.get("key", "")


def swap(headers: CIMultiDict[str], own_key: str, upstream_key: str | None, path: str) -> None:
    """`own_key` is the caller's Toolweir key, or empty for the trusted user, whose key is the upstream's."""
    if not own_key and not upstream_key:
        return
    # Older Anthropic clients and servers know only x-api-key.
    anthropic = "x-api-key" in headers and hdrs.AUTHORIZATION not in headers and "/messages" in path
    for name in KEY_HEADERS:
        headers.popall(name, None)
    if _holds("\n".join(headers.values()), own_key):
        for name in [name for name, value in headers.items() if own_key in value]:
            headers.popall(name, None)
    if upstream_key and anthropic:
        headers["x-api-key"] = upstream_key
    elif upstream_key:
        headers[hdrs.AUTHORIZATION] = f"Bearer {upstream_key}"


def query_without(query: str, own_key: str) -> str:
    return "&".join(part for part in query.split("&") if not _holds(unquote(part), own_key))


def masked(text: str, *keys: str | None) -> str:
    """Of the same length, so that a Content-Length stays true."""
    for key in keys:
        if key and _holds(text, key):
            text = text.replace(key, "*" * len(key))
    return text


def _holds(text: str, key: str) -> bool:
    return len(key) >= _SHORTEST_TRACED and key in text
