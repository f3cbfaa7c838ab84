"""A model call's rounds: send, relay what the client may see, and go again while the model only calls us."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from aiohttp import hdrs

from interceptors.conversation.turn import Turn
from interceptors.dialects.base import Dialect, Reply, ReplyReader
from interceptors.dialects.reading import error_message
from interceptors.wire.errors import ProxyError
from proxy.config.settings import Limits
from proxy.core.call import Call, Outcome
from proxy.core.threads import Pools
from proxy.transport import downstream
from proxy.transport.upstream import Send, UpstreamResponse

# A body's end follows its last event at once. Reading it lets the connection be used again.
_LINGER_SECONDS = 1
_ERROR_BODY_BYTES = 16_384


class Exchange:
    def __init__(
        self,
        call: Call,
        send: Send,
        pools: Pools,
        limits: Limits,
        delivering: Callable[[Reply], Awaitable[None]],
    ) -> None:
        """`delivering` is told of the last reply before the client's next call can be read."""
        assert call.turn is not None
        assert call.dialect is not None
        self._call = call
        self._turn: Turn = call.turn
        self._dialect: Dialect = call.dialect
        self._send = send
        self._delivering = delivering
        self._pools = pools
        self._limits = limits
        self._reader: ReplyReader | None = None
        self._keepalive: asyncio.Task[None] | None = None
        self._last_write = 0.0
        self._has_ended = False

    async def run(self, pinning: asyncio.Future[None] | None, *, may_end_early: bool) -> None:
        """The client gets nothing until `pinning` is done.

        Without `may_end_early`, it gets no end before `delivering` has returned.
        """
        try:
            another_round = True
            while another_round:
                async with self._send(self._call) as upstream:
                    if pinning and not pinning.done():
                        await asyncio.wait([pinning])
                    another_round = await self._round(upstream, may_end_early)
        finally:
            if self._keepalive:
                self._keepalive.cancel()
            self._keepalive = None  # its traceback leads back here, and the cycle would hold the request

    async def _round(self, upstream: UpstreamResponse, may_end_early: bool) -> bool:
        reader = await self._reader_for(upstream)
        if reader is None:
            await downstream.relay_untouched(self._call, upstream)
            return False
        this, unsent = self._call.rounds[-1], b""
        async for chunk in upstream.chunks:
            if may_end_early and upstream.is_read() and reader.ends_plainly(chunk):
                await self._write(chunk, last=True)
            relayed = reader.feed(chunk)
            if this.first_output is None and reader.round_has_output:
                this.first_output = self._call.elapsed
            if reader.done:
                unsent = relayed  # it can share a packet with the ending
                break
            await self._write(relayed)
        this.ended = self._call.elapsed
        this.reply = reply = reader.end_round()
        self._call.usage += reply.usage
        if self._turn.must_settle(reply):
            await self._write(unsent)
            threads, unsent = self._pools.retrieval if reply.hidden_calls else self._pools.calls, b""
            if await threads.run(self._settle, reply):
                await self._write(reader.next_round())
                return True
        await self._delivering(reply)
        try:
            await self._deliver(unsent + reader.close(), reply, upstream)
        finally:
            if self._turn.unbound_tools is not None:  # until then the opening's pin serves
                self._pools.calls.start(self._turn.bind, reply)
        return False

    async def _reader_for(self, upstream: UpstreamResponse) -> ReplyReader | None:
        """None for a response that is no reply of the model's, and that can still be passed on as it is."""
        call = self._call
        is_json = upstream.content_type == "application/json"
        streamed = upstream.content_type == "text/event-stream" or (
            self._turn.request.streamed and not is_json
        )
        if upstream.status != 200 and not call.framed:
            return None
        if self._reader is None:
            options = self._turn.reply_options(self._limits.max_body)
            self._reader = self._dialect.reply_reader(options, streamed=streamed)
            if streamed:
                call.framed = True
                upstream.headers.popall(hdrs.CONTENT_LENGTH, None)
                await downstream.begin(call, upstream, writes_next=upstream.has_begun)
        elif upstream.status != 200 or streamed != call.framed:
            raise await self._failed_round(upstream)
        return self._reader

    def _settle(self, reply: Reply) -> bool:
        another_round = self._turn.settle(reply)
        if another_round:
            self._call.edited_body = self._turn.request.edited_body()
        return another_round

    async def _deliver(self, ending: bytes, reply: Reply, upstream: UpstreamResponse) -> None:
        call = self._call
        if not call.framed:
            upstream.headers[hdrs.CONTENT_LENGTH] = str(len(ending))
            await downstream.begin(call, upstream, writes_next=True)
        if self._keepalive:
            self._keepalive.cancel()
        failed, is_last = reply.failed or "X-Hermes-Error" in upstream.headers, upstream.is_read()
        await self._write(ending, last=is_last)
        # Set now, because SDKs hang up as soon as they have read the last event.
        call.outcome = Outcome.UPSTREAM_ERROR if failed else Outcome.OK
        if not is_last:
            with contextlib.suppress(TimeoutError, ProxyError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    async for chunk in upstream.chunks:
                        # After an error nothing filters the stream, and it might name a hidden call.
                        await self._write(b"" if reply.failed else chunk)
            await self._write(b"", last=True)

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        """With `last` the client has the whole response, and need not wait for the call to be recorded."""
        call = self._call
        if call.response is None:
            return
        if data:
            self._last_write = call.elapsed
            if call.framed and call.first_chunk_seconds is None and self._reader and self._reader.has_output:
                call.first_chunk_seconds = self._last_write
        if not self._has_ended:
            self._has_ended = last
            await (call.response.write_eof(data) if last else call.response.write(data))
        if self._has_ended:
            return
        if call.framed and not self._keepalive and self._reader and self._reader.withholding:
            self._keepalive = asyncio.create_task(self._keep_alive(self._reader))

    async def _keep_alive(self, reader: ReplyReader) -> None:
        """A hidden round's prefill can take minutes, and clients give up on a silent stream."""
        interval = self._limits.keepalive_seconds
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(interval / 4)
                if reader.withholding and self._call.elapsed - self._last_write >= interval:
                    await self._write(self._dialect.keepalive)

    async def _failed_round(self, upstream: UpstreamResponse) -> ProxyError:
        """The upstream's own words go on, so that a client still recognises an overflow."""
        body = b""
        async for chunk in upstream.chunks:
            body += chunk
            if len(body) > _ERROR_BODY_BYTES:
                break
        said = error_message(body) if upstream.status != 200 else "its reply changed in kind."
        return ProxyError(
            502,
            "hidden_round_failed",
            f"After a retrieval, {self._call.upstream_name} answered {upstream.status}: {said[:2000]}",
            retryable=not 400 <= upstream.status < 500 or upstream.status == 429,
        )
