"""A call to a model: its conversation is rewritten, and rounds are sent until the client has a reply."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from interceptors.conversation import commands
from interceptors.conversation.commands import ANSWER_MARK, Command, Verb
from interceptors.conversation.conversation import Conversation, has_past
from interceptors.conversation.dialogue import Origin
from interceptors.conversation.fitting import Destination
from interceptors.conversation.memory import Memory
from interceptors.conversation.refusals import Refusals
from interceptors.conversation.standing import Standing
from interceptors.conversation.tiers import Ladder
from interceptors.dialects import Dialect, asks_for_a_reply
from interceptors.dialects.base import OwnReply, Reply, Role
from interceptors.dialects.request import ModelRequest
from interceptors.dialects.resent import ResentHistories
from interceptors.outputs.tally import PrefixBreak
from interceptors.policy.stored_responses import StoredResponses
from interceptors.policy.upstreams import Kind
from proxy.core.account import Account, Context, Ending, Outcome, Work
from proxy.core.call import COMPACTION, WINDOW, Authorised
from proxy.relays.base import Outbound, Relay
from proxy.relays.commits import Commits
from proxy.relays.evals import EvalSaver
from proxy.relays.look_ahead import LookAhead
from proxy.relays.replies import ReplyWriter, parse_request
from proxy.relays.servers import ServerProbe
from proxy.relays.steps import addressed, guarded, on_its_tier
from proxy.transport.downstream import Downstream
from proxy.transport.upstream import UpstreamResponse, only, read_whole
from storage.text import to_bytes, to_text

log = logging.getLogger(__name__)

# Hermes opens a conversation with about 60 KB of instructions and tools.
_READ_IN_PLACE_BYTES = 96 * 1024
# Older llama.cpp and Ollama report an overflow as 500.
_OVERFLOW_STATUSES = (400, 413, 422, 500)


@dataclass(frozen=True, slots=True)
class ModelServices:
    memory: Memory
    histories: ResentHistories
    commits: Commits
    probe: ServerProbe
    look_ahead: LookAhead
    evals: EvalSaver
    standing: Standing


class ModelRelay(Relay):
    def __init__(
        self,
        call: Authorised,
        downstream: Downstream,
        outbound: Outbound,
        dialect: Dialect,
        services: ModelServices,
    ) -> None:
        super().__init__(call, downstream, outbound)
        self._dialect, self._services = dialect, services
        self._wants_reply = asks_for_a_reply(call.request.path)
        self._conversation: Conversation | None = None
        self._body = call.body_with(call.edits)
        """The next round's, unless that is the client's own."""
        self._commits = Commits(self._pools.calls, among=services.commits)
        self._refused: list[Account] = []
        self._was_answered = False
        self._moved_by_command: Conversation | None = None

    def work(self) -> Work:
        work = replace(super().work(), refused=self._refused)
        if not self._was_answered:
            work = replace(work, tally=work.tally.undelivered())
        if (now := self._conversation) is None:
            return work
        context = Context(
            now.id,
            now.parent,
            now.is_opening,
            now.prompt_tokens,
            now.kept_out_tokens,
            self._was_answered and not now.is_on_the_side,
        )
        return replace(work, request=now.request, context=context, scale=now.fitter.scale)

    async def _relay(self) -> None:
        if stored := self._stored_responses():
            await self._pools.calls.run(stored.check, self.call.payload)
        is_large = len(self.call.body.plain or b"") > _READ_IN_PLACE_BYTES
        request = None if is_large else parse_request(self.call, self.call.edits)
        # A thread is needed for storage. Most openings read none, and are done sooner without.
        looks_up = self.call.tiers or self._possible_agents
        if request and not (looks_up or has_past(request) or commands.last_command(request.messages)):
            prepared = self._prepare(request)
        else:
            await self._services.commits.finished()
            prepared = await self._pools.for_reading(self.call.unknown_bytes).run(self._prepare, request)

        if isinstance(prepared, OwnReply):
            self._downstream.answer_as_a_model(prepared)
            if self._moved_by_command:
                await self._services.look_ahead.warm_after_command(self.call, self._moved_by_command)
        elif prepared is None:
            await self._pass_through(self._body)
        else:
            await self._converse(prepared)

    async def _converse(self, conversation: Conversation) -> None:
        if conversation.fitter.lacks_a_window:
            await self._hold.take(self.call)  # A call that is refused contacts nobody.
            await self._services.probe.facts(self.call)
            await self._pools.calls.run(self._change, conversation, conversation.fit)
        options = conversation.reply_options(self._limits.max_body)
        writer = ReplyWriter(self._downstream, self._dialect, conversation.request, options, self._limits)
        refusals = Refusals(conversation)
        if conversation.has_decided:  # It is stored while the model works.
            self._start_commit(conversation, None)
        try:
            while not await self._round(conversation, writer, refusals):
                pass
        finally:
            writer.stop()
            await self._commits.finished()

    async def _round(self, conversation: Conversation, writer: ReplyWriter, refusals: Refusals) -> bool:
        """False if another must follow: after an overflow that was made room for, or a hidden round."""
        await self._hold.take(self.call)
        async with self._send(self._body, reads_reply=True) as response:
            error, upstream = await self._error_in(response, writer)
            if error and await self._makes_room(conversation, refusals, error):
                await writer.start_over()
                return False
            if (reply := await writer.relay_round(upstream)) is None:
                return True
            if stored := self._stored_responses():
                await self._pools.calls.run(stored.note, reply)
            if not reply.failed and await self._take_round(conversation, reply):
                await writer.next_round()
                return False
            await self._hold.leave()
            if not reply.failed:
                self._was_answered = True
                await self._end_turn(conversation, reply)
            await writer.finish(upstream, reply)
            return True

    async def _error_in(
        self, upstream: UpstreamResponse, writer: ReplyWriter
    ) -> tuple[str, UpstreamResponse]:
        """One that may be an overflow, with the response as it can still be relayed."""
        if upstream.status not in _OVERFLOW_STATUSES:
            return to_text(await writer.first_error(upstream)), upstream
        error = await read_whole(upstream.chunks, self._limits.max_body)
        return to_text(error), upstream.with_chunks(only(error))

    async def _makes_room(self, conversation: Conversation, refusals: Refusals, error: str) -> bool:
        refused = self.call
        await self._commits.finished()
        if not await self._pools.calls.run(self._change, conversation, partial(refusals.make_room, error)):
            return False
        attempt = self._rounds.pop()
        ending, work = (
            Ending(attempt.status, Outcome.UPSTREAM_ERROR, said=to_bytes(error)),
            Work([attempt], resolved_model=refused.model),
        )
        self._refused.append(
            Account(replace(refused, trace=refused.trace.child()), refused.elapsed, ending, work)
        )
        self._start_commit(conversation, None)
        return True

    async def _take_round(self, conversation: Conversation, reply: Reply) -> bool:
        """True if the model only called us, and the body now holds the next round."""
        if not reply.hidden_calls:
            return conversation.take_round(reply)
        await self._commits.finished()
        if not await self._pools.retrieval.run(conversation.take_round, reply):
            return False
        if await self._pools.calls.run(
            self._change, conversation, conversation.fit
        ):  # What was read takes room.
            self._start_commit(conversation, None)
        return True

    async def _end_turn(self, conversation: Conversation, reply: Reply) -> None:
        """The reply's ending waits for whatever the next request can't do without."""
        ahead, is_near = self._services.look_ahead, conversation.is_nearly_due(reply)
        if (
            is_near or not conversation.is_opening
        ):  # An opening's tools would be chosen again in the same way.
            await self._commits.finished()
        is_early = is_near and await ahead.change_early(self.call, conversation)
        self._start_commit(conversation, reply)
        if is_early or conversation.had_hidden_rounds or self._services.memory.store.ledger.is_shared:
            await self._commits.finished()
        if is_early:
            await ahead.warm(self.call, conversation, reply)

    @property
    def _possible_agents(self) -> list[str]:
        """The upstreams that this caller may be: the agent of its name, or else any that is no caller."""
        policy, own = self.call.policy, self.call.caller.name
        agents = [name for name, each in policy.upstreams.items() if each.kind is Kind.AGENT]
        return [own] if own in agents else [name for name in agents if name not in policy.callers]

    def _stored_responses(self) -> StoredResponses | None:
        call, store = self.call, self._services.memory.store
        applies = call.policy.callers and self._dialect.name == "responses"
        return StoredResponses(store, call.policy, call.caller.name, call.ask.upstream) if applies else None

    def _start_commit(self, conversation: Conversation, reply: Reply | None) -> None:
        trace = self.call.trace
        commit = partial(conversation.commit, reply, trace.trace_id, trace.parent_id or trace.span_id)
        self._commits.start(partial(guarded, conversation, commit))

    # The methods from here on use storage, so they block.

    def _prepare(self, parsed: ModelRequest | None) -> Conversation | OwnReply | None:
        """The conversation to send, or the answer to a command. None if no reply is to be read."""
        if (request := parsed or parse_request(self.call, self.call.edits)) is None:
            return None
        command = commands.last_command(request.messages) if self._wants_reply else None
        try:
            conversation = self._resume(request)
            if command:
                return request.own_reply(ANSWER_MARK + self._obey(command, conversation))
            conversation.rewrite()
            self._tally = conversation.tally
            self._change(conversation, conversation.fit if self._wants_reply else lambda: False)
        except Exception:
            log.exception("rewriting failed, so the request goes upstream as it came")
            self._tally.note_break(PrefixBreak.REWRITE_FAILED)
            return request.own_reply(commands.failure_of(command)) if command else None
        if self.call.recognised:
            self._services.histories.keep(self.call.recognised, request.history)
        if not self._wants_reply:  # No model reads this prompt, so it moves and breaks nothing.
            self._tally = replace(conversation.tally, promotions=[], prefix_breaks=[], rereads=0)
            return None
        self._conversation = conversation
        return conversation

    def _resume(self, request: ModelRequest) -> Conversation:
        call, alias = self.call, self.call.ask.alias
        aliases = {name: call.policy.aliases[name] for name in call.tiers}
        ladder = Ladder(aliases, alias.name) if alias and aliases else None
        headers = call.request.headers
        window = int(given) if re.fullmatch("[0-9]{1,9}", given := headers.get(WINDOW, "")) else None
        by_usage, agent = headers.get(COMPACTION) == "usage", headers.get("User-Agent", "")
        origin = Origin(call.caller.name, call.session, by_usage, agent, window)
        destination = Destination(
            call.ask.upstream, call.model, self._dialect.name, alias.context if alias else None, ladder
        )
        conversation = Conversation(request, origin, destination, call.policy, self._services.memory)
        if (parent := conversation.parent) and not conversation.user_has_spoken:
            self.call = replace(call, trace=call.trace.joining(parent.trace_id, parent.root_span))
        elif agents := self._possible_agents:
            words = next((each.text for each in reversed(request.messages) if each.role is Role.USER), "")
            if dispatch := self._services.memory.store.dispatches.find(agents, words):
                self.call = replace(call, trace=call.trace.joining(*dispatch))
        return conversation

    def _obey(self, command: Command, conversation: Conversation) -> str:
        self._tally.command = command.verb
        if command.verb is Verb.EVAL:
            call, request = on_its_tier(self.call, conversation), conversation.request
            return self._services.evals.save(
                call, command.argument, request, conversation.sent, conversation.id
            )
        if command.verb is Verb.HELP:
            return commands.HELP
        answer = self._services.standing.obey(command, conversation, self.call.ask.model, self._tally)
        self._moved_by_command = (
            conversation if self._tally.promotions and not conversation.is_opening else None
        )
        return answer

    def _change(self, conversation: Conversation, change: Callable[[], bool]) -> bool:
        """Makes a change if it is due, and points the call and its body at the conversation as it is then."""
        has_changed = guarded(conversation, change)
        self.call = addressed(self.call, conversation)
        self._body = conversation.request.edited_body()
        return has_changed
