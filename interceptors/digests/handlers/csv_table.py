"""CSV and its kin: the header, what each column holds, samples, and the rows that don't fit."""

import csv
import re
from collections import Counter

from interceptors.digests import signals, tables
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.handlers.base import FormatHandler

_QUOTED = re.compile(r'"[^"]*"')
_COLUMN_NAME = re.compile(r'\ufeff?\s*"?(?:[^\W\d][^:=]{0,60})?$')
_NUMBER = re.compile(r"\s*-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?\s*")
_MISSING = frozenset(["", "NA", "N/A", "NULL", "null"])


def _delimiter(document: Document) -> str | None:
    """The one that parts the first line into names, and nearly every other line into as many fields."""
    sample = [_QUOTED.sub("", line[:5000]) for line in document.lines[:: len(document) // 40 + 1]]
    for delimiter in ",\t;|":
        names = document.lines[0][:5000].split(delimiter)
        named = sum(1 for name in names if _COLUMN_NAME.match(name)) > 0.7 * len(names)
        count = sample[0].count(delimiter)
        if count and named and sum(line.count(delimiter) == count for line in sample) > 0.8 * len(sample) > 4:
            return delimiter
    return None


def weigh(document: Document) -> Evidence:
    delimiter = _delimiter(document) or ","
    reader = csv.reader((line[:20_000].replace("\r", " ") for line in document.lines), delimiter=delimiter)
    header, rows, start = next(reader), {}, 1
    for row in reader:
        if row:
            rows[start] = row
        start = reader.line_num
    # Trailing blanks are gone from the lines, and tabs with them.
    fits = {
        i: row
        for i, row in rows.items()
        if len(row) == len(header) or (delimiter == "\t" and len(row) < len(header))
    }
    indices = list(fits)[: tables.MAX_ROWS]
    columns = {
        name.lstrip("\ufeff") or f"column {n + 1}": _cells(
            [fits[i][n] if n < len(fits[i]) else "" for i in indices]
        )
        for n, name in enumerate(header[: tables.MAX_COLUMNS])
    }

    evidence = Evidence(groups=lambda index: [(document.shapes[index], 0.2)], width=400)
    part = f"In {len(indices):,} of them" if document.thinned or len(indices) < len(rows) else "Columns"
    size = f"{document.count(len(rows))} rows and {len(header)} columns"
    evidence.notes.append(f"A table of {size}. {part}: {tables.describe(columns)}")
    ragged = [index for index in rows if index not in fits]
    if ragged:
        evidence.notes.append(f"Rows with another number of fields: {document.count(len(ragged))}.")
    evidence.offer_all(dict.fromkeys(ragged[:5], 8.0))
    evidence.offer_all({indices[row]: worth for row, worth in tables.odd_rows(columns).items()})
    evidence.offer_all(signals.notable(document))
    evidence.offer_all({0: 12, 1: 7, 2: 4, 3: 3, len(document) - 1: 4})
    return evidence


def _cells(texts: list[str]) -> list[tables.Cell]:
    values: dict[str, tables.Cell] = {}
    for text in Counter(texts):
        is_number = len(text) < 17 and _NUMBER.fullmatch(text)
        values[text] = None if text in _MISSING else float(text.replace(",", ".")) if is_number else text
    return [values[text] for text in texts]


HANDLER = FormatHandler("csv", lambda document: _delimiter(document) is not None, weigh)
