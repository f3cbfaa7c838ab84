"""A conversation as one request continues it: it loads a stored turn, and its reply commits the next.

This uses storage, so it blocks. Only a request that is not `has_past` needs none until its reply.
"""

import os
import time
from dataclasses import replace
from itertools import takewhile

from interceptors.conversation import chains, commands
from interceptors.conversation.ancestry import Ancestry, find_ancestry
from interceptors.conversation.counting import ResultCounter
from interceptors.conversation.dialogue import Dialogue, Origin, reply_hashes
from interceptors.conversation.fitting import Destination, Fitter
from interceptors.conversation.goals import FULL, NEAR, Occasion
from interceptors.conversation.memory import Memory
from interceptors.conversation.offer import OUR_TOOLS_BYTES, OfferedTools, add_tools, new_offer
from interceptors.conversation.prompt import ShownPrompt
from interceptors.conversation.released import released_ancestry
from interceptors.conversation.rounds import NewRounds
from interceptors.conversation.tiers import Tiers
from interceptors.dialects.base import Message, Reply, ReplyOptions, Role
from interceptors.dialects.request import ModelRequest, is_signed
from interceptors.outputs import stock
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.tally import PrefixBreak, Prompt, Tally
from interceptors.policy.model import Policy
from interceptors.retrieval.tools import Retriever
from storage.tables.turns import Turn, quoted_in


def has_past(request: ModelRequest) -> bool:
    in_history = (each.role is Role.ASSISTANT or each.results for each in request.messages)
    return bool(request.earlier_reply) or any(in_history)


