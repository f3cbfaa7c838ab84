"""Copies an embedded store to a shared one, which may hold other stores' copies already.

The source stays as it is. Each step is checked and committed by itself, so a run can be stopped at any
moment, and the next copies only what is missing.
"""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from storage.artifacts.catalogue import Artifact
from storage.artifacts.files import Files
from storage.errors import CorruptArtifactError, LedgerError, StoreError
from storage.ledger.base import TOTALS_LOCK
from storage.ledger.connection import Row, slots
from storage.store import Store
from storage.tables import facts
from storage.tables.calls import CALL_COLUMNS, RESULT_COLUMNS, merge

Advance = Callable[[int], None]

_BATCH_ROWS = 100
_UPLOADS_AT_ONCE = 8
_DECISIONS = ("pins", "receipts", "deliveries", "untrusted_marks", "owners", "handles", "tool_hints")
_KEYED = {
    "artifacts": ("id",),
    "grants": ("artifact", "caller"),
    **dict.fromkeys((*_DECISIONS, "offers", "rounds", "revisions", "released_pins"), ("key",)),
    "quotes": ("artifact", "key"),
    "appearances": ("artifact", "place"),
    "turns": ("prompt", "created", "id"),
    "evals": ("id",),
    "eval_conversations": ("id",),
    "conversations": ("id",),
    "batches": ("id",),
    "offered_tools": ("caller", "tool"),
}
# Columns that only move on while a proxy serves. Of two rows, the one that is further on in them is newer.
_ADVANCING = {
    "artifacts": ("last_used",),
    "evals": ("reviewed",),
    "conversations": (
        "last_call", "calls", "batches", "rereads", "tokens", "unshortened_tokens",
        "upstream", "model", "session",
    ),
    "batches": (
        "occasion", "warm_ups", "hiding", "warm_up_seconds", "warm_up_tokens", "started", "created",
        "trace_id", "follows_prompt", "results", "freed_tokens", "prefill_tokens",
    ),
    "offered_tools": ("seen", "size"),
}  # fmt: skip
_APPENDED = {"calls": CALL_COLUMNS, "results": RESULT_COLUMNS}
_SUMMED = {"traffic": ("day", "caller", "upstream"), "tool_totals": ("day", "caller", "tool")}
_MAXIMA = ("last_call", "largest")
TABLES = (*_KEYED, *_APPENDED, *_SUMMED)
"""All that is worth keeping. The others hold a moment's limits, and what was done to the one ledger."""


@dataclass(slots=True)
class Progress:
    artifacts_copied: int = 0
    artifacts_there: int = 0
    rows_copied: int = 0
    pins_that_differ: int = 0
    """The target keeps its own values for these, since a model may have seen them."""
    damaged: list[str] = field(default_factory=list)


