"""Replacing a damaged SQLite ledger with what can still be read of it.

Processes share the file, and SQLite's own locks don't cover renaming it. So whoever opens or writes
it holds a shared lock on its folder, and whoever replaces it holds that lock alone.
"""

import contextlib
import fcntl
import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from storage.backends.folder import sync
from storage.ledger.migrations import MIGRATIONS

log = logging.getLogger(__name__)

Identity = tuple[int, int]

_ASIDE = "damaged-ledger-"
# Other processes' writes must end first, and each may wait a second for SQLite's lock.
_TURN_SECONDS = 2.0
_BATCH_ROWS = 512
# More rows than one page holds. Past that many misses in a row, the damage is wide and strides double.
_SINGLE_STEPS = 512
_LAST_ROWID = 2**63 - 1


def code_of(error: BaseException) -> int:
    """SQLite's primary result code."""
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)) & 0xFF


def is_damage(error: BaseException) -> bool:
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quoted the damage
        return True
    return code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def identity(path: Path) -> Identity | None:
    """What tells a file from the one that takes its name."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def set_aside(path: Path) -> list[Path]:
    """The folders that hold this ledger's damaged forerunners."""
    return sorted(path.parent.glob(f"{_ASIDE}*"))


def kept_in_place(path: Path) -> contextlib.AbstractContextManager[None]:
    """Raises OSError, without waiting, while the ledger is being replaced."""
    return _folder_lock(path, fcntl.LOCK_SH, 0)


def damage_in(connection: sqlite3.Connection) -> str | None:
    """Reads the whole file."""
    try:
        [(verdict,)] = connection.execute("PRAGMA integrity_check(1)").fetchall()
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if not is_damage(error):
            raise
        return str(error)
    return None if verdict == "ok" else str(verdict).splitlines()[-1]


def replace_if_damaged(path: Path, suspect: Identity | None) -> None:
    """Does nothing if another process came first. Raises OSError or sqlite3.Error, and may be tried again."""
    if identity(path) != suspect or suspect is None:
        return
    with _folder_lock(path, fcntl.LOCK_EX, _TURN_SECONDS):
        if identity(path) != suspect:
            return
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as damaged:
            # To SQLite an empty file is a sound, new database.
            if path.stat().st_size and not damage_in(damaged):
                return
            fresh = path.with_name(f"{path.name}.unfinished")
            try:
                rows = _salvage(damaged, fresh)
                aside = _swap(path, fresh)
            finally:
                fresh.unlink(missing_ok=True)
    log.warning("the damaged ledger is kept in %s. A new one has the %d rows that could be read", aside, rows)


@contextlib.contextmanager
def _folder_lock(path: Path, kind: int, patience: float) -> Iterator[None]:
    descriptor, deadline = os.open(path.parent, os.O_RDONLY), time.monotonic() + patience
    try:
        while True:
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                break
            except BlockingIOError as error:
                if time.monotonic() >= deadline:
                    raise OSError(error.errno, "it is being rebuilt") from error
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def _salvage(damaged: sqlite3.Connection, fresh: Path) -> int:
    """The copy keeps the old schema, and is migrated when it is opened."""
    version = 0
    with _past_damage():
        damaged.execute("PRAGMA writable_schema = ON")  # which also reads a file that was cut short
        [(version,)] = damaged.execute("PRAGMA user_version").fetchall()
    if version > len(MIGRATIONS):
        raise sqlite3.NotSupportedError("it is damaged, and a later release wrote it")
    fresh.unlink(missing_ok=True)
    fresh.touch(0o600)
    with contextlib.closing(sqlite3.connect(fresh, isolation_level=None)) as copy:
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("BEGIN")
        for migration in MIGRATIONS[: max(version, 0)]:
            for step in migration:
                copy.execute(step) if isinstance(step, str) else step(copy)
        for table, sql in copy.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [column[1] for column in copy.execute(f"PRAGMA table_info({table})")]
            read = _rows_from_both_ends if "WITHOUT ROWID" in sql else _rows_around_damage
            insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))})"
            copy.executemany(insert, read(damaged, table, columns))
        copy.execute(f"PRAGMA user_version = {max(version, 0)}")
        copy.execute("COMMIT")
        copy.execute("PRAGMA journal_mode = WAL")
        rows = copy.total_changes
    sync(fresh)
    return rows


def _rows_around_damage(damaged: sqlite3.Connection, table: str, columns: list[str]) -> Iterator[Any]:
    sql = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT ?"
    start, batch, misses = 0, _BATCH_ROWS, 0
    while start <= _LAST_ROWID:
        rows = None
        with _past_damage():
            rows = damaged.execute(sql, (start, batch)).fetchall()
        if rows:
            yield from (row[1:] for row in rows)
            start, batch, misses = max(start, rows[-1][0]) + 1, min(2 * batch, _BATCH_ROWS), 0
        elif rows is not None:
            return
        elif batch > 1:
            batch = 1
        else:
            misses += 1
            start += 1 << max(misses - _SINGLE_STEPS, 0)


def _rows_from_both_ends(damaged: sqlite3.Connection, table: str, columns: list[str]) -> Iterator[Any]:
    """Without a rowid there is no stepping over damage. Each such table has its key first."""
    for order in ("ASC", "DESC"):
        with _past_damage():
            yield from damaged.execute(f"SELECT {', '.join(columns)} FROM {table} ORDER BY 1 {order}")
            return


@contextlib.contextmanager
def _past_damage() -> Iterator[None]:
    """Damage also shows as a missing table, or text that isn't UTF-8. Any other fault stops the salvage."""
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if not (is_damage(error) or code_of(error) in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)):
            raise


def _swap(path: Path, fresh: Path) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    aside = Path(tempfile.mkdtemp(prefix=f"{_ASIDE}{stamp}-", dir=path.parent))
    # The journals go first, since SQLite would apply them to whichever file had the name.
    for name in (f"{path.name}-wal", f"{path.name}-shm", path.name):
        with contextlib.suppress(FileNotFoundError):
            path.with_name(name).rename(aside / name)
    fresh.rename(path)
    sync(aside)
    sync(path.parent)
    return aside
