"""Columns of values, from CSV or from JSON records: what each holds, and which rows are odd."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from interceptors import exact_json
from interceptors.digests.outliers import MIN_SAMPLE, extremes
from storage.text import to_text

MAX_ROWS = 8000
MAX_COLUMNS = 40

_FEW_VALUES = 5
_PROFILE_CHARACTERS = 900
_NAME_CHARACTERS = 32

Cell = str | float | None
"""None is an empty or absent value."""


def describe(columns: Mapping[str, Sequence[Cell]]) -> str:
    """Each column's range or commonest values, while there is room; after that only names."""
    parts, size = [], 0
    for name, cells in columns.items():
        part = _quoted(name).strip('"')
        if size < _PROFILE_CHARACTERS:
            part += f": {_profile(cells)}"
        parts.append(part)
        size += len(part) + 2
        if size > 1.3 * _PROFILE_CHARACTERS:
            return "; ".join([*parts, "…"])
    return "; ".join(parts)


def odd_rows(columns: Mapping[str, Sequence[Cell]]) -> dict[int, float]:
    """The worth of each row that breaks a column's pattern. The fewer that break it, the more."""
    worth: dict[int, float] = {}
    for cells in columns.values():
        for rows in _exceptions(cells):
            for row in rows[:6]:
                worth[row] = min(worth.get(row, 0) * 0.4 + 8 / len(rows) ** 0.35, 11)
    return worth


def _profile(cells: Sequence[Cell]) -> str:
    counts = Counter(cells)
    empty = f", {counts.pop(None):,} empty" if None in counts else ""
    numbers = [cell for cell in counts if isinstance(cell, float) and math.isfinite(cell)]
    if len(counts) == 1 and not empty:
        return f"always {_quoted(cells[0])}"
    if len(counts) <= _FEW_VALUES and all(len(str(value)) <= _NAME_CHARACTERS for value in counts):
        return (
            ", ".join(f"{_quoted(value)} ×{count:,}" for value, count in counts.most_common()) + empty
        ).lstrip(", ")
    if len(numbers) > len(counts) / 2:
        return f"{_quoted(min(numbers))} to {_quoted(max(numbers))}{empty}"
    return f"{len(counts):,} different{empty}"


def _exceptions(cells: Sequence[Cell]) -> Iterator[list[int]]:
    if len(cells) < MIN_SAMPLE:
        return
    few = max(len(cells) // 100, 1)
    kinds, counts = Counter(map(type, cells)), Counter(cells)
    for kind, count in kinds.items():
        if count <= few:
            yield [row for row, cell in enumerate(cells) if type(cell) is kind]
    if kinds[float] > len(cells) / 2:
        numbers = {
            row: cell for row, cell in enumerate(cells) if isinstance(cell, float) and math.isfinite(cell)
        }
        rows = list(numbers)
        yield [rows[position] for position in extremes(list(numbers.values()))]
    seldom = {value for value, count in counts.items() if count <= few}
    if sum(counts[value] for value in seldom) <= 3 * few:  # a category, with strays
        yield [row for row, cell in enumerate(cells) if cell in seldom]
    elif kinds[str] == len(cells) and 0 < len(cells) - len(counts) <= 3:  # an id, used twice
        yield [row for row, cell in enumerate(cells) if counts[cell] > 1]


def _quoted(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    text = value or ""
    return to_text(exact_json.dump(text[:_NAME_CHARACTERS] + "…" * (len(text) > _NAME_CHARACTERS)))
