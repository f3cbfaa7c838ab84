"""A call to an agent: whose run or session it touches, and which ones its reply hands out.

An agent has its own tools and drops ours, so its conversations are not rewritten.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from interceptors.conversation import commands
from interceptors.dialects import asks_for_a_reply
from interceptors.dialects.base import Message, OwnReply, ReplyOptions, Usage
from interceptors.dialects.request import ModelRequest
from interceptors.policy.operations import Operation
from interceptors.policy.ownership import Ownership, Resource
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_count, as_object, as_text
from proxy.core.account import Work
from proxy.core.call import HERMES_SESSION, Authorised
from proxy.relays.agent_models import AgentModels
from proxy.relays.agent_sessions import fetch_history, messages_in
from proxy.relays.base import Outbound, Relay
from proxy.relays.evals import EvalSaver
from proxy.relays.replies import ReplyWriter, parse_request
from proxy.relays.runs import says_it_ended
from proxy.transport.downstream import Downstream
from proxy.transport.upstream import UpstreamResponse, only, read_whole
from storage.store import Store

_SCOPE_HEADER = "X-Hermes-Session-Key"
_SMALL_REPLIES = (Operation.START_RUN, Operation.CREATE_SESSION, Operation.RUN_STATUS)
_RUNS_A_MODEL = (Operation.CHAT, Operation.START_RUN, Operation.CREATE_SESSION)


class _Eval(NamedTuple):
    note: str
    request: ModelRequest
    sent: Sequence[Message]


class AgentRelay(Relay):
    def __init__(
        self,
        call: Authorised,
        downstream: Downstream,
        outbound: Outbound,
        store: Store,
        models: AgentModels,
        evals: EvalSaver,
    ) -> None:
        super().__init__(call, downstream, outbound)
        self._operation = call.ask.endpoint.operation
        self._ownership = Ownership(store, call.policy, call.caller.name, call.ask.upstream)
        self._holds, self._edge = store.holds, (call.caller.name, call.ask.upstream)
        self._models, self._evals, self._dispatches = models, evals, store.dispatches
        self._request: ModelRequest | None = None
        self._model, self._run, self._session = call.model, "", ""

    def work(self) -> Work:
        learnt = replace(super().work(), run=self._run, session=self._session)
        return replace(learnt, resolved_model=self._model, request=self._request)

    async def _relay(self) -> None:
        call = self.call
        body = await self._pools.calls.run(self._prepare)
        if isinstance(body, _Eval):
            self._downstream.answer_as_a_model(await self._save(body))
            return
        await self._hold.take(call)
        if self._operation in _RUNS_A_MODEL:
            self._model = ""  # until it is known
            self._model = await self._models.resolve(
                call.caller.name, call.grant, call.key_for(call.grant), call.model
            )
        async with self._send(body, reads_reply=True) as response, self._watched(response) as upstream:
            if not (call.dialect and self._request):
                await self._downstream.relay_untouched(upstream)
                return
            options = ReplyOptions(self._limits.max_body)
            writer = ReplyWriter(self._downstream, call.dialect, self._request, options, self._limits)
            if reply := await writer.relay_round(upstream):
                await self._hold.leave()
                await writer.finish(upstream, reply)

    async def _save(self, asked: _Eval) -> OwnReply:
        call, pool, history, lack = self.call, self._pools.calls, None, ""
        if session := call.request.headers.get(HERMES_SESSION, "").strip():
            try:
                history = await pool.run(messages_in, await fetch_history(self._client, call, session))
            except ProxyError as error:
                why = call.keyless(error.message)
                lack = f" It lacks the session's turns, since the agent did not give them. {why}"
        answer = await pool.run(self._evals.save, call, asked.note, asked.request, asked.sent, "", history)
        return asked.request.own_reply(commands.ANSWER_MARK + answer + lack)

    def _prepare(self) -> bytes | _Eval | None:
        """The edited body, or a ;;eval to save. This uses the ledger, so it blocks."""
        call = self.call
        edits = call.edits | (self._check_ownership() if call.policy.callers else {})
        if call.ask.task:
            self._dispatches.note(call.ask.upstream, call.ask.task, call.trace.trace_id, call.trace.span_id)
        if (request := parse_request(call, edits)) is None:
            return call.body_with(edits)
        sent, command = commands.hide_past_exchanges(request), commands.last_command(request.messages)
        if not asks_for_a_reply(call.request.path):
            return request.edited_body()
        # The other commands are for the agent's own model, and are answered when it calls that through us.
        if command and command.verb is commands.Verb.EVAL:
            self._tally.command = command.verb
            return _Eval(command.argument, request, sent)
        self._request = request
        return request.edited_body()

    def _check_ownership(self) -> dict[str, bytes]:
        """Returns any edits that keep this caller's chat apart from another's."""
        call = self.call
        sessions, scopes = (
            [value.strip() for value in call.request.headers.getall(name, ())]
            for name in (HERMES_SESSION, _SCOPE_HEADER)
        )
        self._ownership.check(call.ask, [*filter(None, sessions)], [*filter(None, scopes)])
        opens_session = self._operation is Operation.CHAT and not any(sessions[:1])
        messages = self._ownership.messages_kept_apart(call.payload) if opens_session else None
        return {"messages": messages} if messages else {}

    @contextlib.asynccontextmanager
    async def _watched(self, upstream: UpstreamResponse) -> AsyncIterator[UpstreamResponse]:
        """An id is recorded as the caller's before the caller can know it."""
        pool = self._pools.calls
        if session := upstream.headers.get(HERMES_SESSION):
            self._session = session
            if not await pool.run(self._ownership.claim, Resource.SESSION, session) and self.call.key:
                upstream.headers.popall(HERMES_SESSION)
        if upstream.status < 300 and self._operation in _SMALL_REPLIES:
            body = await read_whole(upstream.chunks, self._limits.max_body)
            await pool.run(self._note, exact_json.load_object(body))
            await self._hold.leave()  # A run has taken the call's place.
            yield upstream.with_chunks(only(body))
        elif upstream.status < 300 and self._operation is Operation.RUN_EVENTS:
            async with contextlib.aclosing(self._noting_events(upstream.chunks)) as chunks:
                yield upstream.with_chunks(chunks)
        else:
            yield upstream

    async def _noting_events(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        splitter = sse.Splitter(self._limits.max_body)
        async for chunk in chunks:
            for event in splitter.feed(chunk):
                if b'"usage"' in event.raw or b'"run.' in event.raw:
                    await self._pools.calls.run(self._note, exact_json.load_object(event.data or b""))
            yield chunk

    def _note(self, reply: dict[str, Any]) -> None:
        ownership, usage = self._ownership, as_object(reply.get("usage"))
        if self.call.ask.endpoint.run and says_it_ended(reply):
            self._holds.end_run(self._edge, self.call.ask.endpoint.run)
        if self._operation is Operation.START_RUN and (run := as_text(reply.get("run_id"))):
            self._run = run
            ownership.claim(Resource.RUN, run)
            ownership.claim(Resource.SESSION, run)  # Unless it was given one, a run's session has its id.
            if self.call.policy.callers and not says_it_ended(reply):
                self._holds.begin_run(self._edge, run)
        elif self._operation is Operation.CREATE_SESSION:
            if session := as_text(
                as_object(reply.get("session", reply)).get("id") or reply.get("session_id")
            ):
                self._session = session
                ownership.claim(Resource.SESSION, session)
        elif usage and ownership.first_report_of_usage(self.call.ask.endpoint.run):
            tokens = as_count(usage.get("input_tokens")), 0, as_count(usage.get("output_tokens"))
            self._rounds[-1].usage = Usage(*tokens)
