"""Keys on their way through: a caller's goes no further than us, and an upstream's never comes back."""

import contextlib
import json
import re
from collections.abc import Collection, Sequence
from urllib.parse import quote, unquote

from aiohttp import BasicAuth, hdrs
from multidict import CIMultiDict, MultiMapping

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SHORTEST_WORD, _SHORTEST_KEY = 8, 5
_PLAIN = re.compile(r"[\w.~-]*", re.ASCII)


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
        for spelling in _spellings(key or ""):
            text = text.replace(spelling, "*" * len(spelling))
    return text


def masked_bytes(data: bytes, keys: Sequence[str]) -> bytes:
    for spelling in (each.encode(errors="replace") for key in keys for each in _spellings(key)):
        data = data.replace(spelling, b"*" * len(spelling))
    return data


def _spellings(key: str) -> Collection[str]:
    """As a server may quote it, in JSON or in a URL."""
    if not _is_traceable(key):
        return ()
    if _PLAIN.fullmatch(key):
        return (key,)
    escaped = json.dumps(key)[1:-1]
    return {key, unquote(key), quote(key, safe="", errors="replace"), escaped, escaped.replace("/", "\\/")}


def _is_traceable(key: str) -> bool:
    """A short word or number, such as the EMPTY that stands in for a key, could be in any text by chance."""
    return len(key) >= _SHORTEST_WORD or (len(key) >= _SHORTEST_KEY and not (key.isalpha() or key.isdigit()))


def _holds(text: str, key: str) -> bool:
    return _is_traceable(key) and key in text
