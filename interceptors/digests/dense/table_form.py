"""One table in a given room. It gives up its least useful columns first, and then rows."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

from interceptors.digests import relevance
from interceptors.digests.dense import usefulness
from interceptors.digests.dense.layout import Column, Layout, Placing, Widths, legend
from interceptors.digests.dense.room import Room, how_many_fit
from interceptors.digests.source import Source
from interceptors.digests.wording import counted, span
from interceptors.formats.cells import clipped
from interceptors.formats.tables import Table

_WHOLE = sys.maxsize
# A reader can't count along more cells than this, so a few wide records get a line for each column.
_MOST_CELLS = 40
# With fewer columns than this, the rows are a heap of bare names.
_LEAST_COLUMNS = 3
# Once rows must go too, each is kept to about this many characters, so that many of them fit.
_ROW_WIDTH, _LONGEST_VALUE = 200, 400
# The start of a long text is worth showing if this much of each fits.
_SHORTEST_START = 24
# The shares of the room that the account of what is missing may take.
_NAMES_SHARE, _SUMMARY_SHARE, _STANDOUTS_SHARE = 1 / 3, 1 / 12, 1 / 10
_MAX_STANDOUTS, _MAX_STRAYS = 8, 20
# A row with this relevance holds a name or number that the request gives, and few other rows have.
_NAMED_BY_REQUEST = 0.3
_SUGGESTED_FIELDS = 4
_LONG_PATH = 20


@dataclass(frozen=True, slots=True)
class Gap:
    """Rows and columns that were left out, as the arguments of the call that reads them."""

    first: int
    last: int
    fields: Sequence[str]


class TableForm:
    def __init__(self, table: Table, source: Source) -> None:
        self.table = table
        self._source = source
        self._layout = Layout(table.rows, last_is_partial=table.last_is_partial)
        self._columns = self._layout.columns
        self._all_rows = range(len(table.rows))
        self._costs = {column: column.cost() for column in self._columns}
        self._summary = cache(usefulness.summary)
        self.least_size = sum(self._costs.values())
        """The whole form is no smaller, which is known without drawing it."""

    @cached_property
    def whole(self) -> list[str]:
        return [self._title(), *self._draw(dict.fromkeys(self._columns, _WHOLE), self._all_rows)]

    def fitted(self, room: Room) -> tuple[list[str], Gap]:
        widths, rows = self._every_row(room) or self._some_rows(room)
        shown = set(rows)
        missing = [index for index in self._all_rows if index not in shown] or self._all_rows
        gap = Gap(self.table.first + missing[0], self.table.first + missing[-1], self._fields(widths))
        if not rows:
            return [f"[{span(gap.first, gap.last, 'row')} omitted: {clipped(self.table.name, 60)}]"], gap
        return self._partial(widths, rows, room), gap

    def _every_row(self, room: Room) -> tuple[Widths, Sequence[int]] | None:
        ranking, essential = self._ranking

        def draw(count: int) -> list[str]:
            return self._partial(dict.fromkeys(ranking[:count], _WHOLE), self._all_rows, room)

        affordable = self._within(room.size)
        if affordable < essential or (count := room.most(essential, affordable, draw)) is None:
            return None
        widths = dict.fromkeys(ranking[:count], _WHOLE)
        texts = (each for each in ranking[count:] if each.placing is Placing.IN_ORDER and _is_prose(each))
        if text := next(texts, None):
            start = room.most(
                _SHORTEST_START,
                room.size // len(text.values),
                lambda width: self._partial(widths | {text: width}, self._all_rows, room),
            )
            widths |= {text: start} if start else {}
        return widths, self._all_rows

    def _some_rows(self, room: Room) -> tuple[Widths, Sequence[int]]:
        ranking, essential = self._ranking
        wide = max(self._within(max(_ROW_WIDTH * len(self._all_rows), room.size // 2)), essential)
        order = self._row_order[: room.size // 2]
        for kept in (wide, essential, 1):
            widths = dict.fromkeys(ranking[:kept], min(_LONGEST_VALUE, room.size // 10))

            def draw(count: int, widths: Widths = widths) -> list[str]:
                return self._partial(widths, sorted(order[:count]), room)

            if count := room.most(1, len(order), draw):
                return widths, sorted(order[:count])
        return {}, []

    def _within(self, size: int) -> int:
        """How many columns of the ranking take no more than `size` together."""
        return how_many_fit((self._costs[column] for column in self._ranking[0]), size)

    @cached_property
    def _ranking(self) -> tuple[list[Column], int]:
        """The columns, best first, and how many of them are essential."""
        source = self._source
        uses = usefulness.uses(self._columns, f"{source.request[-8000:]} {str(source.arguments)[:4000]}")
        ranked = sorted(self._columns, key=lambda column: self._costs[column] / uses[column])
        longest = usefulness.LONGEST_ESSENTIAL * len(self._all_rows)
        short = [each for each in ranked if each.placing is Placing.IN_ORDER and self._costs[each] <= longest]
        by_use = sorted(short, key=lambda column: -uses[column])
        count = max(sum(uses[column] >= usefulness.ESSENTIAL_USE for column in short), _LEAST_COLUMNS)
        essential = by_use[: min(count, _MOST_CELLS // 4)] or ranked[:1]
        # A twin is shown only as "equal to that column", so that column, or its set, must come first.
        sets = {member: column for column in self._columns for member in column.members}
        needed = (each for column in [*essential, *ranked] for each in (column.twin, column) if each)
        order = (sets.get(each, each) for each in needed)
        return list(dict.fromkeys(order)), len(essential)

    @cached_property
    def _asked(self) -> list[tuple[int, float]]:
        scores = usefulness.asked_rows(self.table, relevance.terms_of(self._source, relevance.MANY_TERMS))
        return sorted(scores.items(), key=lambda item: (-item[1], item[0]))

    @cached_property
    def _odd(self) -> list[int]:
        return usefulness.odd_rows(self.table)

    @cached_property
    def _row_order(self) -> list[int]:
        """The rest come from the top, so that one call reads on from where they end."""
        named = [index for index, score in self._asked if score >= _NAMED_BY_REQUEST]
        asked = [index for index, _ in self._asked]
        first = [*named[:_MAX_STANDOUTS], *self._odd[:_MAX_STANDOUTS], 0, self._all_rows[-1]]
        strays = self.table.strays
        gravest = sorted(strays, key=lambda index: not any(map(usefulness.ALARM.match, strays[index])))
        first += [index for index in gravest if index in self._all_rows][:_MAX_STRAYS]
        return list(dict.fromkeys([*first, *named, *self._odd, *asked, *self._all_rows]))

    def _title(self) -> str:
        table = self.table
        parts = [f"{clipped(table.name, 200)}: " * bool(table.name), counted(len(table.rows), "row")]
        if table.cut_off:
            parts.append(" arrived" + ", the last of them in part" * table.last_is_partial)
        if table.strays:
            parts.append(f", and {counted(sum(map(len, table.strays.values())), 'other line')} among them")
        if table.branches:
            parts.append(f"; an indented row is among the {clipped(table.branches, 60)} of the row above it")
        return f"[{''.join(parts)}]"

    def _draw(self, widths: Widths, rows: Sequence[int]) -> list[str]:
        table, drawing = self.table, self._layout.drawing(widths)
        lines = list(legend({column: widths[column] for column in self._columns if column in widths}))
        header, cells = drawing.header(), [drawing.cells(index) for index in rows]
        is_wide = len(header) > max(_MOST_CELLS, 4 * len(rows))
        if is_wide and len(rows) == len(table.rows) and not table.depths:
            return [*lines, *_transposed(header, cells), *chain.from_iterable(table.strays.values())]
        lines, before = [*lines, table.separator.join(header)], -1
        for index, row in zip(rows, cells, strict=True):
            lines += self._between(before, index)
            lines.append("  " * (table.depths[index] if table.depths else 0) + table.separator.join(row))
            before = index
        return lines + self._between(before, len(table.rows))

    def _between(self, before: int, after: int) -> list[str]:
        first, strays = self.table.first, self.table.strays
        gap = [f"[{span(first + before + 1, first + after - 1, 'row')} omitted]"] * (after > before + 1)
        return gap + [f"[Not a row of this table:] {line}" for line in strays.get(after, ())]

    def _partial(self, widths: Widths, rows: Sequence[int], room: Room) -> list[str]:
        dropped = [column for column in self._columns if column not in widths]
        lines = [self._title()]
        if len(rows) < len(self._all_rows):
            lines.append(f"[Rows shown: {len(rows):,}. Omitted: {len(self._all_rows) - len(rows):,}.]")
        if dropped:
            names = [each.name for column in dropped for each in column.members or [column]]
            listed = _as_many_as_fit(_without_repeated_paths(names), int(room.size * _NAMES_SHARE), ", ")
            lines.append(f"[{counted(len(names), 'column')} omitted: {listed}]")
        unseen = dropped if len(rows) == len(self._all_rows) else self._ranking[0]
        plain = (each for each in unseen[:_MOST_CELLS] if each.placing is Placing.IN_ORDER and not each.sets)
        if summaries := [f"{column.name}: {text}" for column in plain if (text := self._summary(column))]:
            told = _as_many_as_fit(summaries, int(room.size * _SUMMARY_SHARE), " | ")
            lines.append(f"[Over all rows: {told}]")
        lines += self._draw(widths, rows)
        is_narrowed = dropped or min(widths.values()) < _LONGEST_VALUE
        return lines + (self._standouts(int(room.size * _STANDOUTS_SHARE)) if is_narrowed else [])

    def _standouts(self, size: int) -> list[str]:
        """What makes a row odd, or what is asked of it, may lie in a column that was given up."""
        count = how_many_fit(map(len, self._standout_lines), size)
        return self._standout_lines[:count] if count > 2 else []

    @cached_property
    def _standout_lines(self) -> list[str]:
        named = [index for index, score in self._asked[: _MAX_STANDOUTS // 2] if score >= _NAMED_BY_REQUEST]
        drawing = self._layout.drawing(dict.fromkeys(self._columns, _LONGEST_VALUE))
        rows = list(dict.fromkeys([*named, *self._odd]))[:_MAX_STANDOUTS]
        return [
            "[Rows that stand out or match the request, with all columns:]",
            *map(self.table.separator.join, [drawing.header(), *map(drawing.cells, rows)]),
        ]

    def _fields(self, widths: Widths) -> list[str]:
        ranking = self._ranking[0]
        lacking = [column for column in ranking if widths.get(column) != _WHOLE and column.usual is None]
        return list(dict.fromkeys(column.name for column in [*ranking[:1], *lacking]))[:_SUGGESTED_FIELDS]


def _transposed(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield "[Each line is a column: its name, then its value in each row. A leading dot repeats the path.]"
    for at, name in enumerate(_without_repeated_paths(header)):
        yield "|".join([name, *(row[at] for row in rows)])
    for number, row in enumerate(rows, 1):
        if len(row) > len(header):
            yield f"[Row {number} also has:] {'|'.join(row[len(header) :])}"


def _without_repeated_paths(names: Sequence[str]) -> list[str]:
    """A name that begins with a dot has the same long path before it as the name that it follows."""
    paths = [name.rpartition(".")[0] if name[-1:] != '"' and "[(" not in name else "" for name in names]
    return [
        name.removeprefix(path) if path == before and len(path) > _LONG_PATH else name
        for name, path, before in zip(names, paths, ["", *paths], strict=False)
    ]


def _as_many_as_fit(parts: Sequence[str], size: int, separator: str) -> str:
    count = how_many_fit((len(part) + len(separator) for part in parts), size)
    return separator.join([*parts[:count], f"and {len(parts) - count:,} more"] if parts[count:] else parts)


def _is_prose(column: Column) -> bool:
    return " " in next(iter(column.values.values())) and not usefulness.is_mechanical(column)
