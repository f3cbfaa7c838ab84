"""A table whose rows are found by a hash, and must read the same whenever they are asked for.

The ledger is the authority, since other processes share it. Memory stands in while it fails.
"""

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from storage.errors import LedgerError
from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger
from storage.ledger.connection import slots
from storage.recent import Recent

Row = TypeVar("Row", bound=NamedTuple)

_ROW_BYTES = 300


class KeyedTable(Generic[Row]):
    """Its columns are `key`, the fields of its row, and `created`."""

    def __init__(self, ledger: Ledger, name: str, row: type[Row], memory_bytes: int = 2**21) -> None:
        self._ledger = ledger
        self._row = row
        self._memory: Recent[bytes, Row] = Recent(memory_bytes, _weight)
        self._claiming = threading.Lock()
        self._select = f"SELECT key, {', '.join(row._fields)} FROM {name} WHERE"
        columns = ("key", *row._fields, "created")
        self._insert = (
            f"INSERT INTO {name} ({', '.join(columns)}) VALUES {slots(1, len(columns))} ON CONFLICT (key) DO"
        )
        self._update = "UPDATE SET " + ", ".join(f"{column} = excluded.{column}" for column in row._fields)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Row]:
        rows, use_memory = self._ledger.recall(
            lambda: self._ledger.query_each(f"{self._select} key IN ({{keys}})", keys)
        )
        found = {row[0]: self._row._make(row[1:]) for row in rows}
        if use_memory:
            found |= {key: row for key in keys if (row := self._memory.get(key)) is not None}
        self._memory.put_all(found)
        return found

    def one(self, key: bytes) -> Row | None:
        return self.get([key]).get(key)

    def claim(self, rows: Mapping[bytes, Row], *, were_missing: bool = False) -> dict[bytes, Row]:
        """Write each row unless its key is taken. Returns the rows that were there first.

        `were_missing` says that the keys have just been looked for, which saves a query.
        """
        with self._claiming:
            earlier = {} if were_missing and not self._ledger.problem else self.get([*rows])
            free, now = {key: row for key, row in rows.items() if key not in earlier}, time.time()
            self._write(free, "NOTHING", now)
            # Another process may have come between the read and the write, even with the same values.
            with contextlib.suppress(LedgerError):
                sql = f"{self._select} created != ? AND key IN ({{keys}})"
                others = self._ledger.query_each(sql, [*free], now)
                earlier |= {row[0]: self._row._make(row[1:]) for row in others}
                self._memory.put_all(earlier)
        return earlier

    def replace(self, rows: Mapping[bytes, Row]) -> None:
        self._write(rows, self._update, time.time())

    def write_back(self) -> None:
        """Give a rebuilt ledger the rows that it lacks."""
        self._write(dict(self._memory.items()), "NOTHING", time.time())

    def _write(self, rows: Mapping[bytes, Row], on_conflict: str, now: float) -> None:
        self._memory.put_all(rows)
        statements: list[Statement] = []
        for key in sorted(rows):  # so that two writers lock rows in one order
            statements.append((f"{self._insert} {on_conflict}", (key, *rows[key], now)))
            statements += self._written_with(key, rows[key])
        if statements:
            self._ledger.write(statements)

    def _written_with(self, key: bytes, row: Row) -> list[Statement]:
        return []


def _weight(row: Sequence[object]) -> int:
    return _ROW_BYTES + sum([len(value) for value in row if isinstance(value, bytes)])
