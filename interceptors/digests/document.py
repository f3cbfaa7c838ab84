"""An output as the engine and the handlers read it. They name lines by index; `numbers` has the real ones."""

import re
from collections import Counter
from functools import cached_property
from itertools import chain

from interceptors.digests import cleaning, relevance
from interceptors.digests.source import Source
from interceptors.digests.thinning import thin
from storage.text import to_bytes

JUDGED_WIDTH = 2000

# "0 failed" and "3 failed" must not share a shape.
_LONE_ZERO = re.compile(r"0(?<![\w.:/-]0)(?![\w:/-]|\.\d)")
_WORD_BYTES = bytes(
    byte if byte >= 128 or byte == 10 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32
    for byte in range(256)
)
_HASH = re.compile(rb"[0-9a-f]{7,}+")


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.terms = relevance.terms_of(source)
        whole = source.text.removesuffix("\n")
        self.line_count = whole.count("\n") + 1
        self.numbers, self._kept = thin(whole, self.terms)
        self.lines, self.stamps_removed = cleaning.for_display(self._kept)
        self.text = cleaning.for_judging("\n".join([line[:JUDGED_WIDTH] for line in self.lines]))
        self.bodies = self.text.split("\n")
        """What each line says: its start, less any time stamp."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def thinned(self) -> bool:
        return len(self) < self.line_count

    def count(self, number: int) -> str:
        """A count of something in the lines. In a thinned document it can only be a floor."""
        return f"{'at least ' * self.thinned}{number:,}"

    @cached_property
    def original_lines(self) -> list[str]:
        return self._kept.split("\n")

    @cached_property
    def lowered(self) -> list[str]:
        return self.text.lower().split("\n")

    @cached_property
    def shapes(self) -> list[bytes]:
        """Equal for lines that differ only in their numbers and hashes."""
        data = _HASH.sub(b"", to_bytes(_LONE_ZERO.sub("\0", self.text)))
        return data.translate(None, b"0123456789").split(b"\n")

    @cached_property
    def by_shape(self) -> dict[bytes, list[int]]:
        groups: dict[bytes, list[int]] = {}
        for index, shape in enumerate(self.shapes):
            groups.setdefault(shape, []).append(index)
        return groups

    @cached_property
    def words(self) -> dict[bytes, list[bytes]]:
        """Each shape's words, in lower case and in order."""
        spaced = b"\n".join(self.by_shape).translate(_WORD_BYTES).split(b"\n")
        return dict(zip(self.by_shape, map(bytes.split, spaced), strict=True))

    @cached_property
    def frequency(self) -> Counter[bytes]:
        """In how many lines each word stands."""
        sets = {shape: set(words) for shape, words in self.words.items()}
        return Counter(chain.from_iterable(map(sets.__getitem__, self.shapes)))

    def indent(self, index: int) -> int:
        body = self.bodies[index]
        return len(body[: len(body) - len(body.lstrip())].expandtabs(4))

    def parent(self, index: int, within: int = 300) -> int | None:
        """The nearest line above that is indented less."""
        if indent := self.indent(index):
            for above in range(index - 1, max(index - within, -1), -1):
                if self.bodies[above] and self.indent(above) < indent:
                    return above
        return None

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        """The lines that begin with `pattern`."""
        return [index for index, match in enumerate(map(pattern.match, self.bodies)) if match]

    def share_matching(self, pattern: re.Pattern[str]) -> float:
        """The same as a share, estimated from lines all through the document."""
        sample = [body for body in self.bodies[:: len(self) // 60 + 1] if body]
        return sum(1 for body in sample if pattern.match(body)) / max(len(sample), 1)
