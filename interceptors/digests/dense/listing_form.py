"""Search hits and listings, with a repeated file or folder said once."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from interceptors.digests import signals, wording
from interceptors.digests.dense.room import Room
from interceptors.digests.document import Document
from interceptors.digests.grouping import grouped
from interceptors.digests.source import Digest, Frame, Source
from interceptors.formats import notices
from interceptors.formats.cells import clipped
from interceptors.formats.listings import Listing, is_heading

_INDENT = "  "
_HIT_NUMBER = re.compile(r"[:-](?=\d+[:-])")
_DEFINITION = re.compile(
    r"[:-]?(?:\d+[:-])?\s*(?:(?:export|pub(?:\(\w+\))?|public|private|static|async|default) )*"
    r"(?:def|class|function|func|fn|type|struct|interface|enum|trait|impl|module|#define)\b|.*<- function"
)
_WIDTH = 300
# The model must put a path together again to use it, which is not worth a smaller saving than this.
_LEAST_SAVED_ON_PATHS = 2000
# Among this many lines, a small model can miss the odd one, so a few are repeated at the top.
_LONG_LISTING, _MAX_STANDOUTS, _STANDOUT_WORTH = 300, 6, 3.0
# Lines that are chosen for what they say come before the names of all files, up to this many.
_MAX_LINES_BEFORE_NAMES = 60


@dataclass(frozen=True, slots=True)
class _Group:
    prefix: str
    lines: range


class ListingForm:
    def __init__(self, listing: Listing, source: Source, frame: Frame) -> None:
        self._listing = listing
        self._source = source
        self._frame = frame
        self._room = Room(frame.room, frame.cost)
        self._handler = "search_hits" if listing.are_hits else "listing"
        self._groups = list(_groups(listing))

    def complete(self) -> Digest | None:
        """None if that takes more than the room."""
        lines = self._listing.lines
        body = [line for group in self._groups for line in self._draw(group, group.lines, None)]
        if not self._room.holds(body):
            return None
        what = "file's name" if self._listing.are_hits else "folder or prefix"
        how = f"by saying a repeated {what} once, above its indented lines, and left no line out"
        standouts = self._standouts(self._worth()) if len(lines) > _LONG_LISTING else []
        drawn = [wording.heading(how, self._source, self._frame), *self._count(), *standouts, *body]
        saved = len(self._source.text) - sum(map(len, drawn)) - len(drawn)
        if not self._room.holds(drawn) or (saved < _LEAST_SAVED_ON_PATHS and not self._listing.are_hits):
            return None
        return Digest("\n".join(drawn), self._handler, complete=True)

    def partial(self) -> Digest | None:
        worth = self._worth()
        order = self._order(worth)
        opening = [*self._count(), *self._standouts(worth)]
        group_of = {group.lines[0]: group for group in self._groups}

        def draw(count: int) -> list[str]:
            chosen: dict[int, list[int]] = {}
            for start, index in order[:count]:
                chosen.setdefault(start, []).extend([] if index is None else [index])
            groups = [(group_of[start], sorted(chosen[start])) for start in sorted(chosen)]
            return self._partial(opening, groups)

        count = self._room.most(1, len(order), draw)
        return Digest("\n".join(draw(count)), self._handler) if count else None

    def _partial(self, opening: Sequence[str], chosen: Sequence[tuple[_Group, list[int]]]) -> list[str]:
        total, shown = len(self._listing.lines), {index for _, indices in chosen for index in indices}
        how = f"to {len(shown):,} of its {wording.counted(total, 'line')}"
        drawn, end = [wording.heading(how, self._source, self._frame), *opening], 0
        for group, indices in [*chosen, (_Group("", range(total, total)), [])]:
            if group.lines.start > end:
                drawn.append(f"[{wording.span(end + 1, group.lines.start, 'line')} omitted]")
            drawn += self._draw(group, indices, _WIDTH)
            end = group.lines.stop
        first = next((index for index in range(total) if index not in shown), 0) + 1
        return [*drawn, wording.footing(self._frame, first, min(first + 199, total))]

    def _draw(self, group: _Group, indices: Collection[int], width: int | None) -> list[str]:
        lines = self._listing.lines
        rests = [self._rest(index, group.prefix) for index in indices]
        if width:
            rests = [clipped(rest, width) for rest in rests]
        if not group.prefix:
            return rests
        omitted = len(group.lines) - len(indices)
        # Where some of the lines have the file's full path, that is the one to give.
        path = max((lines[at].partition(group.prefix)[0].lstrip("-") for at in group.lines[:50]), key=len)
        heading = path * self._listing.are_hits + group.prefix
        heading += f" [{omitted:,} of {len(group.lines):,} lines omitted]" * bool(omitted)
        # An empty line keeps a line that has its own indentation from passing for one of the group.
        closing = [""] * any(line.startswith(" ") for line in lines[group.lines.stop : group.lines.stop + 1])
        return [heading, *(_INDENT + rest for rest in rests), *closing]

    def _rest(self, index: int, prefix: str) -> str:
        rest = self._listing.lines[index]
        rest = rest[rest.index(prefix) + len(prefix) :] if prefix in rest else rest
        return rest[1:] if prefix and self._listing.are_hits and _HIT_NUMBER.match(rest) else rest

    def _count(self) -> list[str]:
        if self._listing.hit_count is None:
            return []
        files = len(set(filter(None, self._listing.prefixes)))
        return [f"[{wording.counted(self._listing.hit_count, 'hit')} in {wording.counted(files, 'file')}]"]

    def _worth(self) -> dict[int, float]:
        """By the index of the line, the most notable first."""
        document = Document(self._source)
        worth = signals.notable(document) | signals.minority(document)
        ranked = sorted(worth, key=lambda index: (-worth[index], index))
        return {document.numbers[index] - 1: worth[index] for index in ranked}

    def _standouts(self, worth: dict[int, float]) -> list[str]:
        best = list(worth)[:_MAX_STANDOUTS]
        lines = [self._listing.lines[index] for index in sorted(best) if worth[index] >= _STANDOUT_WORTH]
        shown = [clipped(line, _WIDTH) for line in lines]
        if not shown or sum(map(len, shown)) > self._room.size // 8:
            return []
        return ["[Lines that stand out or match the request:]", *shown, "[In order:]"]

    def _order(self, worth: dict[int, float]) -> list[tuple[int, int | None]]:
        """What to show, best first: a group's first index, with one of its lines or None for its name."""
        listing, lines = self._listing, self._listing.lines
        start_of = {index: group.lines[0] for group in self._groups for index in group.lines}
        others = [at for at, line in enumerate(lines) if listing.prefixes[at] is None and line.strip("- ")]
        notable = [index for index in worth if worth[index] >= 1]
        first = [*notices.status_lines(listing.lines), *others[:_MAX_LINES_BEFORE_NAMES], *notable]
        early = 2 * _MAX_LINES_BEFORE_NAMES
        order: list[tuple[int, int | None]] = [(start_of[at], at) for at in first[:early]]
        rest = list(start_of)
        if sum(len(group.prefix or lines[group.lines[0]]) + 30 for group in self._groups) <= self._room.size:
            order += [(group.lines[0], None if group.prefix else group.lines[0]) for group in self._groups]
            rest = self._in_turns(start_of)
        order += [(start_of[at], at) for at in [*first[early:], *rest]]
        headings = self._headings()
        listed = list(dict.fromkeys(headings.values()))
        if sum(len(listing.lines[at]) + 25 for at in listed) < self._room.size * 3 // 4:
            order[early:early] = [(at, at) for at in listed]
        # A bare name or line number would seem to belong to whichever heading was shown last.
        with_headings = (
            each
            for start, index in order
            for each in ([(headings[start], headings[start])] if start in headings else []) + [(start, index)]
        )
        return list(dict.fromkeys(with_headings))[: self._room.size // 2]

    def _in_turns(self, start_of: dict[int, int]) -> list[int]:
        """Files take turns, and in each file definitions come first."""
        ranked = sorted(start_of, key=lambda index: not self._defines(index))
        files = grouped((start_of[index], index) for index in ranked).values()
        return [index for _, index in sorted(turn for lines in files for turn in enumerate(lines))]

    def _headings(self) -> dict[int, int]:
        """For each entry that has no prefix of its own, the line above that names its file or folder."""
        found, heading = {}, None
        for index, (line, prefix) in enumerate(zip(self._listing.lines, self._listing.prefixes, strict=True)):
            if prefix is None and (is_heading(line) or (self._listing.are_hits and line.strip("- "))):
                heading = index
            elif not prefix and heading is not None:
                found[index] = heading
        return found

    def _defines(self, index: int) -> bool:
        line, prefix = self._listing.lines[index], self._listing.prefixes[index]
        return self._listing.are_hits and bool(_DEFINITION.match(line[len(prefix or "") :][:_WIDTH]))


def _groups(listing: Listing) -> Iterator[_Group]:
    """Runs of lines with one prefix. Where saying it once saves nothing, each line is a group by itself."""
    prefixes = list(listing.prefixes)
    for index, (before, after) in enumerate(zip(prefixes, prefixes[2:], strict=False), 1):
        if before == after and listing.lines[index] == "--":
            prefixes[index] = before
    edges = accumulate((len(list(run)) for _, run in groupby(prefixes)), initial=0)
    for start, stop in pairwise(edges):
        prefix = prefixes[start] or ""
        if len(prefix) * (stop - start - 1) > len(_INDENT) * (stop - start) + 1:
            yield _Group(prefix, range(start, stop))
        else:
            yield from (_Group("", range(index, index + 1)) for index in range(start, stop))