class Conversation:
    def __init__(
        self, request: ModelRequest, origin: Origin, destination: Destination, policy: Policy, memory: Memory
    ) -> None:
        self._began, self._origin = time.time(), origin
        self.request = request
        self.sent = commands.hide_past_exchanges(request)
        """The messages as they came, with the earlier commands and our answers, which no model sees."""
        self.tally = tally = Tally(_measured(request))
        self.prompt_tokens = 0
        """As the server counted them in the first round."""
        self._destination, self._policy, self._memory = destination, policy, memory
        self._store = store = memory.store
        self._dialogue = dialogue = Dialogue(origin.caller, request.messages)
        self._draft = origin.draft(dialogue)._replace(
            upstream=destination.upstream,
            dialect=destination.dialect,
            had_tools=bool(request.tool_names),
            alias=destination.ladder.rungs[0] if destination.ladder else "",
        )
        """The turn that this request will commit, as far as that is known."""
        self._ancestry = ancestry = self._find_ancestry(origin)
        self.parent = ancestry.parent
        self.id = origin.conversation_id(self.parent)
        ladder = destination.ladder
        self.tiers = Tiers(ladder, store, origin, self._draft, ancestry, self.sent) if ladder else None
        self._offered = OfferedTools(None)
        shortener = Shortener(store, origin.caller, policy.outputs)
        self._prompt = prompt = ShownPrompt(request, dialogue, shortener, tally)
        self._counter = ResultCounter(prompt.results, shortener, tally)
        retriever = Retriever(store.artifacts, origin.caller, prompt.results.revive, prompt.results.wrappers)
        self._new_rounds = NewRounds(request, retriever, tally)
        counted = next(
            (turn for turn in (ancestry.attempt, self.parent) if turn and turn.prompt_tokens), None
        )
        self.fitter = Fitter(
            request, prompt, destination, self.tiers, policy, memory, tally, origin.compacts_by_usage, counted
        )

    @property
    def is_opening(self) -> bool:
        return not self._dialogue.replies

    @property
    def is_on_the_side(self) -> bool:
        """Such as a request for a title or a summary. A chat without tools shows itself by going on."""
        return not self.request.tool_names and (
            self.parent.had_tools if self.parent else not self._has_results
        )

    @property
    def user_has_spoken(self) -> bool:
        """No tool's result has come since the last reply."""
        since = takewhile(lambda message: message.role is not Role.ASSISTANT, reversed(self.request.messages))
        return not any(message.results for message in since)

    @property
    def kept_out_tokens(self) -> int:
        """How much smaller the prompt is for all that Toolweir has done to the conversation."""
        known, prompt = self.parent or Turn(), self.tally.prompt
        added = prompt.unshortened - prompt.total - known.kept_out_bytes + self.tally.outside_bytes
        return known.kept_out_tokens + self.fitter.scale.of_tool_output(added)

    @property
    def has_decided(self) -> bool:
        """Whether the next request would lack something without this turn, even if no reply comes."""
        tally = self.tally
        if (
            tally.prefix_breaks
            or tally.promotions
            or self._prompt.revisions.are_new
            or self._ancestry.unsaved_rounds
        ):
            return True
        latest = self._ancestry.latest
        known = [latest] if latest else self._store.turns.remembered(self._draft)
        return not any(turn.offer == self._draft.offer for turn in known)

    @property
    def had_hidden_rounds(self) -> bool:
        return bool(self._new_rounds.count)

    def rewrite(self) -> None:
        """Give the request all that the model has seen in it, and the first form of each new result."""
        request, ancestry, tally = self.request, self._ancestry, self.tally
        offer = ancestry.latest.offer if ancestry.latest and not self.is_opening else None
        if offer is None and request.tool_names:
            offer = new_offer(request, self._policy, self._origin.caller)
        self._offered = add_tools(request, offer, tally)
        chains.go_on(request, self._store, self._origin.caller)
        is_unchanged = self._prompt.build(ancestry, self._offered, self._draft.dialect, self._memory)
        self._count_what_is_new()
        self._prompt.count_rereads(tally.retrievals)
        rounds = self._prompt.past_rounds
        self._draft = self._draft._replace(offer=offer, earlier_rounds=rounds.keys)
        if self.tiers:
            self.tiers.fit(self.fitter.tokens, FULL, tally)
        rounds.put_back(self._upstream)

        for reason in ancestry.breaks:
            tally.note_break(reason)
        if rounds.differ_from(self.parent, self._draft._replace(upstream=self._upstream)):
            tally.note_break(PrefixBreak.ROUNDS_WITHHELD)
        self._note_doubt()
        if not (is_unchanged or tally.prefix_breaks):
            tally.note_break(PrefixBreak.RESULT_CHANGED)

    def fit(self, occasion: Occasion = Occasion.SIZE) -> bool:
        """Makes a promotion or a batch, if one is due. True if it has."""
        return self._after_change(self._upstream, self.fitter.fit(occasion))

    def climb(self) -> bool:
        """After an overflow. False if there is no larger tier."""
        return self._after_change(self._upstream, bool(self.tiers and self.tiers.climb(self.tally)))

    def age_after(self, error: str) -> bool:
        """After an overflow. False if nothing can be freed."""
        return self._after_change(self._upstream, self.fitter.age_after(error))

    def drop_stale_thinking(self) -> bool:
        """After the server has refused some thinking. False if none of ours can be at fault."""
        return self._after_change(self._upstream, self._prompt.past_rounds.drop_stale_thinking())

    def is_nearly_due(self, reply: Reply) -> bool:
        """Whether the model's turn has ended close to a batch or a promotion."""
        fitter, tiers = self.fitter, self.tiers
        if reply.client_calls or not self.request.tool_names:
            return False
        moves = tiers and tiers.fitting(fitter.tokens, FULL - NEAR) is not tiers.alias
        return bool(moves or fitter.goal(Occasion.IDLE))

    def become_a_warm_up(self, reply: Reply | None) -> None:
        """Turns the request into the start of the next: with the reply, or without the user's command."""
        messages = self.request.messages
        if reply is None:
            self.request.drop_messages(
                [max(n for n, each in enumerate(messages) if commands.command_in(each))]
            )
        self.request.become_a_warm_up(self._new_rounds.entries_through(reply) if reply else [])

    def reply_options(self, max_bytes: int) -> ReplyOptions:
        lazy = self._offered.lazy
        client_tools = lazy.usable if lazy else frozenset(self.request.tool_names or ())
        # Holding a stream back has a price, which is paid only where a hidden round is to be expected.
        is_at_risk = self._offered.hidden and self.request.wants_structure
        return ReplyOptions(
            max_bytes,
            self._offered.hidden,
            client_tools,
            hide_others=bool(lazy and lazy.knows_every_tool),
            outlined_tools=lazy.whole.keys() if lazy else (),
            last_round_only=bool(is_at_risk and (lazy or self._prompt.names_an_artifact)),
        )

    def take_round(self, reply: Reply) -> bool:
        """Answers the reply's hidden calls. True if the request now holds another round to send."""
        fitter, rounds, prompt, known = (
            self.fitter,
            self._new_rounds,
            self.tally.prompt,
            len(self.tally.retrievals),
        )
        if not rounds.count and reply.usage.input:
            self.prompt_tokens = tokens = reply.usage.input
            self._memory.calibration.learn(*fitter.model, prompt, tokens, self.parent)
            fitter.counted = Turn(
                prompt_bytes=prompt.total, tool_output_bytes=prompt.tool_output, prompt_tokens=tokens
            )
        another_round = rounds.answer(
            reply, self._offered.lazy, fitter.room_for_reads if reply.hidden_calls else None
        )
        fitter.round_bytes = rounds.size
        fitter.reply_is_signed |= is_signed(reply.turn)
        self._prompt.count_rereads(self.tally.retrievals[known:])
        return another_round

    def commit(self, reply: Reply | None, trace_id: str, root_span: str) -> None:
        """Without a reply, this stores what has been decided about the prompt."""
        store, prompt, nearest = self._store, self.tally.prompt, self._ancestry.nearest
        turn = self._draft._replace(
            id=os.urandom(8),
            parent=nearest.id if nearest else b"",
            conversation=self.id,
            created=time.time(),
            upstream=self._upstream,
            revisions=self._prompt.revisions.keys,
            forms=self._prompt.results.checksum(),
            prompt_bytes=prompt.total,
            tool_output_bytes=prompt.tool_output,
            prompt_tokens=self.prompt_tokens and self.fitter.scale.of_prompt(prompt, self.fitter.counted),
            kept_out_bytes=prompt.unshortened - prompt.total,
            kept_out_tokens=self.kept_out_tokens,
            trace_id=trace_id,
            root_span=root_span,
        )
        if self.tiers:
            turn = self.tiers.noted_in(turn)
        elif nearest:  # The client may go back to the model that has tiers.
            turn = turn._replace(alias=nearest.alias, rung=nearest.rung, reasoning=nearest.reasoning)
        rounds = self._prompt.past_rounds.stored_outside(self.id)
        if reply:
            exact, outline = reply_hashes(Message(Role.ASSISTANT, reply.delivered_text, reply.client_calls))
            own = self._new_rounds.stored(turn, len(self._dialogue.replies), self._offered.lazy)
            turn, rounds = turn._replace(reply=exact, outline=outline, own_rounds=b"".join(own)), rounds | own
            self._counter.note_delivery()
            rounds |= chains.link(self.request, reply, own, self._origin.caller)
        revisions = self._prompt.revisions.stored_outside(self.id)
        artifact_ids = self._prompt.artifact_ids.union(
            *map(quoted_in, rounds.values()), *map(quoted_in, revisions.values())
        )
        if (rounds or revisions) and store.forgetter.any_since(self._began, artifact_ids):
            rounds, revisions = {}, {}  # They would bring back what was forgotten during this call.
        store.rounds.replace({key: each._replace(conversation=self.id) for key, each in rounds.items()})
        store.revisions.replace({key: each._replace(conversation=self.id) for key, each in revisions.items()})
        store.turns.add(turn, artifact_ids)
        self._note_doubt()  # A ledger that can be read may turn out to be one that nobody can write.

    @property
    def _upstream(self) -> str:
        return self.fitter.model[0]

    @property
    def _has_results(self) -> bool:
        return bool(self._prompt.results.all)

    def _count_what_is_new(self) -> None:
        ancestry, tally, offered, origin = self._ancestry, self.tally, self._offered, self._origin
        attempt = ancestry.attempt
        if self.is_on_the_side or (attempt and attempt.reply and attempt.session == self._draft.session):
            return
        if not ancestry.nearest and (offered.hidden or offered.are_declared):
            tally.injected_bytes += OUR_TOOLS_BYTES
            tally.outside_bytes -= OUR_TOOLS_BYTES * offered.are_declared
            tally.kept_out_bytes += offered.lazy.saved_bytes if offered.lazy else 0
        if self._has_results:
            is_hermes = origin.window or self.fitter.is_for_hermes
            cut = (
                stock.cut_of_hermes(origin.window or self.fitter.window)
                if is_hermes
                else stock.cut_of(origin.user_agent)
            )
            self._counter.count(self.id, ancestry, cut)

    def _after_change(self, earlier_upstream: str, has_changed: bool) -> bool:
        """Hidden rounds may have been aged, or may now go to another upstream."""
        if has_changed:
            self._prompt.past_rounds.put_back(self._upstream)
        if self._upstream != earlier_upstream:
            self._new_rounds.make_portable()
        return has_changed

    def _find_ancestry(self, origin: Origin) -> Ancestry:
        if self.is_opening and not self._destination.ladder:
            return Ancestry()
        found = find_ancestry(self._store, self._dialogue, self._draft)
        if found.parent or not (self._store.released.exists() or self.request.lists_tools_in_history):
            return found
        released = released_ancestry(self._store.released, origin, self.sent, self.request, self._draft)
        if not released.nearest or (found.nearest and found.reach >= released.reach):
            return found
        # An earlier attempt has taken the rounds up already, or has had to go without them.
        return (
            replace(released, attempt=found.attempt, round_keys=found.round_keys)
            if found.attempt
            else released
        )

    def _note_doubt(self) -> None:
        """The last reply may have had hidden rounds, in a turn that the ledger lacks or can't give."""
        ledger = self._store.ledger
        is_unknown = not self.parent and ledger.has_gaps
        may_be_elsewhere = ledger.failed_lately and (ledger.is_shared or not self.parent)
        if not self.is_opening and (is_unknown or may_be_elsewhere):
            self.tally.note_break(PrefixBreak.LEDGER_FAILED)


def _measured(request: ModelRequest) -> Prompt:
    prompt = Prompt(schemas=sum(request.tool_sizes))
    for message in request.messages:
        if message.role is Role.SYSTEM:
            prompt.system += message.size
        else:
            prompt.dialogue += message.size
        for result in message.results:
            prompt.tool_output += result.size
        prompt.has_attachments |= bool(message.attachments)
    prompt.unshortened = prompt.total
    return prompt
