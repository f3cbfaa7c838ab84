"""Plans a batch: which old results become stubs, and what each stub says. It is pure, and linear."""

import enum
import posixpath
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from interceptors.conversation import unchanged
from interceptors.conversation.goals import Goal
from interceptors.conversation.shown import SMALLEST_AGED, Result
from interceptors.outputs.names import names_in
from interceptors.outputs.stubs import OldResult
from interceptors.wire.tool_names import ToolNames
from storage.text import to_bytes

_LEAST_SAVED = 100
# A stub keeps names that take no more bytes than this.
_NAMES_OF_NO_WEIGHT = 80
# A model that has edited nothing may only be reading, or may be about to edit what it has just read.
_RECENT_BEFORE_AN_EDIT = 15
_STAND_IN_ID = "art_" + "0" * 16
# The server reads all that follows a changed byte again. A byte freed is worth this many read again.
_WORTH_OF_ROOM = 2.5


@dataclass(frozen=True, slots=True)
class Stub:
    old: OldResult
    names: Sequence[str] | None
    """None for a bare stub."""


@dataclass(slots=True)
class Plan:
    stubs: dict[Result, Stub] = field(default_factory=dict)
    restored: dict[Result, str] = field(default_factory=dict)
    """Each result that pointed at one of the stubs, with the text that it gets instead."""
    sources: dict[Result, Result] = field(default_factory=dict)
    """For each read that was answered with "unchanged", the one that has its text."""
    freed: int = 0


def plan(results: Sequence[Result], after: Mapping[Result, int], dialogue: Iterable[str], goal: Goal) -> Plan:
    """`results` are all of a prompt's, in order, and `dialogue` is its other text.

    `after` has those that may be aged, each with the bytes from its start to the prompt's end. The
    plan may free less than the goal's least, and is then not to be carried out.
    """
    planner, old = _Planner(results, dialogue), [each for each in results if each in after]
    candidates = planner.in_order(_worth_reaching(planner.outside_working_set(old, goal.spared), after))
    planner.age(candidates, goal.wanted)
    if planner.plan.freed < goal.needed:
        planner.age(planner.in_order(old), goal.wanted)
    if planner.plan.freed < goal.vital:
        planner.take_names(old, goal.least)
    return planner.plan


def _worth_reaching(old: Sequence[Result], after: Mapping[Result, int]) -> Sequence[Result]:
    """Leaves out the start, if what that would free doesn't pay for having all after it read again."""
    freed, values = 0.0, []
    for each in reversed(old):
        freed += 0 if each.is_aged else max(0.8 * each.shown_size - 2 * _LEAST_SAVED, 0)
        values.append(_WORTH_OF_ROOM * freed - (after[each] - freed))
    return old[len(old) - 1 - values.index(max(values)) :] if old else old


class _Rank(enum.IntEnum):
    """The order in which results are aged. Within a rank, the oldest goes first."""

    SUPERSEDED_READ = 0
    READ_OF_A_CHANGED_FILE = 1
    OTHER = 2


def _ranks(results: Sequence[Result], without_text: Container[Result]) -> dict[Result, _Rank]:
    ranks: dict[Result, _Rank] = {}
    asked: set[tuple[str, str]] = set()
    changed: set[str] = set()
    for each in reversed(results):
        subject = each.subject
        if subject.read and subject.identity in asked:
            ranks[each] = _Rank.SUPERSEDED_READ
        else:
            is_stale = not changed.isdisjoint(map(_name_of, subject.read))
            ranks[each] = _Rank.READ_OF_A_CHANGED_FILE if is_stale else _Rank.OTHER
        if not (each in without_text or each.is_aside):
            asked.add(subject.identity)
        changed.update(map(_name_of, subject.changed))
    return ranks


