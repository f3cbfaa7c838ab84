"""A call to a model: its conversation is rewritten, and rounds are sent until the client has a reply."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from interceptors.conversation import commands, tiers
from interceptors.conversation.commands import ANSWER_MARK, Command, Verb
from interceptors.conversation.conversation import Conversation, Destination, has_past
from interceptors.conversation.dialogue import Origin
from interceptors.conversation.estimates import Calibration
from interceptors.dialects import Dialect, asks_for_a_reply
from interceptors.dialects.base import OwnReply, Reply
from interceptors.dialects.request import ModelRequest
from interceptors.dialects.resent import ResentHistories
from interceptors.outputs.tally import PrefixBreak
from proxy.core.account import Account, Context, Ending, Outcome, Work
from proxy.core.call import Authorised
from proxy.relays.base import Outbound, Relay
from proxy.relays.evals import EvalSaver
from proxy.relays.replies import ReplyWriter, parse_request
from proxy.transport.downstream import Downstream
from proxy.transport.upstream import only, read_whole
from storage.store import Store

log = logging.getLogger(__name__)

# Hermes opens a conversation with about 60 KB of instructions and tools.
_READ_IN_PLACE_BYTES = 96 * 1024
# Older llama.cpp and Ollama report an overflow as 500.
_OVERFLOW_STATUSES = (400, 413, 422, 500)


@dataclass(frozen=True, slots=True)
class ModelMemory:
    store: Store
    histories: ResentHistories
    calibration: Calibration
    commits: set[asyncio.Task[None]] = field(default_factory=set)
    """Turns on their way into the ledger."""


class ModelRelay(Relay):
    def __init__(
        self,
        call: Authorised,
        downstream: Downstream,
        outbound: Outbound,
        dialect: Dialect,
        memory: ModelMemory,
        evals: EvalSaver,
    ) -> None:
        super().__init__(call, downstream, outbound)
        self._dialect, self._memory, self._evals = dialect, memory, evals
        self._wants_reply = asks_for_a_reply(call.request.path)
        self._conversation: Conversation | None = None
        self._body = call.body_with(call.edits)
        """The next round's, unless that is the client's own."""
        self._refused: list[Account] = []
        self._commits: list[asyncio.Task[None]] = []
        self._may_climb = True
        self._lifted_cap: Mapping[str, bytes | None] | None = None

    def work(self) -> Work:
        work = replace(super().work(), refused=self._refused)
        if (now := self._conversation) is None:
            return work
        context = Context(now.id, now.parent, now.is_opening, now.prompt_tokens, now.kept_out_tokens)
        return replace(work, request=now.request, context=context, scale=now.scale)

    async def _relay(self) -> None:
        is_large = len(self.call.body.plain or b"") > _READ_IN_PLACE_BYTES
        request = None if is_large else parse_request(self.call, self.call.edits)
        # A thread is needed for storage. Most openings read none, and are done sooner without.
        if request and not (self.call.tiers or has_past(request) or commands.last_command(request.messages)):
            prepared = self._prepare(request)
        else:
            await _finished(self._memory.commits)
            prepared = await self._pools.calls.run(self._prepare, request)

        if isinstance(prepared, OwnReply):
            self._downstream.answer_as_a_model(prepared)
        elif prepared is None:
            await self._pass_through(self._body)
        else:
            await self._converse(prepared)

    async def _converse(self, conversation: Conversation) -> None:
        options = conversation.reply_options(self._limits.max_body)
        writer = ReplyWriter(self._downstream, self._dialect, conversation.request, options, self._limits)
        if conversation.has_decided:  # It is stored while the model works.
            self._start_commit(conversation, None)
        try:
            while not await self._round(conversation, writer):
                pass
        finally:
            writer.stop()
            await _finished(self._commits)

    async def _round(self, conversation: Conversation, writer: ReplyWriter) -> bool:
        """False if another must follow: after an overflow that was made room for, or a hidden round."""
        await self._hold.take(self.call)
        async with self._send(self._body, reads_reply=True) as upstream:
            if self.call.tiers and upstream.status in _OVERFLOW_STATUSES and not self._downstream.has_begun:
                error = await read_whole(upstream.chunks, self._limits.max_body)
                if await self._pools.calls.run(self._make_room, conversation, error.decode(errors="replace")):
                    self._start_commit(conversation, None)
                    return False
                upstream = upstream.with_chunks(only(error))
            if (reply := await writer.relay_round(upstream)) is None:
                return True
            if not reply.failed and await self._take_round(conversation, reply):
                await writer.next_round()
                return False
            await self._hold.leave()
            if not reply.failed:
                await self._commit_reply(conversation, reply)
            await writer.finish(upstream, reply)
            return True

    async def _take_round(self, conversation: Conversation, reply: Reply) -> bool:
        """True if the model only called us, and the body now holds the next round."""
        if not reply.hidden_calls:
            return conversation.take_round(reply)
        if another_round := await self._pools.retrieval.run(conversation.take_round, reply):
            self._body = await self._pools.calls.run(conversation.request.edited_body)
        return another_round

    async def _commit_reply(self, conversation: Conversation, reply: Reply) -> None:
        """The reply's ending waits for whatever the next request can't do without."""
        if not conversation.is_opening:  # An opening's tools would be chosen again in the same way.
            await _finished(self._commits)
        self._start_commit(conversation, reply)
        if conversation.had_hidden_rounds or self._memory.store.ledger.is_shared:
            await _finished(self._commits)

    def _start_commit(self, conversation: Conversation, reply: Reply | None) -> None:
        """It begins when this call next waits, so it doesn't compete with what the call is about to send."""
        commit = asyncio.create_task(self._pools.calls.run(self._commit, conversation, reply))
        self._commits.append(commit)
        self._memory.commits.add(commit)
        commit.add_done_callback(self._memory.commits.discard)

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
            self._address(conversation)
        except Exception:
            log.exception("rewriting failed, so the request goes upstream as it came")
            self._tally.note_break(PrefixBreak.REWRITE_FAILED)
            return request.own_reply(commands.failure_of(command)) if command else None
        if self.call.recognised:
            self._memory.histories.keep(self.call.recognised, request.history)
        if not self._wants_reply:  # No model reads this prompt, so it moves and breaks nothing.
            self._tally = replace(conversation.tally, promotions=[], prefix_breaks=[])
            return None
        self._conversation, self._tally = conversation, conversation.tally
        return conversation

    def _resume(self, request: ModelRequest) -> Conversation:
        call, memory, ladder = self.call, self._memory, None
        if call.ask.alias and call.tiers:
            ladder = tiers.Ladder(
                {name: call.policy.aliases[name] for name in call.tiers}, call.ask.alias.name
            )
        origin = Origin(call.caller.name, call.session)
        destination = Destination(call.ask.upstream, call.model, self._dialect.name, ladder)
        conversation = Conversation(
            request, origin, destination, call.policy, memory.store, memory.calibration
        )
        if (parent := conversation.parent) and not conversation.user_has_spoken:
            self.call = replace(call, trace=call.trace.joining(parent.trace_id, parent.root_span))
        return conversation

    def _obey(self, command: Command, conversation: Conversation) -> str:
        self._tally.command = command.verb
        if command.verb is Verb.EVAL:
            call = self.call.on_tier(conversation.tiers.alias) if conversation.tiers else self.call
            return self._evals.save(
                call, command.argument, conversation.request, conversation.sent, conversation.id
            )
        if command.verb is Verb.HELP:
            return commands.HELP
        if conversation.tiers is None:
            return commands.NO_TIERS
        return conversation.tiers.obey(command, conversation.id, conversation.parent, self._tally)

    def _address(self, conversation: Conversation) -> None:
        """Point the call and its body at the tier that the conversation is on."""
        call, request = self.call, conversation.request
        if conversation.tiers and conversation.tiers.alias is not call.ask.alias:
            moved = call.on_tier(conversation.tiers.alias)
            request.set_fields({name: call.payload.fields.get(name) for name in call.edits} | moved.edits)
            self.call = moved
        self._body = request.edited_body()

    def _make_room(self, conversation: Conversation, error: str) -> bool:
        """The reply's cap is lifted once on each tier, and the conversation climbs once in a call."""
        request, refused = conversation.request, self.call
        if self._lifted_cap is None and tiers.blames_output_cap(error, request.max_tokens):
            # The client set its cap by the top tier's window, which we advertised.
            self._lifted_cap = request.lift_output_cap()
        elif self._may_climb and tiers.is_overflow(error) and conversation.climb():
            request.set_fields(self._lifted_cap or {})  # The larger tier may have room for the client's cap.
            self._may_climb, self._lifted_cap = False, None
        else:
            return False
        self._address(conversation)
        attempt = self._rounds.pop()
        work = Work([attempt], resolved_model=refused.model)
        ending = Ending(attempt.status, Outcome.UPSTREAM_ERROR)
        self._refused.append(
            Account(replace(refused, trace=refused.trace.child()), refused.elapsed, ending, work)
        )
        return True

    def _commit(self, conversation: Conversation, reply: Reply | None) -> None:
        trace = self.call.trace
        try:
            conversation.commit(reply, trace.trace_id, trace.parent_id or trace.span_id)
        except Exception:
            log.exception("a turn was not stored, but its reply goes on")
            self._tally.note_break(PrefixBreak.REWRITE_FAILED)


async def _finished(commits: Iterable[asyncio.Task[None]]) -> None:
    """It waits on when the client hangs up, since the call's record must say if a commit failed."""
    if running := [each for each in commits if not each.done()]:
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError:
            await asyncio.wait(running)
            raise
