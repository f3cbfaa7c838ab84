"""A digest being filled. It takes lines while they fit, and marks every gap and every clipped line."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from interceptors.digests import wording
from interceptors.digests.document import Document
from interceptors.digests.source import Frame
from interceptors.formats import html_text
from interceptors.formats.cells import clip_mark

_LEAST_REPEATS = 3
_LEAD_CHARACTERS = 50
_SUGGESTED_LINES = 60


class Sheet:
    def __init__(self, document: Document, frame: Frame) -> None:
        self.document = document
        self._frame = frame
        self._numbers = [0, *document.numbers, document.line_count + 1]
        self._heading = self._describe()
        self._notes: list[str] = []
        self.excerpts: dict[int, str] = {}
        self._order: list[int] = []
        self._repeats: dict[int, Sequence[int]] = {}
        self._counted: set[int] = set()
        self._suggestion = (1, min(_SUGGESTED_LINES, document.line_count))
        self._line_break = frame.cost("\n")
        longest_footing = self._footing(document.line_count, document.line_count)
        self.room = frame.room - frame.cost(f"{self._heading}\n{longest_footing}")
        self.room -= self._gap_cost(-1, len(document))

    def note(self, text: str, share: float) -> None:
        """It is left out if it would take more than `share` of the room that is left."""
        cost = self._cost(f"[{text}]")
        if cost <= self.room * share:
            self._notes.append(f"[{text}]")
            self.room -= cost

    def add(self, wanted: Mapping[int, tuple[int, int]], main: int = 0, repeats: Sequence[int] = ()) -> bool:
        """Show all of these lines, each around a focus and up to a width, or none if they don't fit.

        `repeats` are the lines like `main`. Those that stay hidden are counted under it.
        """
        counts = len(repeats) > _LEAST_REPEATS and repeats[0] not in self._counted
        cost = self._cost(self._more(len(repeats))) if counts else 0
        order, excerpts = list(self._order), {}
        for index, (focus, width) in wanted.items():
            if index not in self.excerpts:
                excerpts[index] = self._excerpt(index, focus, width)
                at = bisect_left(order, index)
                before = order[at - 1] if at else -1
                after = order[at] if at < len(order) else len(self.document)
                cost += self._cost(excerpts[index]) - self._gap_cost(before, after)
                cost += self._gap_cost(before, index) + self._gap_cost(index, after)
                order.insert(at, index)
        if cost > self.room:
            return False
        self.room -= cost
        self._order = order
        self.excerpts |= excerpts
        if counts:
            self._repeats[main] = repeats
            self._counted.add(repeats[0])
        return True

    def widen(self, index: int, focus: int, width: int) -> None:
        """Show more of a clipped line, if there is room."""
        shown = self.excerpts[index]
        excerpt = self._excerpt(index, focus, min(width, len(shown) + self.room * 3 // 4))
        extra = self._cost(excerpt) - self._cost(shown)
        if 0 < extra <= self.room:
            self.excerpts[index] = excerpt
            self.room -= extra

    def suggest(self, best: int, end: int | None) -> None:
        """Have the footing name the hidden lines nearest to the best evidence, and not beyond `end`."""
        shown = {self._number(index) for index in self._order}
        last = self.document.line_count if end is None or end < best else self._number(end)
        below = above = self._number(best)
        while below in shown:
            below += 1
        while above in shown:
            above -= 1
        if below < last - 5:
            self._suggestion = below, min(below + _SUGGESTED_LINES - 1, last)
        elif above > 0:
            self._suggestion = max(above - _SUGGESTED_LINES + 1, 1), above

    def render(self) -> str:
        parts, before = [self._heading, *self._notes], -1
        for index in self._order:
            parts += [*self._gap(before, index), self.excerpts[index]]
            repeats = self._repeats.get(index, ())
            if hidden := len(repeats) - sum(map(self.excerpts.__contains__, repeats)):
                parts.append(self._more(hidden))
            before = index
        return "\n".join([*parts, *self._gap(before, len(self.document)), self._footing(*self._suggestion)])

    def _cost(self, line: str) -> int:
        return self._frame.cost(line) + self._line_break

    def _number(self, index: int) -> int:
        """Also for the places just before the first line and after the last."""
        return self._numbers[index + 1]

    def _gap(self, before: int, after: int) -> list[str]:
        first = self._number(before) + 1
        missing = self._number(after) - first
        if missing == after - before - 1 <= 2 and not any(self.document.lines[before + 1 : after]):
            return [f"{number}|" for number in range(first, first + missing)]  # shorter than saying so
        return [f"[{wording.counted(missing, 'line')} omitted]"]

    def _gap_cost(self, before: int, after: int) -> int:
        return sum(len(mark) + self._line_break for mark in self._gap(before, after))

    def _more(self, count: int) -> str:
        return f"[{'at least ' * self.document.thinned}{count:,} more like this]"

    def _excerpt(self, index: int, focus: int, width: int) -> str:
        line, number = self.document.lines[index], self.document.numbers[index]
        if len(line) <= width + 20:
            return f"{number}|{line}"
        if focus < width * 3 // 4:
            return f"{number}|{line[:width]}{clip_mark(len(line) - width)}"
        start = max(min(focus - width // 5, len(line) - width + _LEAD_CHARACTERS), _LEAD_CHARACTERS)
        end = start + width - _LEAD_CHARACTERS
        lead = line[:_LEAD_CHARACTERS] + clip_mark(start - _LEAD_CHARACTERS)
        return f"{number}|{lead}{line[start:end]}{clip_mark(len(line) - end)}"

    def _describe(self) -> str:
        document, source = self.document, self.document.source
        outcome = "" if source.exit_code is None else f"; the command's exit code was {source.exit_code}"
        size = f"{wording.counted(document.line_count, 'line')}, {len(source.text):,} characters"
        what = "to excerpts from the text of its HTML " * source.is_page_text
        return wording.heading(f"{what}({size}{outcome})", source, self._frame)

    def _footing(self, start: int, end: int) -> str:
        return wording.footing(self._frame, start, end, [html_text.FIELD] * self.document.source.is_page_text)
