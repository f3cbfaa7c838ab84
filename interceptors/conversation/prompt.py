"""A request's history, made into what the model is to read. This uses storage, so it blocks."""

import os
import time
from collections.abc import Sequence
from itertools import chain

from interceptors.conversation.ancestry import Ancestry
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.estimates import Scale
from interceptors.conversation.goals import Goal, Occasion
from interceptors.conversation.memory import Memory
from interceptors.conversation.offer import OfferedTools
from interceptors.conversation.results import PinnedResults
from interceptors.conversation.reviser import NEWEST, Reviser, bytes_from
from interceptors.conversation.revisions import Revisions
from interceptors.conversation.rounds import PastRounds
from interceptors.conversation.shown import Result
from interceptors.dialects.request import ModelRequest
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.tally import Batch, Interval, PrefixBreak, Retrieval, Tally
from interceptors.policy.outputs import Mode
from storage.artifacts.originals import ID_PATTERN


class ShownPrompt:
    def __init__(self, request: ModelRequest, dialogue: Dialogue, shortener: Shortener, tally: Tally) -> None:
        self.results = PinnedResults(request, shortener, tally)
        self.past_rounds = PastRounds(request, dialogue, tally)
        self.revisions = Revisions()
        self.artifact_ids: set[str] = set()
        """Of the artifacts that it held or named when it was built."""
        self._request, self._dialogue, self._shortener, self._tally = request, dialogue, shortener, tally
        self._reviser: Reviser | None = None
        """None where the model could not read what a revision leaves out."""

    @property
    def has_old_results(self) -> bool:
        """Whether a batch could have anything to take."""
        return bool(self._reviser) and len(self.results.all) + len(self.past_rounds.keys) > NEWEST

    @property
    def names_an_artifact(self) -> bool:
        """Whether the model has anything to retrieve."""
        results = (each.shown for each in self.results.all)
        said = (each.text for each in self._request.messages)
        return any(map(ID_PATTERN.search, chain(results, said)))

    def build(self, ancestry: Ancestry, offered: OfferedTools, dialect: str, memory: Memory) -> bool:
        """Gives every result its form. Returns whether the model's last prompt had the same ones."""
        store, results, revisions = self._shortener.store, self.results, self.revisions
        revisions.load(ancestry.revision_keys, store, self._tally)
        results.load(offered.retrieval, revisions.by_place)
        self.past_rounds.load(ancestry, store, dialect, offered.lazy)
        # Rounds go when an artifact that they read is pruned, so those from elsewhere count as used too.
        if others := self.past_rounds.artifact_ids - results.artifact_ids:
            store.artifacts.use(self._shortener.caller, [*others])
        self.artifact_ids = results.artifact_ids | others
        last = ancestry.attempt or ancestry.parent
        is_unchanged = not last or last.forms in (None, results.checksum(with_new=bool(ancestry.attempt)))
        if offered.retrieval and self._request.tool_names and self._shortener.settings.mode is Mode.HANDLERS:
            self._reviser = Reviser(self._shortener, offered.retrieval, memory, self._tally)
        if self._reviser and not ancestry.attempt:  # An earlier attempt has decided already.
            revisions.add(self._reviser.revise_new(results.all), self._dialogue.prompt)
        self._show([*results.all, *self.past_rounds.revised(revisions.by_place)])
        return is_unchanged

    def age(self, goal: Goal, occasion: Occasion, scale: Scale, unread: int) -> bool:
        """True if a batch was made. The server has yet to read the prompt's last `unread` bytes anyway."""
        started, messages, before = time.time(), self._request.messages, self._tally.prompt.tool_output
        results = sorted([*self.past_rounds.answers(), *self.results.all], key=lambda each: each.message)
        if not (self._reviser and (revised := self._reviser.age(results, messages, goal))):
            return False
        self.revisions.add(revised, self._dialogue.prompt)
        self._show(revised)
        freed = before - self._tally.prompt.tool_output
        read_again = bytes_from(results, messages)[min(each.message for each in revised)] - unread
        batch = Batch(
            id=os.urandom(8).hex(),
            occasion=occasion,
            results=sum(each.is_aged for each in revised),
            freed_bytes=freed,
            freed_tokens=scale.of_tool_output(freed),
            prefill_bytes=max(read_again, 0),
            prefill_tokens=scale.of_text(max(read_again, 0)),
            took=Interval(started, time.time()),
        )
        self._tally.batches.append(batch)
        self._tally.note_break(PrefixBreak.AGED)
        return True

    def count_rereads(self, retrievals: Sequence[Retrieval]) -> None:
        stubs = (each.shown for each in self.results.all if each.is_aged) if retrievals else ()
        aged = {artifact_id for stub in stubs for artifact_id in artifacts_named(stub)}
        self._tally.rereads += sum(each.artifact_id in aged for each in retrievals)

    def _show(self, results: Sequence[Result]) -> None:
        self._tally.prompt.tool_output += sum([each.show() for each in results])
