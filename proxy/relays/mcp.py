"""A call to an MCP server: what we answer ourselves, and the relaying of the rest."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from aiohttp import hdrs

from interceptors.mcp import own_tools, replies
from interceptors.mcp.listing import Hint, ToolHints
from interceptors.outputs.shortener import Shortener
from interceptors.policy.outputs import Mode
from interceptors.wire import exact_json, rpc, sse
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.rpc import SESSION_HEADER, Rpc
from proxy.core.account import Round
from proxy.core.call import PLUGIN, Authorised
from proxy.relays.base import Outbound, Relay
from proxy.relays.mcp_sessions import CallSession, Sessions
from proxy.transport.downstream import Downstream, rpc_response
from proxy.transport.upstream import UpstreamResponse, read_whole
from storage.store import Store

# A server of the old transport names its endpoint at once. One of the new may have nothing to say for hours.
_ENDPOINT_SECONDS = 0.5


class McpRelay(Relay):
    def __init__(
        self, call: Authorised, downstream: Downstream, outbound: Outbound, store: Store, sessions: Sessions
    ) -> None:
        super().__init__(call, downstream, outbound)
        self._ask, self._grant, self._unanswered = call.ask, call.grant, downstream.unanswered
        self._store = store
        self._session = CallSession(call, store, self._pools.calls, sessions)
        outputs = call.policy.outputs
        if call.request.headers.get(PLUGIN) == "on":
            # The plugin's digest is the better one, since it knows the user's request. It has our tools too.
            outputs = replace(outputs, mode=Mode.TELEMETRY)
        shortener = Shortener(store, call.caller.name, outputs)
        self._replies = replies.Replies(call.grant, shortener, self._tally, self._unanswered, self._session)

    async def _relay(self) -> None:
        call, downstream = self.call, self._downstream
        await self._session.check_owner()
        await self._check_read_only()
        await self._hold.take(call)
        ours = [await self._retrieve(each) for each in self._ask.rpcs if each.is_retrieval and each.id]
        theirs = [message for message in self._ask.rpcs if not message.is_retrieval]
        if self._ask.rpcs and not theirs:
            downstream.answer(rpc_response(ours, is_batch=self._unanswered.is_batch))
            return
        self._unanswered.expect(theirs, is_batch=self._unanswered.is_batch)
        self._unanswered.ours = ours
        self._session.remember(self._unanswered.requests)
        this = self._new_round()
        async with self._client.send(call, this, self._body_of(theirs, this), reads_reply=True) as upstream:
            await self._session.note_owner(upstream)
            if call.request.method == hdrs.METH_HEAD:
                await downstream.relay_untouched(upstream)
            elif upstream.content_type == "text/event-stream":
                await self._relay_stream(upstream, ours)
            else:
                await self._relay_whole(upstream, ours)

    @property
    def _has_failed(self) -> bool:
        """Any other error is the server's answer to a wrong request."""
        return self._tally.rpc_failure == str(rpc.INTERNAL_ERROR)

    async def _check_read_only(self) -> None:
        caller, upstream = self.call.caller.name, self._ask.upstream
        hints = ToolHints(self._store, caller, upstream)
        called = (each.tool for each in self._ask.rpcs if each.tool is not None and not each.is_retrieval)
        for tool in called if self._grant.route.read_only else ():
            if not await self._pools.calls.run(hints.has, tool, Hint.READ_ONLY):
                rule = ("callers", caller, "routes", upstream, "read_only")
                raise DenialError(
                    "not_read_only",
                    f"Toolweir refused a call from {caller} to '{upstream}': "
                    f"tools/list has not shown {quoted(tool)} with readOnlyHint. "
                    f"See {'.'.join(rule)} in the policy.",
                    rule=rule,
                )

    async def _retrieve(self, request: Rpc) -> bytes:
        """Never as an error: after three, Hermes would shut out the relay's own tools for a minute."""
        return await self._pools.retrieval.run(
            lambda: own_tools.retrieve(
                request, self._store, self.call.caller.name, self._tally, flag_errors=False
            )
        )

    def _body_of(self, messages: Sequence[Rpc], this: Round) -> bytes | None:
        """None where the client's own will do."""
        parent = self.call.trace.traceparent(this.span_id)
        messages = [*map(self._session.for_the_server, messages)]
        if not messages or not (parent or messages != [*self._ask.rpcs]):
            return None
        encoded = [
            each.with_meta({"traceparent": parent})
            if parent and each.method
            else exact_json.join_members(each.fields)
            for each in messages
        ]
        return exact_json.join_items(encoded) if self._unanswered.is_batch else encoded[0]

    async def _edit(self, data: bytes) -> bytes:
        if not (data := await self._session.for_the_client(data)):
            return data
        if self._replies.may_block(data):
            return await self._pools.for_reading(len(data)).run(self._replies.edit, data)
        return self._replies.edit(data)

    async def _relay_whole(self, upstream: UpstreamResponse, ours: list[bytes]) -> None:
        body = sent = await read_whole(upstream.chunks, self._limits.max_body)
        upstream.round.ended = self.call.elapsed
        if body.strip():
            try:
                sent = await self._edit(body)
            except ProxyError:
                if upstream.status < 400:  # a client takes no tools from an error page
                    raise
        if ours and upstream.status < 300:
            self._downstream.answer(rpc_response([*ours, *self._split(sent)], is_batch=True))
            return
        if sent is not body:
            upstream.headers.popall(hdrs.ETAG, None)
        await self._hold.leave()
        await self._downstream.relay_whole(upstream, sent)
        self._downstream.succeed(upstream_failed=upstream.status >= 400 or self._has_failed)

    def _split(self, body: bytes) -> list[bytes]:
        if not body.strip():
            return []
        try:
            return exact_json.items(body if body.lstrip().startswith(b"[") else b"[%b]" % body)
        except ValueError:
            raise replies.unreadable(self._grant) from None

    async def _relay_stream(self, upstream: UpstreamResponse, ours: list[bytes]) -> None:
        call, downstream, events = self.call, self._downstream, self._events(upstream)
        first = asyncio.ensure_future(anext(events, None))
        try:
            if call.request.method == hdrs.METH_GET and SESSION_HEADER not in call.request.headers:
                await asyncio.wait([first], timeout=_ENDPOINT_SECONDS)
                if first.done():
                    first.result()  # raises while a status can still be sent
            upstream.headers.popall(hdrs.CONTENT_LENGTH, None)
            await downstream.begin(upstream, framed=bool(self._unanswered.requests))
            await downstream.write(b"".join(map(rpc.as_event, ours)))
            event = await first
            while event is not None:
                await self._relay_event(event, upstream.round)
                event = await anext(events, None)
        finally:
            first.cancel()
            # The upstream's body can't be closed while this still reads it.
            await asyncio.gather(first, return_exceptions=True)
        if self._unanswered.requests and downstream.framed:
            message = (
                f"The upstream {self._grant.upstream.label} ended its stream without a reply. See its log."
            )
            raise ProxyError(502, "upstream_cut_stream", message)
        downstream.succeed(upstream_failed=self._has_failed)

    async def _relay_event(self, event: sse.Event, this: Round) -> None:
        downstream, data = self._downstream, event.data
        if not await self._session.admits(event):
            return
        if event.id:
            downstream.framed = False  # The client can resume, so a break must not become an error reply.
        try:
            edited = await self._edit(data) if data and data.strip() else data
        except ProxyError:
            if event.name not in (b"", b"message"):  # clients skip these, such as a server's own pings
                await downstream.write(sse.KEEPALIVE)
                return
            downstream.framed = bool(self._unanswered.requests)
            raise
        if self._ask.rpcs and not self._unanswered.requests:
            # Now, since clients hang up as soon as they have their reply.
            downstream.succeed(upstream_failed=self._has_failed, said=edited or b"")
            this.ended = this.ended or self.call.elapsed
        await downstream.write(event.raw if edited is data or edited is None else event.with_data(edited))

    async def _events(self, upstream: UpstreamResponse) -> AsyncIterator[sse.Event]:
        splitter = sse.Splitter(self._limits.max_body)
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
