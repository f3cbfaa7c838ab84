"""Numbers that stand far from their kind: the slow request, the empty file, the misplaced decimal point."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from interceptors.digests.document import Document
from storage.text import LINE_BREAK, in_pieces, to_bytes

MIN_SAMPLE = 12
_LEAST_ROWS = 2 * MIN_SAMPLE
_MAX_COLUMNS = 30
_MAX_LABELS = 10
_NUMBER_BYTES = bytes(byte if byte in b"0123456789.\n" else 32 for byte in range(256))
_STRAY_DOT = re.compile(rb"\.(?:(?!\d)|(?<!\d\.))")
_FLOATS = msgspec.json.Decoder(list[float])
_LABEL = re.compile(r"""[A-Za-z_]{2,30}+["']?(?:=|: ?)(?=-?\d)""")


def extremes(values: Sequence[float]) -> list[int]:
    """The positions of up to a few values at either end that a wide gap separates from the rest."""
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
            pieces = in_pieces(document.text, LINE_BREAK)
            if positions := extremes([float(value) for piece in pieces for value in pattern.findall(piece)]):
                starts = [match.start() for match in pattern.finditer(document.text)]
                yield from (document.text.count("\n", 0, starts[at]) for at in positions)


def _by_position(document: Document) -> Iterator[int]:
    """Numbers in one place, among lines that begin alike and hold as many numbers."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for shape, lines in document.by_shape.items():
        groups[shape[:6].replace(b"\0", b"")[:4]] += lines
    for lines in groups.values():
        if len(lines) >= _LEAST_ROWS:
            text = "\n".join([document.bodies[index] for index in lines])
            for indices, columns in _tables(lines, b"".join(map(_numbers_in, in_pieces(text, LINE_BREAK)))):
                if len(columns) <= _MAX_COLUMNS:
                    yield from (indices[at] for column in columns for at in extremes(_floats(column)))


def _numbers_in(text: str) -> bytes:
    return _STRAY_DOT.sub(b" ", to_bytes(text).translate(_NUMBER_BYTES))


def _tables(lines: list[int], numbers: bytes) -> Iterator[tuple[list[int], Sequence[Sequence[bytes]]]]:
    """Lines that hold as many numbers, and those numbers in columns. `numbers` has a row for each line."""
    cells = numbers.replace(b"\n", b" ; ").split()
    width = cells.index(b";")
    if len(cells) + 1 == len(lines) * (width + 1) and set(cells[width :: width + 1]) == {b";"}:
        yield lines, [cells[at :: width + 1] for at in range(width)]  # usually all do, and slices are quick
        return
    by_width: dict[int, dict[int, list[bytes]]] = defaultdict(dict)
    for index, row in zip(lines, map(bytes.split, numbers.split(b"\n")), strict=True):
        by_width[len(row)][index] = row
    for rows in by_width.values():
        if len(rows) >= _LEAST_ROWS:
            yield list(rows), list(zip(*rows.values(), strict=True))


def _floats(column: Sequence[bytes]) -> list[float]:
    """Empty for versions and addresses. A JSON parser is several times quicker, but refuses leading zeros."""
    with suppress(ValueError):
        return _FLOATS.decode(b"[%b]" % b",".join(column))
    with suppress(ValueError):
        return list(map(float, column))
    return []