class Transfer:
    """Methods raise LedgerError, StoreError or OSError."""

    def __init__(self, source: Store, target: Store, moved: Store | None = None) -> None:
        """`moved` is the source with the bucket that an earlier run moved its files to."""
        self._moved = moved or source
        self.outcome = Progress()
        self._source = source
        self._target = target
        self._has_served = True
        self._moves_rows = bool(target.servers.ledger)
        self._artifacts = [*source.catalogue.least_used()] if target.servers.artifacts else []
        self.total_bytes = sum(artifact.stored_size for artifact in self._artifacts)
        counts = (source.ledger.query(f"SELECT count(*) FROM {table}")[0][0] for table in TABLES)
        self.total_rows = sum(counts) if self._moves_rows else 0

    def copy_artifacts(self, advance: Advance) -> None:
        """Before the rows, so that no row names a file that is not there."""
        threads = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        try:
            results = threads.map(self._copy, self._artifacts)
            for artifact, copied in zip(self._artifacts, results, strict=True):
                self.outcome.artifacts_copied += copied is True
                self.outcome.rows_copied += 2 * (copied is True and self._moves_rows)  # its own, and a grant
                self.outcome.artifacts_there += copied is False
                advance(artifact.stored_size)
        finally:
            threads.shutdown(cancel_futures=True)

    def copy_rows(self, advance: Advance) -> None:
        if not self._moves_rows:
            return
        if (identity := facts.read(self._source.ledger, "identity")) is None:
            with self._source.ledger.transaction(durable=True) as ledger:
                ledger.execute(*facts.setting("identity", identity := secrets.token_hex(8)))
        # A decision can be replaced on either side. The source's is later only if it has served since.
        mark = f"copied from {identity} pins"
        last_call = str(self._source.ledger.query("SELECT max(started) FROM calls")[0][0])
        self._has_served = facts.read(self._target.ledger, mark) != last_call
        for table, key in _KEYED.items():
            self._copy_missing(table, key, advance)
        with self._target.ledger.transaction() as ledger:
            ledger.execute(*facts.setting(mark, last_call))
        for table, columns in _APPENDED.items():
            self._copy_later(table, columns, f"copied from {identity} {table}", advance)
        for table, key in _SUMMED.items():
            self._add_totals(table, key, f"copied from {identity} {table}", advance)

    def repeat_forgetting(self) -> None:
        """Of what an earlier run copied, and the source has forgotten since."""
        source, target = self._source, self._target
        there = target.forgetter.forgotten() if self._moves_rows else {}
        for name, when in source.forgetter.forgotten().items():
            is_news = there.get(name, 0) < when and not source.catalogue.under_any_grant(name)
            if is_news and (copy := target.catalogue.under_any_grant(name)):
                target.forgetter.forget(copy)

    def _copy(self, artifact: Artifact) -> bool | None:
        """Whether anything was uploaded. None for a damaged artifact."""
        source = self._source if self._source.files.size(artifact.raw_file) else self._moved
        target = self._target
        known = target.catalogue.under_any_grant(artifact.id) if self._moves_rows else None
        if known and known.sha256 != artifact.sha256:
            raise StoreError(f"the target has other content under the id {artifact.id}")
        if known and target.artifacts.is_present(known):
            if known.last_used < artifact.last_used:
                target.catalogue.mark_used([known], artifact.last_used)
            return False
        try:
            source.artifacts.verify(artifact)
        except CorruptArtifactError as error:
            self.outcome.damaged.append(str(error))
            return None
        contents = {name: _content(source.files, name) for name in artifact.files}
        missing = {name: data for name, data in contents.items() if not _holds(target.files, name, data)}
        target.files.write(missing)
        if not all(_holds(target.files, name, data) for name, data in missing.items()):
            raise StoreError(f"{artifact.id} did not read back from {target.files.label} as it was written")
        if self._moves_rows:
            target.catalogue.add(artifact)
            if target.ledger.problem:
                raise LedgerError(target.ledger.problem)
        return bool(missing)

    def _copy_missing(self, table: str, key: Sequence[str], advance: Advance) -> None:
        columns, width = self._columns(table, key), len(key)
        select = f"SELECT {', '.join(columns)} FROM {table} WHERE ({', '.join(key)}) IN "
        for rows in self._batches(table, key, columns):
            sql = f"{select}({slots(len(rows), width)})"
            keys = [value for row in rows for value in row[:width]]
            there = {row[:width]: row for row in self._target.ledger.query(sql, keys)}
            if missing := [row for row in rows if row[:width] not in there]:
                with self._target.ledger.transaction(lock=TOTALS_LOCK) as ledger:
                    written = ledger.execute(*_inserting(table, columns, missing)).fetchall()
                    _require(set(written) <= set(missing), table)
                self.outcome.rows_copied += len(written)
                there = {row[:width]: row for row in self._target.ledger.query(sql, keys)}
                _require(len(there) == len(rows), table)
            for row in rows:
                if table in (*_DECISIONS, "rounds", "revisions"):
                    self._settle(table, columns, row, there[row[:1]])
                elif table in _ADVANCING:
                    self._advance(table, columns, row, there[row[:width]])
            advance(len(rows))

    def _settle(self, table: str, columns: Sequence[str], own: Row, theirs: Row) -> None:
        """The source's row replaces the target's only if that began as its copy, as equal times show."""
        key, values, created = own[0], own[1:-1], own[-1]
        if values == theirs[1:-1]:
            return
        if created == theirs[-1] and self._has_served:
            names = columns[1:-1]
            sql = f"UPDATE {table} SET {' = ?, '.join(names)} = ? WHERE key = ? RETURNING {', '.join(names)}"
            with self._target.ledger.transaction() as ledger:
                _require(ledger.execute(sql, (*values, key)).fetchall() == [values], table)
            self.outcome.rows_copied += 1
        else:
            self.outcome.pins_that_differ += 1

    def _advance(self, table: str, columns: Sequence[str], own: Row, theirs: Row) -> None:
        names, key = _ADVANCING[table], _KEYED[table]
        values, known = ([row[columns.index(name)] for name in names] for row in (own, theirs))
        if values > known:
            sql = f"UPDATE {table} SET {' = ?, '.join(names)} = ? WHERE {' = ? AND '.join(key)} = ?"
            with self._target.ledger.transaction(lock=TOTALS_LOCK) as ledger:
                ledger.execute(sql, (*values, *own[: len(key)]))
            self.outcome.rows_copied += 1

    def _copy_later(self, table: str, columns: Sequence[str], mark: str, advance: Advance) -> None:
        """These rows have no key, so the target keeps how far it has got, in the same transaction."""
        done = int(facts.read(self._target.ledger, mark) or 0)
        advance(self._source.ledger.query(f"SELECT count(*) FROM {table} WHERE rowid <= ?", (done,))[0][0])
        for numbered in self._batches(table, ["rowid"], ["rowid", *columns], (done,)):
            rows = [row[1:] for row in numbered]
            with self._target.ledger.transaction(lock=mark) as ledger:
                if int(facts.read(self._target.ledger, mark) or 0) != done:
                    raise LedgerError("another migration of this store is running")
                _require(ledger.execute(*_inserting(table, columns, rows)).fetchall() == rows, table)
                ledger.execute(*facts.setting(mark, str(done := numbered[-1][0])))
            self.outcome.rows_copied += len(rows)
            advance(len(rows))

    def _add_totals(self, table: str, key: Sequence[str], mark: str, advance: Advance) -> None:
        """The target keeps what each row was when it was last added, and gets the difference."""
        columns, width = self._columns(table, key), len(key)
        for row in (row for rows in self._batches(table, key, columns) for row in rows):
            name = f"{mark} {json.dumps(row[:width])}"
            values = dict(zip(columns[width:], row[width:], strict=True))
            with self._target.ledger.transaction(lock=TOTALS_LOCK) as ledger:
                added = json.loads(facts.read(self._target.ledger, name) or "{}")
                if added != values:
                    most = {column: values[column] for column in _MAXIMA if column in values}
                    summed = (column for column in values if column not in most)
                    more = {column: values[column] - added.get(column, 0) for column in summed}
                    ledger.execute(*merge(table, dict(zip(key, row, strict=False)), sum=more, most=most))
                    ledger.execute(*facts.setting(name, json.dumps(values)))
                    self.outcome.rows_copied += 1
            advance(1)

    def _columns(self, table: str, key: Sequence[str]) -> list[str]:
        """The key comes first."""
        names = [column[1] for column in self._source.ledger.query(f"PRAGMA table_info({table})")]
        return [*key, *(name for name in names if name not in key)]

    def _batches(
        self, table: str, key: Sequence[str], columns: Sequence[str], after: Row = ()
    ) -> Iterator[list[Row]]:
        order = ", ".join(key)
        while True:
            where = f"WHERE ({order}) > {slots(1, len(key))}" if after else ""
            sql = f"SELECT {', '.join(columns)} FROM {table} {where} ORDER BY {order} LIMIT {_BATCH_ROWS}"
            if not (rows := self._source.ledger.query(sql, after)):
                return
            yield rows
            after = rows[-1][: len(key)]


def _content(files: Files, name: str) -> bytes:
    with files.open(name) as (read_at, size):
        return read_at(0, size)


def _holds(files: Files, name: str, content: bytes) -> bool:
    try:
        return _content(files, name) == content
    except FileNotFoundError:
        return False


def _inserting(table: str, columns: Sequence[str], rows: Sequence[Row]) -> tuple[str, list[object]]:
    names = ", ".join(columns)
    sql = f"INSERT INTO {table} ({names}) VALUES {slots(len(rows), len(columns))} ON CONFLICT DO NOTHING"
    return f"{sql} RETURNING {names}", [value for row in rows for value in row]


def _require(is_same: bool, table: str) -> None:
    if not is_same:
        raise LedgerError(f"rows of {table} did not read back from the target as they were written")
