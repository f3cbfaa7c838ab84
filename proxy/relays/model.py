"""The rewrite phase of a call in a model dialect."""

import logging

from interceptors.conversation.commands import ANSWER_MARK, Command, Verb, last_command, past_exchanges
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.turn import Turn
from interceptors.dialects import asks_for_a_reply
from interceptors.dialects.base import ModelRequest, OwnReply, Role
from interceptors.policy.upstreams import Kind
from proxy.core.call import Call
from proxy.pipeline.services import Services
from proxy.relays.commands import Commands
from proxy.relays.tiering import Tiering, has_tiers

log = logging.getLogger(__name__)

# Hermes opens a conversation with about 60 KB of instructions and tools.
_READ_IN_PLACE_BYTES = 96 * 1024


class Rewriting:
    def __init__(self, call: Call, services: Services) -> None:
        self.answer: OwnReply | None = None
        """Set if the request is a command, which then goes no further."""
        self.tiering: Tiering | None = None
        self._wants_reply = asks_for_a_reply(call.request.path)
        self._call = call
        self._services = services

    async def run(self) -> None:
        """Storage blocks, so this takes a thread. An opening needs none, and is done sooner without."""
        call, threads = self._call, self._services.pools.calls
        if len(call.body.plain or b"") > _READ_IN_PLACE_BYTES:
            await threads.run(lambda: self._guarded(self._parse()))
        elif (sent := self._parse()) and _is_opening(sent) and not has_tiers(call):
            self._guarded(sent)
        else:
            await threads.run(self._guarded, sent)

    def _parse(self) -> ModelRequest | None:
        call = self._call
        assert call.dialect is not None
        try:
            return call.dialect.parse_request(call.payload.fields | call.edits)
        except (ValueError, RecursionError):
            return None  # the upstream will say what is wrong with it

    def _guarded(self, sent: ModelRequest | None) -> None:
        call = self._call
        assert call.grant is not None
        if sent is None:
            return
        to_model, command = call.grant.upstream.kind is Kind.MODEL, last_command(sent.messages)
        # The others are for the agent's own model, and are answered when it calls that through us.
        command = (
            command if command and self._wants_reply and (to_model or command.verb is Verb.EVAL) else None
        )
        try:
            self._rewrite(sent, command, to_model=to_model)
        except Exception:
            log.exception("rewriting failed, so the request goes upstream as it came")
            self._services.metrics.prefix_breaks.labels("rewrite_failed").inc()
            if command:
                self.answer = sent.own_reply(
                    f"{ANSWER_MARK};;{command.verb} failed, and did nothing. See the log."
                )
        if self.answer or not self._wants_reply:  # no model answers this prompt, so it must not count as one
            call.turn, call.conversation = None, ""

    def _rewrite(self, sent: ModelRequest, command: Command | None, *, to_model: bool) -> None:
        call, services = self._call, self._services
        unseen = past_exchanges(sent.messages)
        request = sent.without(unseen) if unseen else sent
        turn = Turn(request, call.caller_name, call.policy.outputs, services.store, call.policy.lazy_keep)
        if to_model and not command:  # an agent has its own tools, and drops ours
            turn.rewrite()
            call.tally = turn.tally
        call.turn, tiering = turn, None
        history = Dialogue(call.caller_name, sent.messages) if unseen else turn.history
        if to_model:
            services.conversations.join(call)
            # Another process gave the last reply, and any hidden rounds behind it are out of reach.
            is_in_doubt = turn.last_reply and not call.previous and not services.store.pins.reachable
            if is_in_doubt and not call.tally.prefix_breaks:
                call.tally.prefix_breaks.append("ledger_failed")
            tiering = Tiering(call, services, history) if has_tiers(call) else None
        if command:
            self.answer = request.own_reply(
                Commands(call, services, request, history, tiering).answer(command)
            )
            return
        if tiering:
            tiering.choose(lasting=self._wants_reply)
        self.tiering, call.edited_body = tiering if self._wants_reply else None, request.edited_body()


def _is_opening(request: ModelRequest) -> bool:
    messages = request.messages
    return not (
        last_command(messages) or any(each.role is Role.ASSISTANT or each.results for each in messages)
    )
