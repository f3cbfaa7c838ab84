"""An output as the engine and the handlers read it. `numbers` gives the real line number of each index."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from interceptors.digests import cleaning, relevance
from interceptors.digests.grouping import grouped
from interceptors.digests.source import Source
from interceptors.digests.thinning import thin
from storage.text import LINE_BREAK, in_pieces, to_bytes

JUDGED_WIDTH = 2000

# "0 failed" and "3 failed" must not share a shape.
_LONE_ZERO = re.compile(r"0(?<![\w.:/-]0)(?![\w:/-]|\.\d)")
_HEX_MASK = bytes(byte in b"0123456789abcdef" for byte in range(256))
_SHORTEST_HASH = b"\1" * 7
_NAME = re.compile(rb""""[^"]*+"|\[[^\[\]]*+\]|(?<!\S)[^\s\d_./\\:]*+(?:[\d_./\\]|:\w)\S*+""")
_PADDING = re.compile(rb"(?<=\S) ++")
_TEMPLATE_WIDTH = 200
_LINES_TO_PARENT = 300


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.terms = relevance.terms_of(source)
        whole = source.text.removesuffix("\n")
        self.line_count = whole.count("\n") + 1
        self.numbers, self._kept = thin(whole, self.terms)
        self.lines, self.stamps_removed = cleaning.for_display(self._kept)
        self.width = max(map(len, self.lines))
        starts = [line[:JUDGED_WIDTH] for line in self.lines] if self.width > JUDGED_WIDTH else self.lines
        self.text, self.bodies = cleaning.for_judging("\n".join(starts))
        """What each line says: its start, less any time stamp."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def thinned(self) -> bool:
        return len(self) < self.line_count

    @cached_property
    def original_lines(self) -> list[str]:
        return self._kept.split("\n")

    @cached_property
    def lowered(self) -> list[str]:
        return self.text.lower().split("\n")

    @cached_property
    def shapes(self) -> list[bytes]:
        """Equal for lines that differ only in their numbers and hashes."""
        marked = "".join([_LONE_ZERO.sub("\0", piece) for piece in in_pieces(self.text, LINE_BREAK)])
        data = b"".join(_between_hashes(to_bytes(marked)))
        return data.translate(None, b"0123456789").split(b"\n")

    @cached_property
    def by_shape(self) -> dict[bytes, list[int]]:
        return grouped(zip(self.shapes, range(len(self)), strict=True))

    @cached_property
    def by_template(self) -> dict[bytes, list[int]]:
        """Lines that differ only in their numbers, paths, quotations and names from a program."""
        groups: dict[bytes, list[int]] = defaultdict(list)
        for lines in self.by_shape.values():
            template = _NAME.sub(b"_", to_bytes(self.bodies[lines[0]][:_TEMPLATE_WIDTH]))
            groups[_PADDING.sub(b" ", template)] += lines
        return {template: sorted(lines) for template, lines in groups.items() if template}

    def indent(self, index: int) -> int:
        body = self.bodies[index]
        depth = len(body) - len(body.lstrip())
        return len(body[:depth].expandtabs(4)) if "\t" in body else depth

    def parent(self, index: int) -> int | None:
        """The nearest line above that is indented less."""
        if indent := self.indent(index):
            for above in range(index - 1, max(index - _LINES_TO_PARENT, -1), -1):
                if self.bodies[above] and self.indent(above) < indent:
                    return above
        return None

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        """The lines that begin with `pattern`."""
        return [index for index, match in enumerate(map(pattern.match, self.bodies)) if match]


def _between_hashes(data: bytes) -> Iterator[bytes]:
    """Searching a mask for a constant is several times quicker than matching a class at every byte."""
    mask, position = data.translate(_HEX_MASK) + b"\0", 0
    while (start := mask.find(_SHORTEST_HASH, position)) >= 0:
        yield data[position:start]
        position = mask.find(0, start)
    yield data[position:]
