"""Numbers that stand far from their kind: the slow request, the empty file, the misplaced decimal point."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from interceptors.digests.document import Document
from storage.text import to_bytes

MIN_SAMPLE = 12
_MAX_LABELS = 10
_NUMBER_BYTES = bytes(byte if byte in b"0123456789.\n" else 32 for byte in range(256))
_STRAY_DOT = re.compile(rb"\.(?:(?!\d)|(?<!\d\.))")
_LABEL = re.compile(r"""[A-Za-z_]{2,30}+["']?(?:=|: ?)(?=-?\d)""")


def extremes(values: Sequence[float]) -> list[int]:
    """The positions of up to a few values at either end that a wide gap parts from all the rest."""
    if len(values) < MIN_SAMPLE:
        return []
    ordered = sorted(values)
    few = min(len(values) // MIN_SAMPLE, 5)
    low, high, median = ordered[few], ordered[-few - 1], ordered[len(ordered) // 2]
    spread = high - low
    ceiling = high + max(1.5 * spread, 0.25 * abs(high))
    floor = low - max(1.5 * spread, 0.25 * abs(low))
    if low > 0 and low > median / 5:  # sizes and durations can't fall far, but can fall by a large factor
        floor = max(floor, low / 20)
    if floor <= ordered[0] and ordered[-1] <= ceiling:
        return []
    return [position for position, value in enumerate(values) if value < floor or value > ceiling]


def outlying_lines(document: Document) -> list[int]:
    return list(dict.fromkeys([*_by_label(document), *_by_position(document)]))


def _by_label(document: Document) -> Iterator[int]:
    """Numbers under one name, such as `rt=`, whatever else their lines say."""
    sample = "\n".join([body[:500] for body in document.bodies[:: len(document) // 40 + 1]])
    for label, count in Counter(_LABEL.findall(sample)).most_common(_MAX_LABELS):
        if count > 2:
            pattern = re.compile(rf"{re.escape(label)}(-?\d{{1,30}}(?:\.\d+)?(?:e-?\d\d?)?)")
            if positions := extremes(list(map(float, pattern.findall(document.text)))):
                matches = list(pattern.finditer(document.text))
                yield from (document.text.count("\n", 0, matches[at].start()) for at in positions)


def _by_position(document: Document) -> Iterator[int]:
    """Numbers in one place, among lines that begin alike and hold as many numbers."""
    rows = _STRAY_DOT.sub(b" ", to_bytes(document.text).translate(_NUMBER_BYTES)).split(b"\n")
    groups: dict[tuple[int, bytes], dict[int, list[bytes]]] = {}
    for index, (row, shape) in enumerate(zip(map(bytes.split, rows), document.shapes, strict=True)):
        if 0 < len(row) <= 30:
            groups.setdefault((len(row), shape[:6].replace(b"\0", b"")[:4]), {})[index] = row
    for group in groups.values():
        if len(group) >= 2 * MIN_SAMPLE:
            indices = list(group)
            for column in zip(*group.values(), strict=True):
                try:
                    values = list(map(float, column))
                except ValueError:  # versions and addresses
                    continue
                yield from (indices[position] for position in extremes(values))
