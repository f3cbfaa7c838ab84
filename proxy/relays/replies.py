"""For relays that speak a model dialect: reading a request, and making one reply of several rounds."""

import asyncio
import contextlib
from collections.abc import Mapping

from aiohttp import hdrs

from interceptors.dialects import Dialect, reading
from interceptors.dialects.base import Reply, ReplyOptions, ReplyReader
from interceptors.dialects.request import ModelRequest
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError
from proxy.core.account import Round
from proxy.core.call import Received
from proxy.core.limits import Limits
from proxy.transport.downstream import Downstream
from proxy.transport.upstream import UpstreamResponse

# A body's end follows its last event at once. Reading it lets the connection be used again.
_LINGER_SECONDS = 1
_ERROR_BODY_BYTES = 16_384
# An event of the Responses API may repeat all of the request's instructions and tools.
_OPENING_EVENT_BYTES = 2**20
_EVENT_STREAM, _JSON_LINES = "text/event-stream", "application/x-ndjson"


def parse_request(call: Received, edits: Mapping[str, bytes]) -> ModelRequest | None:
    """None if it is no request of its dialect. The upstream will then say what is wrong with it."""
    if not (call.dialect and call.payload.fields):
        return None
    history = None if call.dialect.history_field in edits else call.history
    try:
        request = call.dialect.parse_request({**call.payload.fields, **edits}, history)
    except (ValueError, RecursionError):
        return None
    request.set_fields(edits)
    return request


