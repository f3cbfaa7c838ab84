"""Makes a request's revisions: pointers for its new results, and batches of stubs.

A result is stored before any text that refers to it is made, and one that can't be stored stays as it is.
So this blocks.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from interceptors.conversation import pointers, unchanged
from interceptors.conversation.goals import Goal
from interceptors.conversation.memory import Memory
from interceptors.conversation.shown import SMALLEST_AGED, Change, Result, Revision
from interceptors.dialects.base import Message
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.subjects import share_a_file
from interceptors.outputs.tally import Tally
from interceptors.wire.tool_names import ToolNames, is_retrieval_tool

REPEAT_HANDLER = "repeat"
NEWEST = 3
"""This many results are never aged, and nor is any that the model has yet to answer."""


class Reviser:
    def __init__(self, shortener: Shortener, tools: ToolNames, memory: Memory, tally: Tally) -> None:
        self._shortener, self._tools, self._tally = shortener, tools, tally
        self._index, self._shortfalls = memory.lines, memory.shortfalls
        self._stored: dict[Result, str | None] = {}

    def revise_new(self, results: Sequence[Result]) -> list[Result]:
        """Returns those that it has given a revision."""
        new = [(at, each) for at, each in enumerate(results) if not (each.answered or each.revision)]
        behind = unchanged.reads_behind(results) if any(unchanged.is_said_by(each) for _, each in new) else {}
        aged, revised = [each for each in results if each.is_aged], []
        for at, result in new:
            self._tally.rereads += self._reads_again(result, aged, behind.get(result))
            if (read := behind.get(result)) is None:
                result.revision = self._with_pointers(result, results[:at])
            elif read.is_aged:
                result.revision = self._with_text_of(result, read, results[:at])
            revised += [result] if result.revision else []
        return revised

    def age(self, results: Sequence[Result], messages: Sequence[Message], goal: Goal) -> list[Result]:
        """Makes a batch, if that frees enough. Returns the results that it has given a revision."""
        old = [each for each in results if not each.is_aside][:-NEWEST]
        old = [each for each in old if each.answered and _takes_room(each)]
        old = [each for each in old if goal.vital or not each.is_aged]
        # Planning takes a while, so a batch that was put off is tried again only once it could succeed.
        opening = b"".join([each.key for each in results[:NEWEST]])
        situation = opening, sum(each.is_aged for each in results), bool(goal.needed)
        size = sum(each.shown_size for each in old)
        if size - (self._shortfalls.get(situation) or 0) < goal.least:
            return []
        from interceptors.conversation import ageing  # It brings the digests' engine, which is slow to load.

        old = [each for each in old if self._may_change(each)]
        sizes = bytes_from(results, messages)
        said = [text for each in messages for text in (each.text, *(call.arguments for call in each.calls))]
        while True:
            plan = ageing.plan(results, {each: sizes[each.message] for each in old}, said, goal)
            if not plan.stubs or plan.freed < goal.least:
                self._shortfalls.put(situation, 0 if None in self._stored.values() else size - plan.freed)
                return []
            originals = {each: plan.sources.get(each, each) for each in plan.stubs}
            if unstored := {each for each in plan.stubs if not self._artifact_of(originals[each])}:
                # While the store fails, only what it has already can be aged.
                old = [each for each in old if each not in unstored and self._artifact_of(each)]
                continue
            for result, text in plan.restored.items():
                source = self._stored.get(plan.sources.get(result, result)) or _artifact_behind(result)
                result.revision = Revision(Change.RESTORED, text, copied_from=source)
            for result, stub in plan.stubs.items():
                artifact_id = self._stored[originals[result]] or ""
                text = stub.old.stub(artifact_id, self._tools, stub.names or ())
                own = self._own(result, artifact_id) if originals[result] is result else ""
                result.revision = Revision(Change.BARE_STUB if stub.names is None else Change.STUB, text, own)
            return [*plan.stubs, *plan.restored]

    def _with_pointers(self, result: Result, earlier: Sequence[Result]) -> Revision | None:
        found = pointers.folded(result, earlier, self._index) if self._shortener.settings.repeats else None
        if not (found and self._may_change(result) and (artifact_id := self._artifact_of(result))):
            return None
        own = self._own(result, artifact_id)
        revision = Revision(
            Change.REPEAT, found.shown(artifact_id), own, [each.place for each in found.sources]
        )
        self._tally.handlers.setdefault(artifact_id, REPEAT_HANDLER)
        return revision

    def _with_text_of(self, answer: Result, read: Result, earlier: Sequence[Result]) -> Revision | None:
        """None if an earlier answer has had the text put back, and still shows it."""
        text = unchanged.with_text_of(answer, read)
        if any(each.revision and each.revision.text == text for each in earlier):
            return None
        return Revision(Change.RESTORED, text, copied_from=_artifact_behind(read))

    def _reads_again(self, result: Result, aged: Sequence[Result], read: Result | None) -> bool:
        """Whether the model had to ask again for what a stub no longer shows."""
        if not aged or read or not (subject := result.subject).read:
            return bool(read and read.is_aged)
        lines = self._index.of(result).keys()
        likely = (each for each in aged if subject.keyword in each.call.arguments)
        same = (each for each in likely if share_a_file(each.subject.read, subject.read))
        return any(
            2 * len(lines & self._index.of(each, at_first_sight=True).keys()) > len(lines) for each in same
        )

    def _may_change(self, result: Result) -> bool:
        settings = self._shortener.settings
        is_protected = settings.tools and settings.for_tool(real_call(result.call)[0]).protected
        return result.may_age and not is_protected

    def _artifact_of(self, result: Result) -> str | None:
        """The one that holds it, or from which a plugin's digest or a retrieval's answer was made."""
        if result not in self._stored:
            shortener, named = self._shortener, artifacts_named(result.start)[:1]
            is_ours = is_retrieval_tool(result.call.name) or shortener.receipt_for(result.call.id, named)
            if named and is_ours and shortener.store.artifacts.use(shortener.caller, named):
                self._stored[result] = named[0]
            elif result.pin.value:
                self._stored[result] = result.pin.artifact
            else:
                has_failed = None in self._stored.values() and shortener.store.artifacts.problem
                self._stored[result] = None if has_failed else shortener.keep(result.output)
        return self._stored[result]

    def _own(self, result: Result, artifact_id: str) -> str:
        """Nothing unless the artifact holds this very result, and so can be stored again from it."""
        return "" if artifact_id in artifacts_named(result.start) else artifact_id


def bytes_from(results: Sequence[Result], messages: Sequence[Message]) -> Mapping[int, int]:
    """For each message, the bytes from its start to the prompt's end."""
    sizes = [each.size for each in messages]
    for result in results:
        sizes[result.message] += result.shown_size
    return dict(zip(reversed(range(len(sizes))), accumulate(reversed(sizes)), strict=True))


def _takes_room(result: Result) -> bool:
    """Or keeps an earlier result from being aged, by pointing at it."""
    if result.shown_size >= SMALLEST_AGED:
        return True
    return bool(result.revision.sources) if result.revision else unchanged.is_said_by(result)


def _artifact_behind(result: Result) -> str:
    revision = result.revision
    return (revision and (revision.artifact or next(iter(artifacts_named(revision.text)), ""))) or ""
