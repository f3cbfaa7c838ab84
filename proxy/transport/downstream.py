"""Writing to the client: relayed responses, and our own errors."""

import contextlib
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from aiohttp import hdrs, web

from interceptors import dialects
from interceptors.dialects.base import ErrorShape, OwnReply
from interceptors.dialects.usage import UsageWatcher
from interceptors.policy.operations import Operation
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.rpc import Unanswered
from proxy.core.account import CLIENT_CLOSED, Ending, Outcome
from proxy.core.call import Call, Routed
from proxy.transport.upstream import UpstreamResponse

_JSON = "application/json"
# An upstream's error is in the last of what the client got.
_KEPT_WRITES, _KEPT_BYTES = 4, 128 * 1024
# The specification has a client act on these: mend its request, get a token, or open a new session.
_STATUSES_OF_MCP = (400, 401, 404)


class Downstream:
    """The client's side of one call. It keeps what the client got, as `ending`."""

    def __init__(self, call: Call) -> None:
        self.response: web.StreamResponse = web.Response(status=CLIENT_CLOSED)
        self.ending = Ending()
        self.framed = False
        """The response is a stream of events, so it can end with an error event."""
        self.unanswered = Unanswered()
        self._errors: ErrorShape = self.unanswered if call.is_mcp else call.dialect or dialects.FALLBACK
        self._call = call
        self._counts_tokens = False
        self._has_ended = False
        self._sent: deque[bytes] = deque(maxlen=_KEPT_WRITES)

    @property
    def has_begun(self) -> bool:
        return bool(self.ending.status)

    @property
    def elapsed(self) -> float:
        return self._call.elapsed

    def expect_replies_to(self, call: Routed) -> None:
        """From here on, an error answers each of its JSON-RPC requests."""
        self._counts_tokens = call.ask.endpoint.operation is Operation.INFER
        if call.ask.endpoint.operation is Operation.MCP:
            self._errors = self.unanswered
            self.unanswered.expect(call.ask.rpcs, is_batch=call.payload.batch is not None)

    def answer(self, response: web.StreamResponse) -> None:
        """Ends the call with a response that Toolweir made itself."""
        self.use(response)
        self.succeed()

    def answer_as_a_model(self, reply: OwnReply) -> None:
        self.answer(web.Response(body=reply.body, content_type=reply.content_type))

    def use(self, response: web.StreamResponse) -> None:
        self.response, self.ending = response, replace(self.ending, status=response.status)

    def succeed(self, *, upstream_failed: bool = False, said: bytes = b"") -> None:
        """The client has all that was relayed, which may be the upstream's error."""
        self.ending = replace(self.ending, outcome=Outcome.UPSTREAM_ERROR if upstream_failed else Outcome.OK)
        if upstream_failed:
            coding = self.response.headers.get(hdrs.CONTENT_ENCODING, "")
            self.ending = replace(self.ending, said=said or _start_of(b"".join(self._sent), coding))

    def note_output(self) -> None:
        if self.ending.first_chunk_seconds is None:
            self.ending = replace(self.ending, first_chunk_seconds=self.elapsed)

    async def begin(self, upstream: UpstreamResponse, *, framed: bool = False) -> None:
        """Send the upstream's status and headers on."""
        self.use(web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=upstream.headers))
        self.framed = framed
        await self.response.prepare(self._call.request)

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """With `last` the client has the whole response, and need not wait for the call to be recorded."""
        if not self._has_ended:
            self._has_ended = last
            if data:
                self._sent.append(data[:_KEPT_BYTES])
            await (self.response.write_eof(data) if last else self.response.write(data))

    async def relay_whole(self, upstream: UpstreamResponse, body: bytes) -> None:
        headers = upstream.headers
        headers.popall(hdrs.CONTENT_LENGTH, None)
        self.use(web.Response(status=upstream.status, reason=upstream.reason, headers=headers, body=body))
        self._sent.append(body[:_KEPT_BYTES])
        await self.response.prepare(self._call.request)
        await self.write(b"", last=True)

    async def relay_untouched(self, upstream: UpstreamResponse) -> None:
        await self.begin(upstream)
        streams = upstream.content_type in ("text/event-stream", "application/x-ndjson")
        watcher = UsageWatcher()
        async for chunk in upstream.chunks:
            if self._counts_tokens:
                watcher.feed(chunk)
                upstream.round.usage = watcher.usage
            if streams and upstream.round.first_output is None and not chunk.startswith(b":"):
                upstream.round.first_output = self.elapsed
                self.note_output()
            await self.write(chunk)
        self.succeed(upstream_failed=upstream.status >= 400)

    async def fail(self, error: ProxyError) -> None:
        """Tell the client. A response that has begun must not end as if it were complete."""
        # Its tracebacks lead back to the call, and that cycle would hold the request until the collector ran.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        self.ending = replace(self.ending, outcome=error.code, error=error)
        if not self.has_begun:
            headers = {"X-Content-Type-Options": "nosniff", **error.headers}
            if not error.retryable:
                headers["x-should-retry"] = "false"  # read by the OpenAI and Anthropic SDKs
            body = self._errors.error_body(error)
            self.use(web.Response(status=error.status, body=body, content_type=_JSON, headers=headers))
            if self.unanswered.requests and error.status not in _STATUSES_OF_MCP:
                # MCP's clients read no body under another status, and some then wait for a reply for minutes.
                self.response.set_status(200)
        elif self.framed:
            with contextlib.suppress(ConnectionError):
                await self.write(self._errors.error_event(error))
        elif not isinstance(self.response, web.WebSocketResponse):  # That has had its close code.
            abort(self._call.request)


def _start_of(body: bytes, coding: str) -> bytes:
    if coding not in ("gzip", "deflate"):
        return b"" if coding not in ("", "identity") else body
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, _KEPT_BYTES)
    except zlib.error:
        return b""


def abort(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()


def json_response(value: Any, status: int = 200) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(status=status, body=exact_json.dump(value), content_type=_JSON, headers=headers)


def rpc_response(messages: Sequence[bytes], *, is_batch: bool) -> web.Response:
    if not messages:
        return web.Response(status=202)
    return web.Response(body=exact_json.join_items(messages) if is_batch else messages[0], content_type=_JSON)
