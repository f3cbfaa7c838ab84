"""The SQLite ledger: connections, migrations, and writes that outlast a failure."""

import contextlib
import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from storage import sqlite_recovery as recovery
from storage.errors import LedgerError, NewerLedgerError
from storage.files import make_private_folder
from storage.migrations import MIGRATIONS

log = logging.getLogger(__name__)

Statement = tuple[str, Sequence[Any]]
Row = tuple[Any, ...]

# How long a call waits for another process's write. Ours take about a millisecond.
_LOCK_WAIT_SECONDS = 1.0
# After a failed write, calls don't each wait for the lock again; `catch_up` keeps trying.
_REST_SECONDS = 5.0
# Memory for writes that wait for the ledger to come back: thousands of digests.
_BACKLOG_BYTES = 32 * 2**20
# Well under SQLite's limit on the parameters of one statement.
_KEYS_PER_QUERY = 500


class Ledger:
    """Opens on first use, and again after a failure, so a ledger that comes back is picked up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self.failures = 0
        self.set_aside: list[Path] = []
        """Damaged forerunners. While there is one, a row that is missing may have been lost with it."""
        self.on_replaced: list[Callable[[], None]] = []
        """Called when a new ledger has taken this one's place, to write what memory still holds."""
        # One connection each, so that a read never queues behind a write that waits for the disk,
        # nor a call's read behind a report's.
        self._surveyor = _Connection(path)
        self._reader = _Connection(path)
        self._writer = _Connection(path)
        self._backlog: deque[Sequence[Statement]] = deque()
        self._backlog_bytes = 0
        self._backlog_lock = threading.Lock()
        self._rest_until = 0.0
        self._file: recovery.Identity | None = None
        self._had_content = False
        self._read_only = False
        self._needs_repair = False
        self._next_repair = 0.0

    @property
    def behind(self) -> bool:
        """Whether some writes exist only in memory."""
        return self._needs_repair or (bool(self._backlog) and self.problem is not None)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._using(self._reader) as connection:
            return connection.execute(sql, parameters).fetchall()

    def survey(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """For a query that may be slow. Rows come with their columns' names."""
        with self._using(self._surveyor) as connection:
            cursor = connection.execute(sql, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def query_each(self, sql: str, keys: Sequence[Any], *leading: Any) -> list[Row]:
        """Run `sql`, whose `{keys}` stands for a list of placeholders, over any number of keys."""
        rows = []
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[start : start + _KEYS_PER_QUERY]
            rows += self.query(sql.format(keys=",".join("?" * len(batch))), [*leading, *batch])
        return rows

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Any commit survives a killed process. A `durable` one also survives a power cut."""
        with self._using(self._writer) as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with _immediate(connection):
                yield connection

    def write(self, statements: Sequence[Statement], *, durable: bool = False) -> None:
        """Commit `statements` together, or keep them, in order, until the ledger works again."""
        with self._backlog_lock:
            self._backlog.append(statements)
            self._backlog_bytes += _size(statements)
            if time.monotonic() >= self._rest_until:
                self._commit_backlog(durable)
            while self._backlog_bytes > _BACKLOG_BYTES:
                self._backlog_bytes -= _size(self._backlog.popleft())

    def catch_up(self) -> None:
        """After a failure, find out whether the ledger works again, and write what has waited."""
        if self._read_only:  # connections share the journal's index, and keep the mode that it was opened in
            self._read_only = False
            self._close_connections()
        if self.problem or self._backlog:
            with self._backlog_lock:
                self._commit_backlog(durable=True)

    def repair(self) -> None:
        """Replace a damaged ledger, or take up the one that another process made. It may take a while."""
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
            self.set_aside = recovery.set_aside(self.path)

    def damage(self) -> str | None:
        """Read all of it, and say what is wrong."""
        with self._using(self._surveyor) as connection:
            return recovery.damage_in(connection)

    def erase_deleted(self) -> None:
        """Deleted rows linger in the write-ahead log until it is emptied."""
        with self._using(self._writer) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.catch_up()
        self._close_connections()

    def _close_connections(self) -> None:
        for holder in (self._reader, self._surveyor, self._writer):
            with holder.lock:
                holder.close()

    def _commit_backlog(self, durable: bool) -> None:
        if self._needs_repair:  # what went into a damaged file might not come out again
            return
        try:
            with self.transaction(durable=durable) as connection:
                for statements in self._backlog:
                    for sql, parameters in statements:
                        connection.execute(sql, parameters)
        except LedgerError:
            self._rest_until = time.monotonic() + _REST_SECONDS
            return
        self._backlog.clear()
        self._backlog_bytes, self._rest_until = 0, 0.0
        if self.problem and not self._needs_repair:
            log.info("the ledger works again")
            self.problem = None

    @contextlib.contextmanager
    def _using(self, holder: "_Connection") -> Iterator[sqlite3.Connection]:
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

    def _open_current(self, holder: "_Connection") -> sqlite3.Connection:
        file = recovery.identity(self.path)
        if self._file not in (None, file) and not self._needs_repair:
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

    def _fail(self, cause: str) -> str:
        problem = f"the ledger {self.path} can't be used: {cause}"
        if not self.problem:
            log.warning("%s", problem)
        self.problem = problem
        self.failures += 1
        return problem


class _Connection:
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
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA secure_delete = ON")  # `forget` must leave no excerpt behind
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


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    def version() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if version() == len(MIGRATIONS):
        return
    with _immediate(connection):
        # Read again under the lock: another process may have been migrating.
        if version() > len(MIGRATIONS):
            raise NewerLedgerError(
                f"the ledger {path} has schema {version()}, and this release knows up to "
                f"{len(MIGRATIONS)}: upgrade Toolweir, or choose another --data folder"
            )
        for step in MIGRATIONS[version() :]:
            for sql in step:
                connection.execute(sql)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


@contextlib.contextmanager
def _immediate(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _size(statements: Sequence[Statement]) -> int:
    """Roughly what `statements` occupy in memory."""
    values = (value for _, parameters in statements for value in parameters)
    return sum(64 + (len(value) if isinstance(value, str | bytes) else 0) for value in values)
