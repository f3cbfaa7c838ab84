"""Chooses the best lines that fit."""

import heapq
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

from interceptors.digests import weights
from interceptors.digests.evidence import Evidence, Group
from interceptors.digests.sheet import Sheet
from interceptors.formats import notices

_MAX_CANDIDATES = 400
_MAX_MISFITS = 25
_LONGEST_EXCERPT = 1200
# What the client wrote comes first, but must leave most of a small budget to the output itself.
_STATUS_SHARE = 0.4
_SMALL_GAP_LINES, _SMALL_GAP_CHARACTERS = 3, 160


_Candidate = tuple[float, int, float, float, bool]
"""Its rank, line, worth and discounted worth, and whether it is only another line's context."""


class Selection:
    """Takes lines by their worth for their size. Showing one lowers similar ones, so problems take turns."""

    def __init__(self, evidence: Evidence, sheet: Sheet) -> None:
        self._evidence = evidence
        self._sheet = sheet
        self._document = sheet.document
        self._shown_of: dict[Hashable, int] = defaultdict(int)
        self._queue: list[_Candidate] = []
        self._taken: dict[int, float] = {}

    def fill(self) -> None:
        evidence = self._evidence
        self._keep_status_lines()
        for note in evidence.notes:
            self._sheet.note(note, evidence.notes_share)
        worthy = (item for item in evidence.worth.items() if item[1] >= weights.LEAST_WORTH)
        for index, worth in sorted(worthy, key=lambda item: (-item[1], item[0]))[:_MAX_CANDIDATES]:
            self._push(index, worth, worth, is_context=False)
        misfits = 0
        while self._queue and misfits < _MAX_MISFITS:
            _, index, worth, expected, is_context = heapq.heappop(self._queue)
            if index in self._taken:
                continue
            discounted = self._discounted(index, worth, is_context)
            if discounted < expected:
                self._push(index, worth, discounted, is_context)
            elif not self._take(index, discounted):
                misfits += 1
        for index in list(self._taken)[:12]:
            self._sheet.widen(index, evidence.focus.get(index, 0), _LONGEST_EXCERPT)
        self._close_small_gaps()
        self._use_the_rest()
        self._sheet.suggest(max(self._taken, key=self._taken.__getitem__, default=0), evidence.end)

    def _keep_status_lines(self) -> None:
        floor = self._sheet.room * (1 - _STATUS_SHARE)
        for index in notices.status_lines(self._document.lines):
            if self._sheet.room - len(self._document.lines[index]) >= floor:
                self._sheet.add({index: (0, _LONGEST_EXCERPT)})

    def _use_the_rest(self) -> None:
        evidence, misfits = self._evidence, 0
        for index in evidence.rest():
            if index not in self._sheet.excerpts:
                wanted = dict.fromkeys([*evidence.needs(index), index], (0, evidence.width))
                misfits += not self._sheet.add(wanted)
            if misfits == _MAX_MISFITS:
                return

    def _push(self, index: int, worth: float, discounted: float, is_context: bool) -> None:
        if discounted >= weights.LEAST_WORTH:
            size = min(len(self._document.lines[index]), self._evidence.width) + weights.LINE_OVERHEAD
            rank = -discounted / size**weights.SIZE_POWER
            heapq.heappush(self._queue, (rank, index, worth, discounted, is_context))

    def _groups(self, index: int) -> list[Group]:
        text = self._document.bodies[index].strip()
        return [*self._evidence.groups(index), (text, weights.SAME_TEXT_DECAY)]

    def _discounted(self, index: int, worth: float, is_context: bool) -> float:
        if is_context:  # its worth comes from a line that was discounted already
            shown = self._shown_of[self._document.bodies[index].strip()]
            return worth / (1 + weights.SAME_CONTEXT_DECAY * shown)
        for name, decay in self._groups(index):
            worth /= 1 + decay * self._shown_of[name]
        return worth

    def _take(self, index: int, worth: float) -> bool:
        evidence = self._evidence
        # The first few lines are the likeliest cause, and a long message often ends with it.
        width = evidence.width * (2 if len(self._taken) < 8 else 1)
        excerpts = dict.fromkeys(evidence.needs(index), (0, evidence.width))
        excerpts[index] = (evidence.focus.get(index, 0), width)
        if not self._sheet.add(excerpts, index, evidence.repeats(index)):
            return False
        self._taken[index] = worth
        for name, _ in self._groups(index):
            self._shown_of[name] += 1
        for other, share in evidence.block(index) if worth > weights.LEAST_WORTH_WITH_CONTEXT else ():
            if worth * share >= weights.LEAST_WORTH and other not in self._taken:
                is_like = not set(self._groups(index)).isdisjoint(self._groups(other))
                self._push(other, worth * share, worth * share, is_context=not is_like)
        return True

    def _close_small_gaps(self) -> None:
        """An unbroken passage reads better, and a gap's marker costs nearly as much as a short line."""
        taken, lines = self._taken, self._document.lines
        gaps = [pair for pair in pairwise(sorted(taken)) if 1 < pair[1] - pair[0] <= _SMALL_GAP_LINES + 1]
        for before, after in sorted(gaps, key=lambda pair: -min(taken[pair[0]], taken[pair[1]])):
            allowance = _SMALL_GAP_CHARACTERS * min(taken[before] / 3, taken[after] / 3, 1)
            if sum(len(line) + 6 for line in lines[before + 1 : after]) <= allowance:
                self._sheet.add(dict.fromkeys(range(before + 1, after), (0, self._evidence.width)))
