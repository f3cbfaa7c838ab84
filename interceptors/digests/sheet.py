"""A digest being filled: it takes lines while they fit, and marks every gap."""

import re
from collections.abc import Iterable

from interceptors.digests.source import Frame, Source

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_HERMES_CUT = re.compile(r"\[OUTPUT TRUNCATED - ([\d,]{1,20} (?:chars|bytes)) omitted")
_LINE_CHARACTERS = 300


class Sheet:
    def __init__(self, source: Source, frame: Frame) -> None:
        self.lines = source.text.removesuffix("\n").split("\n")
        self.focus = 0
        self._source = source
        self._frame = frame
        self._shown: dict[int, str] = {}
        self._gap = frame.cost(_gap(len(self.lines), len(self.lines) + 1) + "\n")
        self.room = frame.room - frame.cost(self._heading() + self._footing(len(self.lines))) - self._gap - 8

    def add(self, indices: Iterable[int]) -> bool:
        """Show all of these lines, or none of them if they don't fit."""
        added = {i: self._excerpt(i) for i in indices if 0 <= i < len(self.lines) and i not in self._shown}
        shown = self._shown | added
        gaps = sum(i - 1 not in shown for i in shown) - sum(i - 1 not in self._shown for i in self._shown)
        cost = sum(self._frame.cost(excerpt + "\n") for excerpt in added.values()) + gaps * self._gap
        if cost > self.room:
            return False
        self._shown, self.room = shown, self.room - cost
        return True

    def render(self) -> str:
        parts, expected = [self._heading()], 0
        for index in [*sorted(self._shown), len(self.lines)]:
            if index > expected:
                parts.append(_gap(expected + 1, index))
            parts.append(self._shown.get(index) or self._footing(self.focus))
            expected = index + 1
        return "\n".join(parts)

    def _excerpt(self, index: int) -> str:
        line = _COLOUR.sub("", self.lines[index]).rstrip("\r").rpartition("\r")[2]
        clipped = f"…[+{len(line) - _LINE_CHARACTERS} chars]" if len(line) > _LINE_CHARACTERS else ""
        return f"{index + 1}|{line[:_LINE_CHARACTERS]}{clipped}"

    def _heading(self) -> str:
        source = self._source
        outcome = "" if source.exit_code is None else f", exit code {source.exit_code}"
        heading = (
            f"[toolweir] The proxy shortened this output ({len(self.lines):,} lines, {len(source.text):,} "
            f"characters{outcome}). The original is intact as {self._frame.artifact_id}."
        )
        if cut := _HERMES_CUT.search(source.text):
            heading += f" Hermes had already cut {cut[1]} from it; those can't be read back."
        return heading

    def _footing(self, focus: int) -> str:
        tools, artifact = self._frame.retrieval, f'id="{self._frame.artifact_id}"'
        start, end = max(focus - 20, 1), min(focus + 40, len(self.lines))
        return (
            f"[toolweir] To see more, call {tools.read}({artifact}, start_line={start}, end_line={end}) "
            f'or {tools.search}({artifact}, pattern="...").'
        )


def _gap(first: int, last: int) -> str:
    return f"[lines {first}-{last} omitted]" if last > first else f"[line {first} omitted]"
