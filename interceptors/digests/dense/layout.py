"""Lays a table's records out so that nothing is said twice."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from interceptors.digests.grouping import grouped
from interceptors.formats.cells import clipped, unquoted_numbers
from interceptors.formats.tables import Row

# A value that so many rows have is said once, and the other rows name theirs. That also makes them stand out.
_USUAL_SHARE, _LEAST_ROWS_FOR_USUAL = 0.9, 20
# A column that fewer rows have would be mostly empty cells, in which a reader loses count.
_SPARSE_SHARE = 0.25
# So would this many columns that a quarter of the rows lack. Even more are too many to name in each row.
_MIXED_RECORDS = range(8, 40)
# Nested records with this many columns of few values each are unreadable as tuples.
_LEAST_COLUMNS_IN_SETS, _MOST_COLUMNS_IN_SETS, _MOST_VALUES_IN_SETS = 12, 200, 3

_Values = dict[int, str]
"""By the index of the record."""
Widths = Mapping["Column", int]
"""The columns to show, each with the most characters of a value."""


class Placing(enum.Enum):
    IN_ORDER = enum.auto()
    """It has a place in the header and in every row."""
    BY_NAME = enum.auto()
    """The rows that have a value, or an unusual one, end with `name=value`."""
    ONCE = enum.auto()
    """Every row has the same value."""
    AS_TWIN = enum.auto()
    """Every row has the same value as in an earlier column."""


@dataclass(eq=False, slots=True)
class Column:
    label: str
    name: str
    """With the path of the list that it is nested in."""
    values: _Values
    placing: Placing = Placing.IN_ORDER
    usual: str | None = None
    twin: "Column | None" = None
    members: Sequence["Column"] = ()
    """Where its values are letters for sets of values, the columns that those are of."""
    sets: Sequence[str] = ()

    def cost(self) -> int:
        """About how many characters it takes to show for all records."""
        if self.placing is Placing.IN_ORDER:
            return sum(map(len, [*self.values.values(), *self.sets])) + len(self.values)
        if self.twin:
            return len(self.twin.name)
        named = (value for value in self.values.values() if value != self.usual)
        return len(self.usual or "") + sum(len(self.label) + len(value) + 2 for value in named)


class Layout:
    """The records nested in a column have a layout of their own, and stand in its cell as tuples."""

    def __init__(self, rows: Sequence[Row], prefix: str = "", *, last_is_partial: bool = False) -> None:
        texts: dict[str, _Values] = defaultdict(dict)
        lists: dict[str, dict[int, list[Row]]] = defaultdict(dict)
        for index, row in enumerate(rows):
            for label, value in row.items():
                if isinstance(value, str):
                    texts[label][index] = value
                else:
                    lists[label][index] = value
        self._count = len(rows)
        self._partial = len(rows) - 1 if last_is_partial else None
        self._nested: dict[str, tuple[Layout, dict[int, range]]] = {}
        for label, by_row in lists.items():
            if plain := self._nest(label, prefix, by_row, texts.pop(label, {})):
                texts[label] = plain
        self._own = [Column(name, prefix + name, unquoted_numbers(values)) for name, values in texts.items()]
        self._place()
        if prefix:
            self._gather_sets(prefix)
        named = (column for column in self._own if column.placing is Placing.BY_NAME)
        self._named = grouped(
            (index, each) for each in named for index, value in each.values.items() if value != each.usual
        )

    @property
    def columns(self) -> list[Column]:
        return [*self._own, *(column for inner, _ in self._nested.values() for column in inner.columns)]

    def drawing(self, widths: Widths) -> "Drawing":
        nested = {label: (inner.drawing(widths), spans) for label, (inner, spans) in self._nested.items()}
        nested = {label: pair for label, pair in nested.items() if pair[0].shows_anything}
        shown = [column for column in self._own if column in widths]
        in_order = [column for column in shown if column.placing is Placing.IN_ORDER]
        return Drawing(in_order, nested, self._named, widths, shows_anything=bool(shown or nested))

    def _nest(self, label: str, prefix: str, by_row: dict[int, list[Row]], others: _Values) -> _Values:
        """Gives a column's lists a layout. Returns its plain values, such as `others`, which are no lists.

        A list that few rows have, or that all have alike, is only a value.
        """
        first = next(iter(by_row.values()))
        if len(by_row) < _SPARSE_SHARE * self._count or all(rows == first for rows in by_row.values()):
            return dict(sorted((others | {at: _inline(rows) for at, rows in by_row.items()}).items()))
        records: list[Row] = []
        spans = {index: range(0) for index, other in others.items() if other == "[]"}
        for index, rows in by_row.items():
            spans[index] = range(len(records), len(records) + len(rows))
            records += rows
        if not any(records):
            return others | {at: _inline(rows) for at, rows in by_row.items()}
        partial = self._partial in by_row and len(records) > 1
        self._nested[label] = Layout(records, f"{prefix}{label}[].", last_is_partial=partial), spans
        return {index: other for index, other in others.items() if index not in spans}

    def _place(self) -> None:
        earlier: dict[tuple[tuple[int, ...], tuple[str, ...]], Column] = {}
        for column in self._own:
            values = column.values
            missing = self._count - len(values) - (self._partial is not None and self._partial not in values)
            commonest, count = Counter(values.values()).most_common(1)[0]
            if not missing and count == len(values):
                column.placing, column.usual = Placing.ONCE, commonest
            elif not missing and count >= max(_USUAL_SHARE * len(values), _LEAST_ROWS_FOR_USUAL):
                column.placing, column.usual = Placing.BY_NAME, commonest
            elif (twin := earlier.setdefault((tuple(values), tuple(values.values())), column)) is not column:
                if column.cost() > 2 * len(twin.name):
                    column.placing, column.twin = Placing.AS_TWIN, twin
            elif len(values) < _SPARSE_SHARE * self._count:
                column.placing = Placing.BY_NAME
        in_order = [each for each in self._own if each.placing is Placing.IN_ORDER]
        patchy = [each for each in in_order if 4 * len(each.values) < 3 * self._count]
        for column in patchy if len(patchy) in _MIXED_RECORDS else ():
            column.placing = Placing.BY_NAME
        # A row must not be an empty line.
        if self._own and not self._nested and all(each.placing is not Placing.IN_ORDER for each in self._own):
            self._own[0].placing, self._own[0].usual = Placing.IN_ORDER, None

    def _gather_sets(self, prefix: str) -> None:
        """A spreadsheet's cells have dozens of formats, in a few combinations. A letter stands for each."""
        members = [
            column
            for column in self._own
            if column.placing in (Placing.IN_ORDER, Placing.BY_NAME)
            and len(different := set(column.values.values())) <= _MOST_VALUES_IN_SETS
            and len(different) < len(column.values)
        ]
        if not _LEAST_COLUMNS_IN_SETS <= len(members) <= _MOST_COLUMNS_IN_SETS:
            return
        rows = [tuple(column.values.get(index, "") for column in members) for index in range(self._count)]
        letters = dict(zip(dict.fromkeys(rows), ascii_uppercase, strict=False))
        if 2 * len(letters) > self._count or any(row not in letters for row in rows):
            return
        sets = [
            f"[Each of {prefix.removesuffix('.')} has a letter as its (set), which stands for these values:]",
            "|".join(["(set)", *(column.label for column in members)]),
            *("|".join([letter, *row]) for row, letter in letters.items()),
            "[End of the sets.]",
        ]
        names = ", ".join(column.name for column in members)
        values = {index: letters[row] for index, row in enumerate(rows)}
        gathered = Column("(set)", names, values, members=members, sets=sets)
        self._own = [*(column for column in self._own if column not in members), gathered]


