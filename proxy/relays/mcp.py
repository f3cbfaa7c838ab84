"""A call to an MCP server: what we answer ourselves, and the relaying of the rest."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator, Sequence

from aiohttp import hdrs, web

from interceptors.mcp import own_tools, replies
from interceptors.mcp.listing import ReadOnlyHints
from interceptors.wire import exact_json, rpc, sse
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.rpc import SESSION_HEADER, Rpc, Unanswered
from proxy.core.call import Call, Outcome
from proxy.pipeline.services import Services
from proxy.relays.mcp_sessions import CallSession, Sessions
from proxy.transport import downstream
from proxy.transport.upstream import UpstreamResponse, read_whole

# A server of the old transport names its endpoint at once. One of the new may have nothing to say for hours.
_ENDPOINT_SECONDS = 0.5


class McpRelay:
    def __init__(self, call: Call, services: Services, sessions: Sessions) -> None:
        assert call.ask is not None
        assert call.grant is not None
        assert isinstance(call.errors, Unanswered)
        self._call, self._ask, self._grant, self._unanswered = call, call.ask, call.grant, call.errors
        self._services = services
        self._threads = services.pools.calls
        self._session = CallSession(call, services, sessions)
        self._replies = replies.Replies(
            call.caller_name,
            call.grant,
            call.policy.outputs,
            services.store,
            call.tally,
            call.errors,
            self._session.recall,
        )

    async def check(self) -> None:
        call = self._call
        await self._session.check_owner()
        hints = ReadOnlyHints(self._services.store.pins, call.caller_name, self._ask.upstream)
        for message in self._ask.rpcs if self._grant.route.read_only else ():
            if (
                message.tool is not None
                and not message.is_retrieval
                and not await self._threads.run(hints.allows, message.tool)
            ):
                rule = ("callers", call.caller_name, "routes", self._ask.upstream, "read_only")
                raise DenialError(
                    "not_read_only",
                    f"Toolweir refused a call from {call.caller_name} to '{self._ask.upstream}': "
                    f"tools/list has not shown {quoted(message.tool)} with readOnlyHint. "
                    f"See {'.'.join(rule)} in the policy.",
                    rule=rule,
                )

    async def relay(self) -> None:
        call = self._call
        ours = [
            await self._retrieve(message) for message in self._ask.rpcs if message.is_retrieval and message.id
        ]
        theirs = [message for message in self._ask.rpcs if not message.is_retrieval]
        if self._ask.rpcs and not theirs:
            call.response = downstream.answer(call, reply_with(ours, is_batch=self._unanswered.is_batch))
            return
        self._prepare(theirs)
        self._unanswered.ours = ours
        async with self._services.client.send(call) as upstream:
            await self._session.note_owner(upstream)
            if call.request.method == hdrs.METH_HEAD:
                await downstream.relay_untouched(call, upstream)
            elif upstream.content_type == "text/event-stream":
                await self._relay_stream(upstream, ours)
            else:
                await self._relay_whole(upstream, ours)

    async def _retrieve(self, request: Rpc) -> bytes:
        """Never as an error: after three, Hermes would shut out the relay's own tools for a minute."""
        call, store = self._call, self._services.store
        return await self._services.pools.retrieval.run(
            lambda: own_tools.retrieve(request, store, call.caller_name, call.tally, flag_errors=False)
        )

    def _prepare(self, messages: Sequence[Rpc]) -> None:
        call = self._call
        self._unanswered.expect(messages, is_batch=self._unanswered.is_batch)
        self._session.remember(self._unanswered.requests)
        parent = call.trace.traceparent(call.first_round_span)
        if messages and (parent or len(messages) < len(self._ask.rpcs)):
            encoded = [
                each.with_meta({"traceparent": parent})
                if parent and each.method
                else exact_json.join_members(each.fields)
                for each in messages
            ]
            call.edited_body = exact_json.join_items(encoded) if self._unanswered.is_batch else encoded[0]

    async def _edit(self, data: bytes) -> bytes:
        return (
            await self._threads.run(self._replies.edit, data)
            if self._replies.may_block(data)
            else self._replies.edit(data)
        )

    async def _relay_whole(self, upstream: UpstreamResponse, ours: list[bytes]) -> None:
        call = self._call
        body = sent = await read_whole(upstream.chunks, self._services.limits.max_body)
        call.rounds[-1].ended = call.elapsed
        if body.strip():
            try:
                sent = await self._edit(body)
            except ProxyError:
                if upstream.status < 400:  # a client takes no tools from an error page
                    raise
        if ours and upstream.status < 300:
            call.response = downstream.answer(call, reply_with([*ours, *self._split(sent)], is_batch=True))
            return
        if sent is not body:
            upstream.headers.popall(hdrs.ETAG, None)
        upstream.headers.popall(hdrs.CONTENT_LENGTH, None)
        call.response = web.Response(
            status=upstream.status, reason=upstream.reason, headers=upstream.headers, body=sent
        )
        call.status, call.outcome = (
            upstream.status,
            Outcome.OK if upstream.status < 400 else Outcome.UPSTREAM_ERROR,
        )

    def _split(self, body: bytes) -> list[bytes]:
        if not body.strip():
            return []
        try:
            return exact_json.items(body if body.lstrip().startswith(b"[") else b"[%b]" % body)
        except ValueError:
            raise replies.unreadable(self._grant) from None

    async def _relay_stream(self, upstream: UpstreamResponse, ours: list[bytes]) -> None:
        call, events = self._call, self._events(upstream)
        first = asyncio.ensure_future(anext(events, None))
        try:
            if call.request.method == hdrs.METH_GET and SESSION_HEADER not in call.request.headers:
                await asyncio.wait([first], timeout=_ENDPOINT_SECONDS)
                if first.done():
                    first.result()  # raises while a status can still be sent
            upstream.headers.popall(hdrs.CONTENT_LENGTH, None)
            response = await downstream.begin(call, upstream)
            call.framed = bool(self._unanswered.requests)
            await response.write(b"".join(map(rpc.as_event, ours)))
            event = await first
            while event is not None:
                await self._relay_event(response, event)
                event = await anext(events, None)
        finally:
            first.cancel()
            # The upstream's body can't be closed while this still reads it.
            await asyncio.gather(first, return_exceptions=True)
        if self._unanswered.requests and call.framed:
            message = (
                f"The upstream {self._grant.upstream.label} ended its stream without a reply. See its log."
            )
            raise ProxyError(502, "upstream_cut_stream", message)
        call.outcome = Outcome.OK

    async def _relay_event(self, response: web.StreamResponse, event: sse.Event) -> None:
        call, data = self._call, event.data
        if event.has_id:
            call.framed = False  # the client can resume, so a broken stream must not become an error reply
        try:
            edited = await self._edit(data) if data and data.strip() else data
        except ProxyError:
            if event.name not in (b"", b"message"):  # clients skip these, such as a server's own pings
                await response.write(sse.KEEPALIVE)
                return
            call.framed = bool(self._unanswered.requests)
            raise
        if self._ask.rpcs and not self._unanswered.requests:
            call.outcome = Outcome.OK  # set now, because clients hang up as soon as they have their reply
            call.rounds[-1].ended = call.rounds[-1].ended or call.elapsed
        await response.write(event.raw if edited is data or edited is None else event.with_data(edited))

    async def _events(self, upstream: UpstreamResponse) -> AsyncIterator[sse.Event]:
        splitter = sse.Splitter(self._services.limits.max_body)
        async for chunk in upstream.chunks:
            for each in splitter.feed(chunk):
                yield self._checked(each)
        with contextlib.suppress(ValueError):  # some servers leave out the last blank line
            if (rest := splitter.rest()).data and exact_json.members(rest.data):
                yield self._checked(sse.Event(rest.raw + b"\n\n"))

    def _checked(self, event: sse.Event) -> sse.Event:
        event = sse.Event(event.raw.removeprefix(codecs.BOM_UTF8))
        if event.name == b"endpoint":
            raise ProxyError(
                501,
                "deprecated_transport",
                f"The upstream {self._grant.upstream.label} speaks MCP's deprecated HTTP+SSE transport. "
                "Toolweir does not relay that. Give it the Streamable HTTP URL, which often ends in /mcp.",
                retryable=False,
            )
        return event


def reply_with(messages: Sequence[bytes], *, is_batch: bool) -> web.Response:
    if not messages:
        return web.Response(status=202)
    return web.Response(
        body=exact_json.join_items(messages) if is_batch else messages[0], content_type="application/json"
    )
