"""Which headers cross the proxy."""

from multidict import CIMultiDict, MultiMapping

# aiohttp's default of 8 KiB is less than some bearer tokens.
MAX_HEADER_BYTES = 64 * 1024

_HOP_BY_HOP = frozenset(
    [
        "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
        "te", "trailer", "transfer-encoding", "upgrade",
    ]
)  # fmt: skip
OF_THE_CLIENT_CONNECTION = ("host", "expect", "origin", "content-length")
METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
OF_THE_EXACT_BYTES = ("content-length", "content-encoding", "content-md5", "content-digest", "digest", "etag")


def end_to_end(headers: MultiMapping[str], *also_without: str) -> CIMultiDict[str]:
    """`headers`, less those that concern only one connection."""
    named = (name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(","))
    dropped = _HOP_BY_HOP.union(named, also_without)
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)
