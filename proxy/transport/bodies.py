"""Reads requests' bodies, and undoes their compression, within limits on size and time."""

import asyncio
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import zstandard
from aiohttp import hdrs, web

from interceptors.wire.errors import ProxyError
from proxy.core.call import Body
from proxy.core.limits import Limits
from proxy.core.threads import ThreadPool
from proxy.core.units import show_size

# Each step of input yields about 8 MiB at most: one byte can grow to 32 KiB in zstd, and to 1 KiB in zlib.
_ZSTD_STEP, _ZLIB_STEP = 256, 8192
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


class Bodies:
    def __init__(self, limits: Limits) -> None:
        self.buffered = 0
        """The bytes in the bodies of all open requests."""
        self._limits = limits

    async def read(self, request: web.BaseRequest, threads: ThreadPool) -> Body:
        """The body counts as buffered until the request's handler ends."""
        limit, held = self._limits.max_body, 0

        def hold(size: int) -> None:
            nonlocal held
            self._check_room(size, held)
            self.buffered, held = self.buffered + size, held + size

        def release(_handler: object) -> None:
            self.buffered -= held

        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        self._check_room(request.content_length or 0, held)
        if handler := asyncio.current_task():
            handler.add_done_callback(release)
        sent = await self._receive(request, hold)
        coding = request.headers.get(hdrs.CONTENT_ENCODING, "").strip().lower()
        if not sent or coding in ("", "identity"):
            return Body(sent, sent)
        plain = await threads.run(decompress, sent, coding, limit)
        hold(len(plain or b""))
        return Body(sent, plain)

    async def _receive(self, request: web.BaseRequest, hold: Callable[[int], None]) -> bytes:
        pieces, size, limits = [], 0, self._limits
        seconds = None if request.content.is_eof() else limits.upload_seconds  # most have arrived
        try:
            async with asyncio.timeout(seconds or None):
                while piece := await request.content.readany():
                    pieces.append(piece)
                    size += len(piece)
                    if size > limits.max_body:
                        raise _too_large(limits.max_body)
                    hold(len(piece))
        except web.RequestPayloadError as error:
            raise ProxyError(400, "bad_body", "The request body is cut short or badly framed.") from error
        except TimeoutError as error:
            message = (
                f"The request body did not arrive within {limits.upload_seconds:g} s. "
                "If it needs longer, raise Toolweir's --upload-timeout."
            )
            raise ProxyError(408, "upload_timeout", message, retryable=True) from error
        return b"".join(pieces)

    def _check_room(self, size: int, own: int) -> None:
        """A request that is alone always has room, or it could never pass."""
        if size and self.buffered > own and self.buffered + size > self._limits.max_buffered:
            raise ProxyError(
                503,
                "too_many_bytes",
                f"Toolweir's open calls hold {show_size(self.buffered)} of requests, and it has no room for "
                "this one. Try again shortly, or raise --max-buffered.",
            )


def decompress(data: bytes, coding: str, limit: int) -> bytes | None:
    if coding not in ("gzip", "x-gzip", "deflate", "zstd"):
        return None
    pieces, size = [], 0
    try:
        for piece in _decompressed_pieces(data, coding):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise _too_large(limit, " once decompressed")
    except (zlib.error, zstandard.ZstdError, EOFError) as error:
        message = f"The request body is labelled {coding}, but it is cut short or not {coding}."
        raise ProxyError(400, "bad_body", message) from error
    return b"".join(pieces)


def _decompressed_pieces(data: bytes, coding: str) -> Iterator[bytes]:
    # Some clients send "deflate" without the zlib header that the name calls for.
    bits = -zlib.MAX_WBITS if coding == "deflate" and data[0] & 0x0F != 8 else _ZLIB_OR_GZIP
    begin: Callable[[], Any] = partial(zlib.decompressobj, bits)
    step = _ZLIB_STEP
    if coding == "zstd":
        begin, step = zstandard.ZstdDecompressor().decompressobj, _ZSTD_STEP
    stream = begin()
    for start in range(0, len(data), step):
        piece = data[start : start + step]
        while piece:
            if stream.eof:  # a body may hold several compressed streams
                stream = begin()
            yield stream.decompress(piece)
            piece = stream.unused_data
    if not stream.eof:
        raise EOFError


def _too_large(limit: int, when: str = "") -> ProxyError:
    return ProxyError(
        413,
        "request_too_large",
        f"The request body is larger than {show_size(limit)}{when}, the most that Toolweir takes. "
        "Raise --max-body (TOOLWEIR_MAX_BODY) to allow it.",
    )
