"""The ledger in an SQLite file."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from storage.backends import sqlite_recovery as recovery
from storage.backends.folder import make_private_folder
from storage.errors import LedgerError
from storage.ledger.base import Ledger, Reader, latest_schema, steps_after
from storage.ledger.connection import Row

# How long a call waits for another process's write. Ours take about a millisecond.
_LOCK_WAIT_SECONDS = 1.0
# Well under SQLite's limit on the parameters of one statement.
_KEYS_PER_QUERY = 500
# How long erasing waits for other processes' transactions to end.
_ERASING_WAIT_SECONDS = 10
# Stands for a removed file. Its real identity could be given to the next file, which would pass for it.
_GONE: recovery.Identity = (-1, -1)


class SqliteLedger(Ledger):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._readers = {reader: _ConnectionHolder(path) for reader in Reader}
        # It has its own connection too, so that a read never queues behind a write that waits for the disk.
        self._writer = _ConnectionHolder(path)
        self._file: recovery.Identity | None = None
        self._had_content = False
        self._read_only = False
        self._next_repair = 0.0

    def query_each(self, sql: str, keys: Sequence[Any], *leading: Any) -> list[Row]:
        rows = []
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[start : start + _KEYS_PER_QUERY]
            rows += self.query(sql.format(keys=",".join("?" * len(batch))), [*leading, *batch])
        return rows

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False, lock: str = "") -> Iterator[sqlite3.Connection]:
        """SQLite has one lock, and every transaction takes it."""
        with self._using(self._writer) as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with _immediate(connection):
                yield connection

    def catch_up(self) -> None:
        if self._read_only:  # connections share the journal's index, and keep the mode that it was opened in
            self._read_only = False
            self._close_connections()
        super().catch_up()

    def repair(self) -> None:
        """Replace a damaged ledger, or take up the one that another process made."""
        started = time.monotonic()
        if self._needs_repair and started >= self._next_repair:
            try:
                recovery.replace_if_damaged(self.path, self._file)
                replaced = recovery.identity(self.path) != self._file
            except (sqlite3.Error, OSError) as error:
                self.problem = f"the ledger {self.path} is damaged, and can't be rebuilt yet: {_cause(error)}"
                # Each try may read the whole file.
                self._next_repair = started + 5 * (time.monotonic() - started)
                return
            self._close_connections()
            for write_back in self.on_replaced if replaced else ():
                write_back()
            self._file, self._had_content, self._needs_repair = None, False, False
        with contextlib.suppress(OSError):
            self.set_aside = self.damaged_copies()

    def damage(self) -> str | None:
        with self._reading(Reader.REPORT) as connection:
            return recovery.damage_in(connection)

    def damaged_copies(self) -> list[Path]:
        return recovery.set_aside(self.path)

    def empty_log(self) -> bool:
        with self._reading(Reader.UPKEEP) as connection:
            # The second kind stops all writers while it waits, so the first finds out whether it would.
            busy, pages, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if busy or copied < pages:
                return False
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def erase_deleted(self) -> None:
        """SQLite can leave a copy of a row that it moves in a page's spare room, so all is written anew."""
        with self._using(self._writer) as connection:
            connection.execute(f"PRAGMA busy_timeout = {_ERASING_WAIT_SECONDS * 1000:.0f}")
            connection.execute("VACUUM")
            self._writer.close()
        deadline = time.monotonic() + _ERASING_WAIT_SECONDS
        while not self.empty_log():
            if time.monotonic() > deadline:
                raise LedgerError(
                    f"another program is reading {self.path}, so what was deleted is still on the disk; "
                    "close that program, and run this again"
                )
            time.sleep(0.05)

    def _reading(self, reader: Reader) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._using(self._readers[reader])

    def _close_connections(self) -> None:
        for holder in (*self._readers.values(), self._writer):
            with holder.lock:
                holder.close()

    @contextlib.contextmanager
    def _using(self, holder: "_ConnectionHolder") -> Iterator[sqlite3.Connection]:
        with holder.lock:
            try:
                if holder is not self._writer and holder.has(recovery.identity(self.path)):
                    yield holder.open()
                    return
                make_private_folder(self.path.parent)
                with recovery.kept_in_place(self.path):
                    yield self._open_current(holder)
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                if recovery.is_damage(error):
                    self._needs_repair = True  # the connection stays, to read what is sound until then
                else:
                    holder.close()
                    self._read_only |= recovery.code_of(error) == sqlite3.SQLITE_READONLY
                raise LedgerError(self._fail(_cause(error))) from error

    def _open_current(self, holder: "_ConnectionHolder") -> sqlite3.Connection:
        file = recovery.identity(self.path)
        if self._file not in (None, file):
            self._file = _GONE
            if not self._needs_repair:
                self._needs_repair = True
                self._fail("its file was replaced or removed")
        if file is None and self._file is None:
            # SQLite would create it readable by everyone, and its journals after it.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            file = recovery.identity(self.path)
        if file is None:  # a new one must wait until no connection has the old one's journals open
            raise OSError("its file was removed")
        self._file = self._file or file
        if not holder.has(file):
            holder.close()
            holder.file = file
            if self._had_content and not self.path.stat().st_size:
                self._needs_repair = True
                raise OSError("its file was emptied")
        connection = holder.open()
        self._had_content = True
        return connection


class FullDiskLedger(SqliteLedger):
    """Only for `scan`, which here needs no room on the disk. The schema is left as it is."""

    @contextlib.contextmanager
    def _reading(self, reader: Reader) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=_LOCK_WAIT_SECONDS)) as connection:
                if not self.path.with_name(f"{self.path.name}-shm").exists():
                    # Nobody else has it open, and a connection that is alone keeps the log's index in memory.
                    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                steps_after(connection.execute("PRAGMA user_version").fetchone()[0], self.label)
                yield connection
        except sqlite3.Error as error:
            raise LedgerError(self._fail(_cause(error), quietly=True)) from error


class _ConnectionHolder:
    def __init__(self, path: Path) -> None:
        self.lock = threading.Lock()
        self.file: recovery.Identity | None = None
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def has(self, file: recovery.Identity | None) -> bool:
        return self._connection is not None and self.file == file

    def open(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                _switch_to_wal(connection)
                connection.execute("PRAGMA secure_delete = ON")  # What is pruned must not stay in free pages.
                # On macOS, a plain sync stops at the disk's cache.
                connection.execute("PRAGMA fullfsync = ON")
                _migrate(connection, self._path)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """On a new file this turns a read lock into a write lock, and for that SQLite never waits.

    Two readers that did would wait for each other. A try that fails lets go of its read lock.
    """
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if recovery.code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.005)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    def version() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if not steps_after(version(), str(path)):
        return
    with _immediate(connection):
        # Read again under the lock: another process may have been migrating.
        for step in steps_after(version(), str(path)):
            connection.execute(step) if isinstance(step, str) else step(connection)
        connection.execute(f"PRAGMA user_version = {latest_schema()}")


@contextlib.contextmanager
def _immediate(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
