"""The ledger, whichever database holds it: queries, and writes that outlast a failure.

Statements are in the SQL that SQLite and PostgreSQL share, with `?` for a parameter.
"""

import abc
import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from storage.errors import LedgerError, NewerLedgerError, RejectedStatementError
from storage.migrations import MIGRATIONS

log = logging.getLogger(__name__)

Statement = tuple[str, Sequence[Any]]
Row = tuple[Any, ...]

TOTALS_LOCK = "totals"
"""For writes to running totals. Two that met the same rows in different orders would deadlock."""

# After a failed write, calls don't each wait for the lock again; `catch_up` keeps trying.
_REST_SECONDS = 5.0
# Memory for writes that wait for the ledger to come back: thousands of digests.
_BACKLOG_BYTES = 32 * 2**20


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    @property
    def description(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...


class Ledger(abc.ABC):
    """Opens on first use, and again after a failure, so a ledger that comes back is picked up."""

    def __init__(self, label: str) -> None:
        self.label = label
        """Where it is, with no secret."""
        self.problem: str | None = None
        self.failures = 0
        self.set_aside: list[Path] = []
        """Damaged forerunners. While there is one, a row that is missing may have been lost with it."""
        self.on_replaced: list[Callable[[], None]] = []
        """Called when a new ledger has taken this one's place, to write what memory still holds."""
        self._backlog: deque[Sequence[Statement]] = deque()
        self._backlog_bytes = 0
        self._backlog_lock = threading.Lock()
        self._rest_until = 0.0
        self._needs_repair = False

    @property
    def behind(self) -> bool:
        """Whether some writes exist only in memory."""
        return self._needs_repair or (bool(self._backlog) and self.problem is not None)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._reading(slow=False) as connection:
            return connection.execute(sql, parameters).fetchall()

    def survey(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """For a query that may be slow. Rows come with their columns' names."""
        with self._reading(slow=True) as connection:
            cursor = connection.execute(sql, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    @abc.abstractmethod
    def query_each(self, sql: str, keys: Sequence[Any], *leading: Any) -> list[Row]:
        """Run `sql`, whose last parameter is written `IN ({keys})`, over any number of keys."""

    @abc.abstractmethod
    def transaction(
        self, *, durable: bool = False, lock: str = ""
    ) -> contextlib.AbstractContextManager[Connection]:
        """Any commit survives a killed process. A `durable` one also survives a power cut.

        Transactions that name the same `lock` run one after another, in all processes.
        """

    def write(self, statements: Sequence[Statement], *, durable: bool = False, lock: str = "") -> None:
        """Commit `statements` together, or keep them, in order, until the ledger works again."""
        with self._backlog_lock:
            self._backlog.append(statements)
            self._backlog_bytes += _size(statements)
            if time.monotonic() >= self._rest_until:
                self._commit_backlog(durable, lock if len(self._backlog) == 1 else TOTALS_LOCK)
            while self._backlog_bytes > _BACKLOG_BYTES:
                self._backlog_bytes -= _size(self._backlog.popleft())

    def catch_up(self) -> None:
        """After a failure, find out whether the ledger works again, and write what has waited."""
        if self.problem or self._backlog:
            with self._backlog_lock:
                self._commit_backlog(True, TOTALS_LOCK)

    def close(self) -> None:
        self.catch_up()
        self._close_connections()

    @abc.abstractmethod
    def repair(self) -> None:
        """Mend what `catch_up` can't. It may take a while."""

    @abc.abstractmethod
    def damage(self) -> str | None:
        """Read all of it, and say what is wrong."""

    @abc.abstractmethod
    def erase_deleted(self) -> None:
        """As far as the database allows, leave nothing of deleted rows on its disk."""

    @abc.abstractmethod
    def _reading(self, *, slow: bool) -> contextlib.AbstractContextManager[Connection]: ...

    @abc.abstractmethod
    def _close_connections(self) -> None: ...

    def _commit(self, statements: Iterable[Statement], durable: bool, lock: str) -> None:
        with self.transaction(durable=durable, lock=lock) as connection:
            for sql, parameters in statements:
                connection.execute(sql, parameters)

    def _commit_backlog(self, durable: bool, lock: str) -> None:
        if self._needs_repair:  # what went into a damaged file might not come out again
            return
        try:
            try:
                self._commit((statement for write in self._backlog for statement in write), durable, lock)
            except RejectedStatementError:
                self._commit_one_by_one(durable, lock)
        except LedgerError:
            self._rest_until = time.monotonic() + _REST_SECONDS
            return
        self._backlog.clear()
        self._backlog_bytes, self._rest_until = 0, 0.0
        if self.problem and not self._needs_repair:
            log.info("the ledger works again")
            self.problem = None

    def _commit_one_by_one(self, durable: bool, lock: str) -> None:
        """A write that can never succeed must not hold up all that follow it."""
        while self._backlog:
            try:
                self._commit(self._backlog[0], durable, lock)
            except RejectedStatementError as error:
                self.failures += 1
                log.error("a write was dropped: %s", error)
            self._backlog_bytes -= _size(self._backlog.popleft())

    def _fail(self, cause: str, *, quietly: bool = False) -> str:
        problem = f"the ledger {self.label} can't be used: {cause}"
        if not (self.problem or quietly):
            log.warning("%s", problem)
        self.problem = problem
        self.failures += 1
        return problem


def latest_schema() -> int:
    return len(MIGRATIONS)


def steps_after(version: int, label: str) -> list[str]:
    """The statements that bring a ledger with this schema up to date, as SQLite takes them."""
    if version > len(MIGRATIONS):
        raise NewerLedgerError(
            f"the ledger {label} has schema {version}, and this release knows up to "
            f"{len(MIGRATIONS)}: upgrade Toolweir, or choose another --data folder or ledger"
        )
    return [sql for step in MIGRATIONS[version:] for sql in step]


def _size(statements: Sequence[Statement]) -> int:
    """Roughly what `statements` occupy in memory."""
    values = (value for _, parameters in statements for value in parameters)
    return sum(64 + (len(value) if isinstance(value, str | bytes) else 0) for value in values)
