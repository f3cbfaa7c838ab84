"""Columns that are mostly HTML tags, such as a shop's formatted prices, become their text and links."""

from dataclasses import replace

from interceptors.formats.cells import TEXT_ONLY, cell
from interceptors.formats.html_text import page_text
from interceptors.formats.tables import Table
from interceptors.wire import exact_json
from storage.text import to_bytes

# Where more than this is text, the tags cost little, and the model may be meant to write them back.
_MOST_TEXT_SHARE = 1 / 3
_LEAST_COLUMN_CHARACTERS = 1500


def without_markup(table: Table) -> Table:
    """The table itself if it has no such column."""
    if table.separator != "|":  # The rows of a CSV file stay its own lines.
        return table
    texts = {}
    for name in dict.fromkeys(name for row in table.rows[:20] for name in row if _is_markup(row[name])):
        values = [value for row in table.rows if isinstance(value := row.get(name), str)]
        plain = {value: _text_of(value) if _is_markup(value) else value for value in values}
        size = sum(map(len, plain))
        if size >= _LEAST_COLUMN_CHARACTERS and sum(map(len, plain.values())) <= _MOST_TEXT_SHARE * size:
            texts[name] = plain
    if not texts:
        return table
    rows = [
        dict(
            (name + TEXT_ONLY, texts[name][value])
            if name in texts and isinstance(value, str)
            else (name, value)
            for name, value in row.items()
        )
        for row in table.rows
    ]
    return replace(table, rows=rows)


def _is_markup(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("<", '"<')) and "</" in value


def _text_of(value: str) -> str:
    unquoted = exact_json.load_object(b'{"": %b}' % to_bytes(value)).get("", value)
    return cell(" ".join(page_text(unquoted)))
