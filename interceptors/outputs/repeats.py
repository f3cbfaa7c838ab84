"""Replaces each long passage of a text with a pointer, if an earlier text already shows it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from interceptors.formats import notices

# A pointer must save this many characters, or the model's search for the passage is not worth it.
LEAST_SAVED = 70
_LEAST_LINES = 3
# A line that occurs more often than this, such as a closing brace, says nothing about where a passage is.
_PLACES_TRIED = 12
# Comparing passages takes time, so past this many lines into one only a line that occurs once will do.
_COMPARED_STARTS = 20
# Readers and search tools put a line's number before it, and search tools the file's name too.
_GUTTER = re.compile(r"(?:([^\s:]{0,300}?\.\w{1,10})[:-])? {0,8}(\d{1,8})[→|\t:-]")
_NUMBERED_SHARE = 0.7
_POINTER = re.compile(r"^(\[toolweir: .*)\]$", re.MULTILINE)


class NumberedLines:
    """A text's lines. An edit shifts their numbers, so those are kept apart from what the lines say."""

    def __init__(self, text: str) -> None:
        self.written = text.split("\n")
        self.count = len(self.written) - (not self.written[-1])
        """No line follows a final newline."""
        gutters = [*map(_GUTTER.match, self.written)]
        self.is_numbered = sum(map(bool, gutters)) > _NUMBERED_SHARE * len(gutters)
        self._gutters = gutters if self.is_numbered else [None] * len(gutters)
        self.said = [
            line[gutter.end() :] if gutter else line
            for line, gutter in zip(self.written, self._gutters, strict=True)
        ]

    def number(self, index: int) -> int | None:
        return int(gutter[2]) if (gutter := self._gutters[index]) else None

    def follows_on(self, index: int) -> bool:
        """Whether the line's gutter can be told from that of the line before."""
        before, this = self._gutters[index - 1], self._gutters[index]
        if before and this:
            return this[1] == before[1] and int(this[2]) == int(before[2]) + 1
        return before is this

    def places_like(self, index: int, *, by_number: bool) -> Sequence[int]:
        return self._places[self.number(index) if by_number else None, self.said[index]]

    @cached_property
    def _places(self) -> dict[tuple[int | None, str], list[int]]:
        places = defaultdict(list)
        for index, line in enumerate(self.said):
            for number in {None, self.number(index)}:
                places[number, line].append(index)
        return places


@dataclass(frozen=True, slots=True)
class Earlier:
    name: str
    """How a pointer calls it, such as "the last run of `make`"."""
    lines: NumberedLines


@dataclass(frozen=True, slots=True)
class _Passage:
    source: int
    source_start: int
    length: int
    is_in_sequence: bool
    """Its numbers, if it has any, count up by one in both texts."""


def fold(new: NumberedLines, earlier: Sequence[Earlier], *, names_lines: bool) -> tuple[str, set[int]]:
    """The text with its pointers, and the indices of the texts that they name. Earlier ones are preferred.

    A passage's first line stays, since a model finds a place by its words more surely than by a count.
    """
    places: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for source, text in enumerate(earlier):
        for index, line in enumerate(text.lines.said):
            places[line].append((source, index))
    stops = [*notices.certain_status_lines(new.written), new.count, len(new.written)]
    shown, named, start = [], list[int](), 0
    while start < len(new.written):
        shown.append(new.written[start])
        within = range(start, next(stop for stop in stops if stop > start))
        is_anchor = start not in stops and (new.number(start) is not None or len(new.said[start].strip()) > 3)
        found = places[new.said[start]][:_PLACES_TRIED] if is_anchor and new.said[start].strip() else ()
        passages = (_passage(new, within, earlier, *place) for place in found)
        best = max(passages, key=lambda passage: passage.length, default=None)
        if best and best.length >= _LEAST_LINES:
            lead = _unclear_lines(best, earlier[best.source].lines, has_numbers=new.number(start) is not None)
            shown += new.written[start + 1 : start + 1 + lead]
            start += lead
            best = replace(best, source_start=best.source_start + lead, length=best.length - lead)
        if best and best.length >= _LEAST_LINES:
            old = earlier[best.source]
            name = "that output" if named[-1:] == [best.source] else old.name
            pointer = _pointer(new, start, best, Earlier(name, old.lines), names_lines)
            hidden = new.written[start + 1 : start + best.length]
            pays = sum(map(len, hidden)) + len(hidden) - len(pointer) >= LEAST_SAVED
            shown += [pointer] if pays else hidden
            named += [best.source] * pays
            start += len(hidden)
        start += 1
    return "\n".join(shown), set(named)


def with_artifact(folded: str, artifact_id: str) -> str:
    """The first pointer says where the whole text is stored, unless a digest's heading does."""
    if artifact_id in folded:
        return folded
    return _POINTER.sub(lambda pointer: f"{pointer[1]}; all in {artifact_id}]", folded, count=1)


def _passage(new: NumberedLines, within: range, earlier: Sequence[Earlier], source: int, at: int) -> _Passage:
    old, start = earlier[source].lines, within.start
    is_identical, is_in_sequence, length = new.written[start] == old.written[at], True, 1
    for here, there in zip(within[1:], range(at + 1, old.count), strict=False):
        identical = is_identical and new.written[here] == old.written[there]
        in_sequence = is_in_sequence and new.follows_on(here) and old.follows_on(there)
        if new.said[here] != old.said[there] or not (identical or in_sequence):
            break
        is_identical, is_in_sequence, length = identical, in_sequence, length + 1
    return _Passage(source, at, length, is_in_sequence)


def _unclear_lines(passage: _Passage, old: NumberedLines, *, has_numbers: bool) -> int:
    """How many come before the first line by which the rest can be found, without doubt, in the old text."""
    by_number, end = has_numbers and passage.is_in_sequence, passage.source_start + passage.length
    for lead, at in enumerate(range(passage.source_start, end - _LEAST_LINES + 1)):
        places = old.places_like(at, by_number=by_number)
        is_few = len(places) <= (_PLACES_TRIED if lead < _COMPARED_STARTS else 1)
        others = (old.said[each : each + end - at] for each in places if each != at)
        if is_few and old.said[at].strip() and all(each == old.said[at:end] for each in others):
            return lead
    return passage.length - 1


def _pointer(new: NumberedLines, start: int, passage: _Passage, source: Earlier, names_lines: bool) -> str:
    count = passage.length - 1
    here, there = new.number(start + 1), source.lines.number(passage.source_start + 1)
    if not passage.is_in_sequence or here is None:
        which = f" ({start + 2}-{start + 1 + count} of this output)" * names_lines
        return f"[toolweir: then the same {count} lines{which} as in {source.name}]"
    moved = "" if there is None or there == here else f"{there}-{there + count - 1} "
    return f"[toolweir: lines {here}-{here + count - 1} are the same as {moved}in {source.name}]"
