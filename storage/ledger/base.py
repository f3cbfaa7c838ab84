"""The ledger, whichever database holds it: queries, and writes that outlast a failure.

Statements are in the SQL that SQLite and PostgreSQL share, with `?` for a parameter.
"""

import abc
import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from storage.errors import LedgerError, NewerLedgerError
from storage.ledger.backlog import Backlog, Statement
from storage.ledger.migrations import MIGRATIONS

log = logging.getLogger(__name__)

Row = tuple[Any, ...]

TOTALS_LOCK = "totals"
"""For writes to running totals. Two that met the same rows in different orders would deadlock."""

# Memory for writes that wait for the ledger to come back: thousands of digests, and thousands of calls.
_BACKLOG_BYTES, _RECORDS_BYTES = 32 * 2**20, 32 * 2**20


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
        self.set_aside: list[Path] = []
        """Damaged forerunners. While there is one, a row that is missing may have been lost with it."""
        self.on_replaced: list[Callable[[], None]] = []
        """Called when a new ledger has taken this one's place, to write what memory still holds."""
        self._failures = 0
        self._needs_repair = False
        # Apart, so that a flood of call records neither delays a pin nor pushes one out.
        self._decisions = Backlog("pins and grants", _BACKLOG_BYTES, partial(self._try_commit, ""))
        self._records = Backlog("call records", _RECORDS_BYTES, partial(self._try_commit, TOTALS_LOCK))

    @property
    def failures(self) -> int:
        return self._failures + self._decisions.lost + self._records.lost

    @property
    def behind(self) -> bool:
        """Whether some pins or grants exist only in memory."""
        return self._needs_repair or self._decisions.is_stuck

    @property
    def has_gaps(self) -> bool:
        """Whether some pins or grants may have been lost."""
        return bool(self.set_aside or self._decisions.lost)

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

    def recall_each(self, sql: str, keys: Sequence[Any], *leading: Any) -> tuple[list[Row], bool]:
        """`query_each`, for rows that memory holds too. Also says whether memory must fill in."""
        was_behind, failures = self.behind, self._failures
        try:
            rows = self.query_each(sql, keys, *leading)
        except LedgerError:
            return [], True
        # This very query may have found another process's new ledger, which lacks what only we remember.
        return rows, was_behind or self.behind or self._failures != failures

    @abc.abstractmethod
    def transaction(
        self, *, durable: bool = False, lock: str = ""
    ) -> contextlib.AbstractContextManager[Connection]:
        """Any commit survives a killed process. A `durable` one also survives a power cut.

        Transactions that name the same `lock` run one after another, in all processes.
        """

    def write(self, statements: Sequence[Statement], *, durable: bool = False) -> None:
        """Commit `statements` together, or keep them, in order, until the ledger works again."""
        self._decisions.add(statements, durable)

    def record(self, statements: Sequence[Statement]) -> None:
        """The same, for call records and their totals."""
        self._records.add(statements, False)

    def catch_up(self) -> None:
        """After a failure, find out whether the ledger works again, and write what has waited."""
        stuck = [backlog for backlog in (self._decisions, self._records) if backlog.is_stuck]
        if not (stuck or self.problem) or not all(backlog.catch_up() for backlog in stuck):
            return
        if not stuck:
            try:
                self._try_commit("", [], False)
            except LedgerError:
                return
        if self.problem and not self._holds_writes_back:
            log.info("the ledger works again")
            self.problem = None

    def close(self) -> None:
        self.catch_up()
        for backlog in (self._decisions, self._records):
            backlog.abandon()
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

    @property
    def _holds_writes_back(self) -> bool:
        return self.behind or self._records.is_stuck

    def _commit(self, statements: Iterable[Statement], durable: bool, lock: str) -> None:
        with self.transaction(durable=durable, lock=lock) as connection:
            for sql, parameters in statements:
                connection.execute(sql, parameters)

    def _try_commit(self, lock: str, statements: list[Statement], durable: bool) -> None:
        if self._needs_repair:  # what went into a damaged file might not come out again
            raise LedgerError(self.problem)
        self._commit(statements, durable, lock)

    def _fail(self, cause: str, *, quietly: bool = False) -> str:
        problem = f"the ledger {self.label} can't be used: {cause}"
        if not (self.problem or quietly):
            log.warning("%s", problem)
        self.problem = problem
        self._failures += 1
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
