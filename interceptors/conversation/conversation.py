"""A conversation as one request continues it: it loads a stored turn, and its reply commits the next.

This uses storage, so it blocks. Only a request that is not `has_past` needs none until its reply.
"""

import os
import time
from dataclasses import dataclass, replace
from itertools import takewhile

from interceptors.conversation import commands
from interceptors.conversation.ancestry import Ancestry, find_ancestry
from interceptors.conversation.dialogue import Dialogue, Origin, reply_hashes
from interceptors.conversation.estimates import Calibration, Scale
from interceptors.conversation.offer import OfferedTools, add_tools, new_offer
from interceptors.conversation.released import released_ancestry
from interceptors.conversation.results import PinnedResults
from interceptors.conversation.rounds import NewRounds, PastRounds
from interceptors.conversation.tiers import Ladder, Tiers
from interceptors.dialects.base import Message, Reply, ReplyOptions, Role
from interceptors.dialects.request import ModelRequest
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.tally import PrefixBreak, Prompt, Tally
from interceptors.policy.model import Policy
from interceptors.retrieval.tools import Retriever
from storage.store import Store
from storage.tables.turns import Turn


@dataclass(frozen=True, slots=True)
class Destination:
    upstream: str
    model: str
    dialect: str
    ladder: Ladder | None = None
    """With tiers, the other two are those of the lowest."""


def has_past(request: ModelRequest) -> bool:
    return any(each.role is Role.ASSISTANT or each.results for each in request.messages)


class Conversation:
    def __init__(
        self,
        request: ModelRequest,
        origin: Origin,
        destination: Destination,
        policy: Policy,
        store: Store,
        calibration: Calibration,
    ) -> None:
        self.request = request
        self.sent = commands.hide_past_exchanges(request)
        """The messages as they came, with the earlier commands and our answers, which no model sees."""
        self.tally = tally = Tally(_measured(request))
        self.prompt_tokens = 0
        """As the server counted them in the first round."""
        self._destination, self._policy, self._store = destination, policy, store
        self._calibration = calibration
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
        self._results = PinnedResults(request, Shortener(store, origin.caller, policy.outputs), tally)
        self._past_rounds = PastRounds(request, dialogue, tally)
        retriever = Retriever(store.artifacts, origin.caller, self._results.revive, self._results.wrappers)
        self._new_rounds = NewRounds(request, retriever, tally)

    @property
    def is_opening(self) -> bool:
        return not self._dialogue.replies

    @property
    def user_has_spoken(self) -> bool:
        """No tool's result has come since the last reply."""
        since = takewhile(lambda message: message.role is not Role.ASSISTANT, reversed(self.request.messages))
        return not any(message.results for message in since)

    @property
    def scale(self) -> Scale:
        return self._calibration.scale(*self._model)

    @property
    def kept_out_tokens(self) -> int:
        """How much smaller the prompt is for all that Toolweir has done to the conversation."""
        known, prompt = self.parent or Turn(), self.tally.prompt
        added = prompt.unshortened - prompt.total - known.kept_out_bytes
        return known.kept_out_tokens + self.scale.of_tool_output(added)

    @property
    def has_decided(self) -> bool:
        """Whether the next request would lack something without this turn, even if no reply comes."""
        if self.tally.prefix_breaks or self.tally.promotions or self._ancestry.unsaved_rounds:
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
            offer = new_offer(request, self._policy, tally)
        self._offered = add_tools(request, offer, tally)
        forms = self._results.apply(self._offered.retrieval)
        self._past_rounds.load(ancestry, self._store, self._draft.dialect, self._offered.lazy)
        self._draft = self._draft._replace(
            offer=offer, forms=forms.now, earlier_rounds=self._past_rounds.keys
        )
        if self.tiers:
            self.tiers.fit(self.scale.of_prompt(tally.prompt, self.parent), tally)
        self._past_rounds.put_back(self._model[0])

        for reason in ancestry.breaks:
            tally.note_break(reason)
        if self._past_rounds.differ_from(self.parent, self._draft._replace(upstream=self._model[0])):
            tally.note_break(PrefixBreak.ROUNDS_WITHHELD)
        self._note_doubt()
        if self.parent and self.parent.forms not in (None, forms.before) and not tally.prefix_breaks:
            tally.note_break(PrefixBreak.RESULT_CHANGED)

    def climb(self) -> bool:
        """After an overflow. False if there is no larger tier."""
        upstream, _ = self._model
        if not (self.tiers and self.tiers.climb(self.tally)):
            return False
        if self._model[0] != upstream:
            self._past_rounds.put_back(self._model[0])
            self._new_rounds.make_portable()
        return True

    def reply_options(self, max_bytes: int) -> ReplyOptions:
        lazy = self._offered.lazy
        client_tools = lazy.usable if lazy else frozenset(self.request.tool_names or ())
        return ReplyOptions(max_bytes, self._offered.hidden, client_tools, hide_others=bool(lazy))

    def take_round(self, reply: Reply) -> bool:
        """Answers the reply's hidden calls. True if the request now holds another round to send."""
        if not self._new_rounds.count:
            self.prompt_tokens = reply.usage.input
        return self._new_rounds.answer(reply, self._offered.lazy)

    def commit(self, reply: Reply | None, trace_id: str, root_span: str) -> None:
        """Without a reply, this stores what has been decided about the prompt."""
        store, prompt, nearest = self._store, self.tally.prompt, self._ancestry.nearest
        if reply:
            self._calibration.learn(*self._model, prompt, self.prompt_tokens, self.parent)
        turn = self._draft._replace(
            id=os.urandom(8),
            parent=nearest.id if nearest else b"",
            conversation=self.id,
            created=time.time(),
            upstream=self._model[0],
            prompt_bytes=prompt.total,
            tool_output_bytes=prompt.tool_output,
            prompt_tokens=self.prompt_tokens,
            kept_out_bytes=prompt.unshortened - prompt.total,
            kept_out_tokens=self.kept_out_tokens,
            trace_id=trace_id,
            root_span=root_span,
        )
        if self.tiers:
            turn = self.tiers.noted_in(turn)
        elif nearest:  # The client may go back to the model that has tiers.
            turn = turn._replace(alias=nearest.alias, rung=nearest.rung, reasoning=nearest.reasoning)
        rounds = self._past_rounds.stored_outside(self.id)
        if reply:
            exact, outline = reply_hashes(Message(Role.ASSISTANT, reply.delivered_text, reply.client_calls))
            own = self._new_rounds.stored(turn, len(self._dialogue.replies), self._offered.lazy)
            turn, rounds = turn._replace(reply=exact, outline=outline, own_rounds=b"".join(own)), rounds | own
        store.rounds.replace({key: each._replace(conversation=self.id) for key, each in rounds.items()})
        store.turns.add(turn)
        self._note_doubt()  # A ledger that can be read may turn out to be one that nobody can write.

    @property
    def _model(self) -> tuple[str, str]:
        """The upstream that the request goes to now, and the model there."""
        target = self.tiers.alias if self.tiers else self._destination
        return target.upstream, target.model

    def _find_ancestry(self, origin: Origin) -> Ancestry:
        if self.is_opening and not self._destination.ladder:
            return Ancestry()
        found = find_ancestry(self._store, self._dialogue, self._draft)
        if found.parent or not self._store.released.exists():
            return found
        released = released_ancestry(
            self._store.released, origin, self.sent, self.request.messages, self._draft
        )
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
