"""Reads a dense table as its own notes tell a model to, with no help from the code that wrote it."""

import json
import re
from dataclasses import dataclass, field

_QUOTED = r'"(?:[^"\\]|\\.)*"'


@dataclass
class ReadTable:
    count: int = 0
    rows: dict = field(default_factory=dict)
    """By row number, each a dictionary of texts."""
    omitted_columns: list = field(default_factory=list)
    summaries: dict = field(default_factory=dict)


def cells_of(line, separator="|"):
    return re.findall(rf"((?:(?:[\w.]+=)?{_QUOTED})?[^{separator}]*)(?:[{separator}]|$)", line + separator)[
        :-1
    ]


def unquoted(cell):
    return json.loads(cell) if cell.startswith('"') else cell


def read_table(digest, separator="|"):
    """The first table. It fails unless every row is shown or lies in a marked gap, and the counts add up."""
    table, defaults, twins, header, number, shown = ReadTable(), {}, {}, None, 0, None
    lines = iter(digest.split("\n"))
    title = next(match for line in lines if (match := re.fullmatch(r"\[(?:.*: )?([\d,]+) rows?.*\]", line)))
    table.count = _number(title[1])
    for line in lines:
        if number == table.count:
            break
        if note := re.fullmatch(
            r"\[(?:The same in every row|Unless a row ends with another value): (.*)\]", line
        ):
            defaults |= dict(part.strip().split("=", 1) for part in cells_of(note[1].replace(" | ", "|")))
        elif note := re.fullmatch(r"\[Equal in every row: (.*)\]", line):
            twins |= dict(part.split(" = ") for part in note[1].split(" | "))
        elif note := re.fullmatch(r"\[Rows shown: ([\d,]+)\. Omitted: ([\d,]+)\.\]", line):
            shown = _number(note[1])
            assert shown + _number(note[2]) == table.count
        elif note := re.fullmatch(r"\[(\d+) columns? omitted: (.*)\]", line):
            table.omitted_columns = note[2].split(", ")
            assert len(table.omitted_columns) == int(note[1])
        elif note := re.fullmatch(r"\[Over all rows: (.*?)(?: \| )?(?:and \d+ more)?\]", line):
            table.summaries = dict(part.split(": ", 1) for part in note[1].split(" | ") if part)
        elif header is None:
            header = cells_of(line, separator)
        elif gap := re.fullmatch(r"\[rows? (\d+)(?:-(\d+))? omitted\]", line):
            assert int(gap[1]) == number + 1
            number = int(gap[2] or gap[1])
        elif not line.startswith("[Not a row"):
            number += 1
            cells = cells_of(line, separator)
            row = defaults | dict(zip(header, cells, strict=False))
            row |= dict(cell.split("=", 1) for cell in cells[len(header) :])
            table.rows[number] = row | {twin: row.get(first, "") for twin, first in twins.items()}
    assert number == table.count
    assert len(table.rows) == (table.count if shown is None else shown)
    return table


def _number(text):
    return int(text.replace(",", ""))
