"""The steps of migration 3 that SQL can't do."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from storage.ledger.connection import Connection, Row, slots
from storage.text import to_bytes, to_text

_BATCH_ROWS = 150


def sort_pins(ledger: Connection) -> None:
    """Sorts the untyped pins of schema 2 into typed tables.

    A pin's key is a hash, so only its value shows its kind. Where that is unclear, the pin is copied to each
    table that it might belong in. That is harmless, since no two kinds share a key. A conversation's pins
    stay in `released_pins`, since only its dialogue tells what their keys mean.
    """
    sql, after = f"SELECT * FROM released_pins WHERE key > ? ORDER BY key LIMIT {_BATCH_ROWS}", b""
    while pins := ledger.execute(sql, (after,)).fetchall():
        tables, after = defaultdict(list), pins[-1][0]
        for key, value, created in pins:
            for table, columns in _rows_for(value):
                tables[table].append((key, *columns, created))
        for table, rows in tables.items():
            values = [value for row in rows for value in row]
            ledger.execute(f"INSERT INTO {table} VALUES {slots(len(rows), len(rows[0]))}", values)
            keys = [row[0] for row in rows]
            ledger.execute(f"DELETE FROM released_pins WHERE key IN {slots(1, len(keys))}", keys)


def note_artifacts_in_evals(ledger: Connection) -> None:
    for (name,) in ledger.execute("SELECT id FROM evals").fetchall():
        [(record,)] = ledger.execute("SELECT record FROM evals WHERE id = ?", (name,)).fetchall()
        for artifact in set(re.findall(r"art_[0-9a-f]{16,64}", record)):
            ledger.execute("INSERT INTO appearances VALUES (?, ?)", (artifact, name))


def _rows_for(value: bytes) -> Iterator[tuple[str, Row]]:
    try:
        fields = json.loads(value) if value.startswith((b'{"decision"', b'{"artifact_id"')) else {}
    except ValueError:  # A damaged pin must not keep the ledger from opening.
        return
    if "decision" in fields:
        named = fields["decision"], fields.get("artifact", ""), fields.get("handler", "")
        yield "pins", (*named, to_bytes(fields.get("shown", "")))
    elif "artifact_id" in fields:
        yield "receipts", (fields["artifact_id"], fields["size"], fields["handler"] or "")
    elif value.startswith(b"<"):
        yield "untrusted_marks", (value,)
    elif not value.startswith((b"{", b"[")):
        yield "owners", (to_text(value),)
        if value == b"1":
            yield "tool_hints", (1,)
