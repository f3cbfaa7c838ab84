"""Data as the readers give it: tables of records, and the lines around them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias, TypeVar

Other = TypeVar("Other")

Row: TypeAlias = dict[str, "str | list[Row]"]
"""A record's values by their paths, each written out already. A list holds the records nested in it."""


@dataclass(slots=True)
class Table:
    rows: list[Row]
    name: str = ""
    """Its path, where it is part of a larger value."""
    first: int = 1
    """The number of its first row. Numbers run on through all the tables of one output."""
    separator: str = "|"
    cut_off: bool = False
    """The output ended inside the table, so there may have been more rows."""
    last_is_partial: bool = False
    depths: list[int] = field(default_factory=list)
    """For a tree, how deep each row lies."""
    branches: str = ""
    """For a tree, the field that held each record's children."""
    strays: dict[int, list[str]] = field(default_factory=dict)
    """Lines among the rows that are no record, by the index of the row that follows them."""
    is_event_log: bool = False
    is_guessed: bool = False
    """It has no header, so it may only be a log with separators in its lines."""

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


@dataclass(slots=True)
class Lines:
    lines: list[str]


Block = Table | Lines


def joined(blocks: Iterable[Lines | Other]) -> Iterator[Lines | Other]:
    """With each run of `Lines` made into one, and the empty ones left out."""
    for are_lines, run in groupby(blocks, lambda block: isinstance(block, Lines)):
        if not are_lines:
            yield from run
        elif lines := [line for block in run if isinstance(block, Lines) for line in block.lines]:
            yield Lines(lines)


def values_of(row: Row, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each value with its column's full name, such as `items[].price`."""
    for name, value in row.items():
        if isinstance(value, str):
            yield prefix + name, value
        else:
            for inner in value:
                yield from values_of(inner, f"{prefix}{name}[].")