@dataclass(frozen=True, slots=True)
class Drawing:
    """A layout with some of its columns."""

    in_order: Sequence[Column]
    nested: Mapping[str, tuple["Drawing", Mapping[int, range]]]
    named: Mapping[int, Sequence[Column]]
    widths: Widths
    shows_anything: bool

    def header(self) -> list[str]:
        lists = [f"{label}[({', '.join(inner.header())})]" for label, (inner, _) in self.nested.items()]
        return [*(column.label for column in self.in_order), *lists]

    def cells(self, index: int) -> list[str]:
        named = (column for column in self.named.get(index, ()) if column in self.widths)
        return [
            *(self._value(column, index) for column in self.in_order),
            *(inner._tuples(spans[index]) if index in spans else "" for inner, spans in self.nested.values()),
            *(f"{column.label}={self._value(column, index)}" for column in named),
        ]

    def _value(self, column: Column, index: int) -> str:
        return clipped(column.values.get(index, ""), self.widths[column])

    def _tuples(self, indices: range) -> str:
        return "[" + ", ".join([f"({', '.join(self.cells(index))})" for index in indices]) + "]"


def legend(widths: Widths) -> Iterator[str]:
    """The lines that say what the rows leave unsaid."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for column, width in widths.items():
        if column.twin:
            kinds["Equal in every row"].append(f"{column.name} = {column.twin.name}")
        elif column.usual is not None:
            always = column.placing is Placing.ONCE
            title = "The same in every row" if always else "Unless a row ends with another value"
            kinds[title].append(f"{column.name}={clipped(column.usual, width)}")
    yield from (f"[{title}: {' | '.join(parts)}]" for title, parts in kinds.items())
    yield from (line for column in widths for line in column.sets)


def _inline(value: str | Sequence[Row]) -> str:
    if isinstance(value, str):
        return value
    records = (", ".join(f"{name}: {_inline(inner)}" for name, inner in row.items()) for row in value)
    return "[" + ", ".join(f"{{{record}}}" for record in records) + "]"