class ReplyWriter:
    """After each `relay_round` comes either `next_round` or `finish`. In the end, call `stop`."""

    def __init__(
        self,
        downstream: Downstream,
        dialect: Dialect,
        request: ModelRequest,
        options: ReplyOptions,
        limits: Limits,
    ) -> None:
        self._downstream = downstream
        self._dialect = dialect
        self._asked_for_a_stream = request.streamed
        self._options = options
        self._keepalive_seconds = limits.keepalive_seconds
        self._reader: ReplyReader | None = None
        self._is_streamed = False
        self._round: Round | None = None
        """The last whose start the reader has been checked against."""
        self._unread = self._unsent = b""
        self._has_fed = False
        self._keepalive: asyncio.Task[None] | None = None
        self._last_write = 0.0

    async def first_error(self, upstream: UpstreamResponse) -> bytes:
        """Relays a stream up to the model's first output. Returns the error, if one comes before that.

        The client has not had the error. Follow this with `relay_round`, or with `start_over`.
        """
        if upstream.status != 200:
            return b""
        reader = await self._reader_for(upstream)
        has_events, start, self._unread = sse.begins_with_an_event(self._unread), self._unread, b""
        if not self._is_streamed:
            self._unread = start
            return b""
        while not (reader.round_has_output or reader.done) and len(self._unread) < _OPENING_EVENT_BYTES:
            chunk, start = start or await anext(upstream.chunks, b""), b""
            self._unread += chunk
            end, error = reading.first_error(self._unread, has_events=has_events, is_all=not chunk)
            before, self._unread = self._unread[:end], self._unread[end:]
            self._has_fed |= b"{" in before
            await self._feed(reader, before, upstream.round)
            if error or not chunk:
                return b"" if reader.round_has_output else error
        return b""

    async def start_over(self) -> None:
        """Drops the error, so that the next round takes this one's place."""
        self._unread = b""
        if self._has_fed:
            await self.next_round()

    async def relay_round(self, upstream: UpstreamResponse) -> Reply | None:
        """Relays all that the client may see, short of the ending. None for an error, which goes whole."""
        downstream, this = self._downstream, upstream.round
        if upstream.status != 200 and not downstream.framed:
            await downstream.relay_untouched(upstream)
            return None
        reader, chunk, self._unread = await self._reader_for(upstream), self._unread, b""
        await self._feed(reader, chunk, this)
        while not reader.done and (chunk := await anext(upstream.chunks, b"")):
            await self._feed(reader, chunk, this)
        this.ended = downstream.elapsed
        this.reply = reply = reader.end_round()
        this.usage = reply.usage
        if reply.hidden_calls:  # Answering them may take a while.
            unsent, self._unsent = self._unsent, b""
            await self._write(unsent)
        return reply

    async def next_round(self) -> None:
        self._has_fed = False
        await self._write(self._reader.next_round() if self._reader else b"")

    async def finish(self, upstream: UpstreamResponse, reply: Reply) -> None:
        downstream, ending = self._downstream, self._unsent + (self._reader.close() if self._reader else b"")
        failed, is_last = reply.failed or "X-Hermes-Error" in upstream.headers, upstream.is_read()
        if downstream.framed:
            await self._write(ending, last=is_last)
        else:
            await downstream.relay_whole(upstream, ending)
        self.stop()
        downstream.succeed(upstream_failed=failed)  # Now, since SDKs hang up once they have the last event.
        if not is_last:
            with contextlib.suppress(TimeoutError, ProxyError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    async for chunk in upstream.chunks:
                        # After an error nothing filters the stream, and it might name a hidden call.
                        await downstream.write(b"" if reply.failed else chunk)
            await downstream.write(b"", last=True)

    def stop(self) -> None:
        if self._keepalive:
            self._keepalive.cancel()
        self._keepalive = None  # Its traceback leads back here, and that cycle would hold the request.

    async def _feed(self, reader: ReplyReader, data: bytes, this: Round) -> None:
        relayed = reader.feed(data) if data else b""
        if this.first_output is None and reader.round_has_output:
            this.first_output = self._downstream.elapsed
        if reader.done:
            self._unsent += relayed  # It can share a packet with the ending.
        elif data:
            await self._write(relayed)

    async def _reader_for(self, upstream: UpstreamResponse) -> ReplyReader:
        """It goes by how the body begins, and leaves that in `_unread`."""
        if self._reader and upstream.round is self._round:
            return self._reader
        if upstream.status != 200:
            raise await _failed_round(upstream, b"")
        self._round, downstream = upstream.round, self._downstream
        if not (self._reader or downstream.framed) and upstream.content_type in (_EVENT_STREAM, _JSON_LINES):
            await self._begin(upstream)  # The body may be minutes away, and clients wait less for headers.
        self._unread = start = await self._start_of(upstream)
        has_events = sse.begins_with_an_event(start)
        if not start.strip():
            is_streamed = downstream.framed
        elif self._dialect.streams_json_lines:
            is_streamed = self._asked_for_a_stream and start.lstrip().startswith(b'{"')
        else:
            is_streamed = has_events
        if self._reader is None:
            self._reader = self._dialect.reply_reader(self._options, streamed=is_streamed)
            self._is_streamed = is_streamed
            if is_streamed and not downstream.framed:
                upstream.headers[hdrs.CONTENT_TYPE] = _EVENT_STREAM if has_events else _JSON_LINES
                await self._begin(upstream)
        elif is_streamed != self._is_streamed:
            raise await _failed_round(upstream, start)
        return self._reader

    async def _start_of(self, upstream: UpstreamResponse) -> bytes:
        start = b""
        while not (sse.shows_its_kind(start) and start.lstrip() != b"{"):
            if not (chunk := await anext(upstream.chunks, b"")):
                break
            start += chunk
            if start.isspace() and self._downstream.framed:  # a keepalive
                await self._downstream.write(start)
                start = b""
            elif len(start) > self._options.max_bytes:
                raise reading.reply_too_large(self._options.max_bytes)
        return start

    async def _begin(self, upstream: UpstreamResponse) -> None:
        upstream.headers.popall(hdrs.CONTENT_LENGTH, None)
        await self._downstream.begin(upstream, framed=True)

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        downstream, reader = self._downstream, self._reader
        if not (downstream.framed and reader):
            return
        if data:
            self._last_write = downstream.elapsed
            if reader.has_output:
                downstream.note_output()
        await downstream.write(data, last=last)
        if reader.withholding and not (last or self._keepalive):
            self._keepalive = asyncio.create_task(self._keep_alive(reader))

    async def _keep_alive(self, reader: ReplyReader) -> None:
        """A hidden round's prefill can take minutes, and clients give up on a silent stream."""
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(self._keepalive_seconds / 4)
                if (
                    reader.withholding
                    and self._downstream.elapsed - self._last_write >= self._keepalive_seconds
                ):
                    await self._write(self._dialect.keepalive)


async def _failed_round(upstream: UpstreamResponse, body: bytes) -> ProxyError:
    """The upstream's own words go on, so that a client still recognises an overflow."""
    async for chunk in upstream.chunks:
        body += chunk
        if len(body) > _ERROR_BODY_BYTES:
            break
    # A reply of the other kind may hold a call to our tools, which the client must not see.
    could_be_a_reply = sse.begins_with_an_event(body) or body.lstrip().startswith(b"{")
    is_a_reply = upstream.status == 200 and could_be_a_reply and not exact_json.load_object(body).get("error")
    said = "its reply changed in kind." if is_a_reply else reading.error_message(body)
    return ProxyError(
        502,
        "hidden_round_failed",
        f"After a retrieval, {upstream.name} answered {upstream.status}: {said[:2000]}",
        retryable=not 400 <= upstream.status < 500 or upstream.status == 429,
    )
