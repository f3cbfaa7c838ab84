"""Reads a request's body, and undoes its compression, within a limit on both sizes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import zstandard
from aiohttp import hdrs, web

from interceptors.errors import ProxyError
from proxy.threads import Threads
from proxy.units import show_size

# zstd's decompressor has no cap on its output, but one byte of input yields at most about 32 KiB.
_ZSTD_INPUT_STEP = 256
_OUTPUT_STEP = 2**20
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


@dataclass(frozen=True, slots=True)
class Body:
    sent: bytes = b""
    plain: bytes | None = b""
    """None under a content coding that we don't know."""


async def read_body(request: web.BaseRequest, limit: int, threads: Threads) -> Body:
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    pieces, size = [], 0
    try:
        async for piece in request.content.iter_any():
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise _too_large(limit)
    except web.RequestPayloadError as error:
        raise ProxyError(400, "bad_body", "The request body is cut short or badly framed.") from error
    sent = b"".join(pieces)
    coding = request.headers.get(hdrs.CONTENT_ENCODING, "").strip().lower()
    if not sent or coding in ("", "identity"):
        return Body(sent, sent)
    return Body(sent, await threads.run(decompress, sent, coding, limit))


def decompress(data: bytes, coding: str, limit: int) -> bytes | None:
    if coding not in ("gzip", "x-gzip", "deflate", "zstd"):
        return None
    pieces, size = [], 0
    try:
        for piece in _unzstd(data) if coding == "zstd" else _inflate(data, coding):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise _too_large(limit, " once decompressed")
    except (zlib.error, zstandard.ZstdError, EOFError) as error:
        raise ProxyError(
            400, "bad_body", f"The request body is labelled {coding}, but it is cut short or not {coding}."
        ) from error
    return b"".join(pieces)


def _inflate(data: bytes, coding: str) -> Iterator[bytes]:
    # Some clients send "deflate" without the zlib header that the name calls for.
    bits = -zlib.MAX_WBITS if coding == "deflate" and data[0] & 0x0F != 8 else _ZLIB_OR_GZIP
    stream = zlib.decompressobj(bits)
    for piece in _steps(data, 2**14):
        while piece:
            if stream.eof:
                stream = zlib.decompressobj(bits)
            yield stream.decompress(piece, _OUTPUT_STEP)
            piece = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise EOFError


def _unzstd(data: bytes) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor()
    stream = decompressor.decompressobj()
    for piece in _steps(data, _ZSTD_INPUT_STEP):
        while piece:
            if stream.eof:
                stream = decompressor.decompressobj()
            yield stream.decompress(piece)
            piece = stream.unused_data
    if not stream.eof:
        raise EOFError


def _steps(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


def _too_large(limit: int, when: str = "") -> ProxyError:
    return ProxyError(
        413,
        "request_too_large",
        f"The request body is larger than {show_size(limit)}{when}, the most that Toolweir takes. "
        "Raise --max-body (TOOLWEIR_MAX_BODY) to allow it.",
    )