class _Planner:
    def __init__(self, results: Sequence[Result], dialogue: Iterable[str]) -> None:
        self.plan = Plan()
        self._results = results
        self._texts: dict[Result, OldResult] = {}
        self._sizes = {each: each.shown_size for each in results}
        self._names = {each: set(names_in(each.shown)) for each in results}
        self._standing = Counter(chain(*self._names.values(), names_in("\n".join(dialogue))))
        """For each name, how many parts of the prompt have it."""
        self._unchanged = self.plan.sources = unchanged.reads_behind(results)
        self._ranks = _ranks(results, self._unchanged)
        self._pointing: dict[Result, list[Result]] = defaultdict(list)
        by_place = {each.place: each for each in results}
        with_its_text: dict[Result | None, Result] = {}  # For an aged read, the answer that shows it.
        for each in results:
            places, read = each.revision.sources if each.revision else (), self._unchanged.get(each)
            sources = [*map(by_place.get, places)] if each.revision else [with_its_text.get(read, read)]
            if read and each.revision and not each.is_aged:
                with_its_text[read] = each
            for source in filter(None, sources):
                self._pointing[source].append(each)
        large = (each for each in reversed(results) if max(each.size, each.shown_size) >= SMALLEST_AGED)
        runs = (each for each in large if each.may_age and not each.is_aged)
        failures = (each for each in runs if not each.subject.is_retrieval and self._old(each).failed)
        self._latest_failure = next(failures, None)

    def outside_working_set(self, old: Sequence[Result], room: int) -> list[Result]:
        """Edits quote the latest reads, so those stay while other results can go."""
        spared, has_edited = set(), any(each.subject.changed for each in self._results)
        recent = set(self._results if has_edited else self._results[-_RECENT_BEFORE_AN_EDIT:])
        for each in reversed(old):
            is_current = each.subject.read and not each.is_aged and self._ranks[each] > _Rank.SUPERSEDED_READ
            # Sparing a short pointer spares the text that it stands for.
            size = each.shown_size if each.shown_size >= SMALLEST_AGED else len(self._restored(each))
            if is_current and each in recent and size <= room:
                spared.add(each)
                room -= size
        return [each for each in old if each not in spared]

    def in_order(self, old: Sequence[Result]) -> list[Result]:
        whole = (each for each in old if not each.is_aged and each is not self._latest_failure)
        return sorted(whole, key=self._ranks.__getitem__)

    def age(self, candidates: Sequence[Result], wanted: int) -> None:
        ageable = set(candidates)
        for result in candidates:
            if self.plan.freed < wanted and result not in self.plan.stubs:
                self._try(result, ageable)

    def take_names(self, old: Sequence[Result], least: int) -> None:
        """From all stubs at once, since a change to the first has all after it read again anyway."""
        stubs = (each for each in old if each in self.plan.stubs or each.is_aged)
        bare = {each: self._old(each).stub(_STAND_IN_ID, ToolNames(), ()) for each in stubs}
        savings = {each: self._sizes[each] - len(to_bytes(text)) for each, text in bare.items()}
        shorter = [each for each in bare if savings[each] > _NAMES_OF_NO_WEIGHT]
        for result in shorter if sum(savings[each] for each in shorter) >= least else ():
            self.plan.stubs[result] = Stub(self._old(result), None)
            self._show(result, bare[result])

    def _try(self, result: Result, ageable: set[Result]) -> None:
        """What points at the result gets its text back, so ageing it may cost more room than it frees."""
        plan, old, own = self.plan, self._old(result), self._names[result]
        pointing = [
            each for each in self._pointing[result] if not (each in plan.stubs or each in plan.restored)
        ]
        restored = {each: self._restored(each) for each in pointing}
        regained = names_in("\n".join(restored.values()))
        names = old.names_to_keep(lambda name: self._standing[name] <= (name in own) and name not in regained)
        texts = restored | {result: old.stub(_STAND_IN_ID, ToolNames(), names)}
        saved = sum(self._sizes[each] - len(to_bytes(text)) for each, text in texts.items())
        if saved >= _LEAST_SAVED or (pointing and ageable.issuperset(pointing)):  # Their turn comes next.
            plan.stubs[result] = Stub(old, names)
            plan.restored.pop(result, None)
            plan.restored |= restored
            for each, text in texts.items():
                self._show(each, text)

    def _restored(self, result: Result) -> str:
        read = self._unchanged.get(result)
        return unchanged.with_text_of(result, read) if read else result.first_form

    def _show(self, result: Result, text: str) -> None:
        size = len(to_bytes(text))
        self.plan.freed += self._sizes[result] - size
        self._standing.subtract(self._names[result])
        self._names[result], self._sizes[result] = set(names_in(text)), size
        self._standing.update(self._names[result])

    def _old(self, result: Result) -> OldResult:
        if result not in self._texts:
            self._texts[result] = OldResult(self._restored(result), result.subject)
        return self._texts[result]


def _name_of(path: str) -> str:
    """One call may give a path in full, and another from the working folder."""
    return posixpath.basename(path)
