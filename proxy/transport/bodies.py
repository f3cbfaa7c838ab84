"""Reads requests' bodies, and undoes their compression, within limits on size and time."""

import asyncio
import contextlib
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import zstandard
from aiohttp import hdrs, web

from interceptors.wire.errors import ProxyError
from proxy.core.call import Body, Identified
from proxy.core.limits import Limits
from proxy.core.shares import Shares
from proxy.core.threads import ThreadPool
from proxy.core.units import show_size

# Each step of input yields about 8 MiB at most: one byte can grow to 32 KiB in zstd, and to 1 KiB in zlib.
_ZSTD_STEP, _ZLIB_STEP = 256, 8192
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_LARGE_BYTES = 4 * 2**20


class Bodies:
    def __init__(self, limits: Limits) -> None:
        self._room = Shares(limits.max_buffered)
        self._limits = limits
        self._freed = asyncio.Event()

    @property
    def buffered(self) -> int:
        """What the bodies of all open requests count for."""
        return self._room.total

    async def read(self, call: Identified, threads: ThreadPool) -> Body:
        """The body counts as buffered until the request's handler ends."""
        request, limit, held = call.request, self._limits.max_body, 0

        def hold(total: int) -> None:
            nonlocal held
            if (more := _weight(total) - held) > 0:
                self._check_room(call, more, held)
                self._room.add(call, more)
                held += more

        def release(_handler: object) -> None:
            self._room.add(call, -held)
            self._freed.set()

        if (declared := request.content_length or 0) > limit:
            raise _too_large(limit)
        if handler := asyncio.current_task():
            handler.add_done_callback(release)
        if declared > _LARGE_BYTES:
            await self._wait_for_room(call, _weight(declared))
            hold(declared)
        elif declared:
            self._check_room(call, declared, 0)
        sent = await self._receive(request, hold)
        coding = request.headers.get(hdrs.CONTENT_ENCODING, "").strip().lower()
        if not sent or coding in ("", "identity"):
            return Body(sent, sent)
        plain = await threads.run(decompress, sent, coding, limit)
        hold(len(sent) + len(plain or b""))
        return Body(sent, plain)

    async def _wait_for_room(self, call: Identified, weight: int) -> None:
        """An unread body takes no memory, so floods that come together can take turns."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._limits.room_seconds):
                while not self._room.has_room(call, weight):
                    self._freed.clear()
                    await self._freed.wait()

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
                    hold(size)
        except web.RequestPayloadError as error:
            raise ProxyError(400, "bad_body", "The request body is cut short or badly framed.") from error
        except TimeoutError as error:
            message = (
                f"The request body did not arrive within {limits.upload_seconds:g} s. "
                "If it needs longer, raise Toolweir's --upload-timeout."
            )
            raise ProxyError(408, "upload_timeout", message, retryable=True) from error
        return b"".join(pieces)

    def _check_room(self, call: Identified, weight: int, own: int) -> None:
        if not self._room.has_room(call, weight, own=own):
            raise ProxyError(
                503,
                "too_many_bytes",
                "Toolweir's open calls leave no room in memory for this one. Try again shortly, or raise "
                "--max-buffered.",
            )


def _weight(size: int) -> int:
    """A resent history takes three times its size in memory. A flood takes nine while it is digested."""
    return size + 2 * max(size - _LARGE_BYTES, 0)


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
