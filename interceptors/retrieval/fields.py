"""Chosen columns of an artifact that holds data: numbered rows, capped, and saying where to continue."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from interceptors.formats import data, html_text
from interceptors.formats.cells import clipped, unquoted_numbers
from interceptors.formats.tables import Row, Table, values_of
from interceptors.retrieval.pages import FRAME_CHARACTERS, Page
from interceptors.wire import exact_json
from interceptors.wire.tool_names import READ, SEARCH
from storage.errors import ArtifactError, PastTheEndError

_LISTED_CHARACTERS = 3000
_DECORATION = re.compile(r'\[\d*\]|\((?:decoded|text only)\)|["\s]')


class FieldsError(ArtifactError):
    code = "bad_fields"


def tables_in(text: str, artifact_id: str) -> list[Table]:
    """The same tables as the artifact's digest has, so that their rows have the same numbers."""
    if len(text) <= data.MAX_CHARACTERS and html_text.is_html(text):
        return [Table([{html_text.FIELD: line} for line in html_text.page_text(text)])]
    if tables := [block for block in data.read_data(text) or () if isinstance(block, Table)]:
        return tables
    raise FieldsError(
        f"{artifact_id} can't be read as records, so it has no fields. Call {READ} without them, or {SEARCH}."
    )


def read(tables: Sequence[Table], artifact_id: str, fields: Sequence[str], rows: range, room: int) -> Page:
    """A field that no table has is named in the heading, and the others are still read."""
    names = [list(dict.fromkeys(name for row in each.rows for name, _ in values_of(row))) for each in tables]
    chosen = [{field: _matching(field, columns) for field in fields} for columns in names]
    most = max(sum(map(bool, found.values())) for found in chosen)
    known = clipped(", ".join(dict.fromkeys(chain.from_iterable(names))), _LISTED_CHARACTERS)
    if not most:
        raise FieldsError(f"{artifact_id} has none of those fields. Its fields are: {known}")
    wanted = [
        (table, list(dict.fromkeys(chain.from_iterable(by_field.values()))))
        for table, by_field in zip(tables, chosen, strict=True)
        if sum(map(bool, by_field.values())) == most
    ]
    first, last = wanted[0][0].first, wanted[-1][0].last
    unknown = [field for field in fields if not any(by_field[field] for by_field in chosen)]
    remark = f" It has no field {', '.join(unknown)}. Its fields are: {known}" if unknown else ""
    asked = exact_json.dump_text(list(fields))
    room -= FRAME_CHARACTERS + len(asked) + len(remark)

    lines: list[str] = []
    numbers: list[int] = []
    footing = ""
    for number, text in _lines(wanted, rows):
        if numbers and len(text) >= room:
            rest = f"start_line={number}, end_line={min(rows[-1], last)}"
            call = f'{READ}(id="{artifact_id}", {rest}, fields={asked})'
            footing = f"[toolweir] This reply is full. To continue: {call}"
            break
        lines.append(clipped(text, max(room - 50, 100)))
        numbers.append(number)
        room -= len(text) + 1
    if not numbers:
        raise PastTheEndError(
            f"With fields, lines count rows. In {artifact_id}, ask for rows {first} to {last}."
        )
    heading = f"[toolweir] {artifact_id}, rows {numbers[0]}-{numbers[-1]}; the last is {last}.{remark}"
    return Page(heading, "\n".join(lines), footing)


def _lines(wanted: Sequence[tuple[Table, list[str]]], rows: range) -> Iterator[tuple[int, str]]:
    """The first row of each table brings its header."""
    for table, columns in wanted:
        numbers = range(max(rows.start, table.first), min(rows.stop, table.last + 1))
        header = f"{table.name}{':' * bool(table.name)}row|{table.separator.join(columns)}\n"
        records = {number: table.rows[number - table.first] for number in numbers}
        cells = [unquoted_numbers({n: _cell(row, name) for n, row in records.items()}) for name in columns]
        for number in numbers:
            yield number, f"{header}{number}|{table.separator.join(column[number] for column in cells)}"
            header = ""


def _cell(row: Row, name: str) -> str:
    if isinstance(value := row.get(name), str):
        return value
    for label, nested in row.items():
        if isinstance(nested, list) and name.startswith(f"{label}[]."):
            return f"[{', '.join(_cell(inner, name[len(label) + 3 :]) for inner in nested)}]"
    return ""


def _matching(field: str, columns: Sequence[str]) -> list[str]:
    """The column of that name, or else those under it, or else those whose paths have it as a part."""
    if field in columns:
        return [field]
    plain = _DECORATION.sub("", field).lower().lstrip(".")
    paths = {name: _DECORATION.sub("", name).lower() for name in columns}
    under = [name for name, path in paths.items() if f"{path}.".startswith(f"{plain}.")]
    return under or [name for name, path in paths.items() if f".{plain}." in f".{path}."]
