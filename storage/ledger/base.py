"""The ledger, whichever database holds it: queries, and writes that outlast a failure.

Statements are in the SQL that SQLite and PostgreSQL share, with `?` for a parameter.
"""

import abc
import contextlib
import enum
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from storage.errors import LedgerError, NewerLedgerError
from storage.ledger.backlog import Backlog, Statement
from storage.ledger.connection import Connection, Row
from storage.ledger.migrations import MIGRATIONS, Step

log = logging.getLogger(__name__)

TOTALS_LOCK = "totals"
"""For writes to running totals. Two that met the same rows in different orders would deadlock."""

# Memory for writes that wait for the ledger to come back: thousands of digests, and thousands of calls.
_BACKLOG_BYTES, _RECORDS_BYTES = 32 * 2**20, 32 * 2**20
# Each process tries again every second, and a server may take a few more to let it in.
_CATCH_UP_SECONDS = 5


class Reader(enum.Enum):
    """Each has its own connection, so that a call never waits behind a slow query."""

    CALL = enum.auto()
    REPORT = enum.auto()
    UPKEEP = enum.auto()


class Ledger(abc.ABC):
    """Opens on first use, and again after a failure, so a ledger that comes back is picked up."""

    def __init__(self, label: str) -> None:
        self.label = label
        """Where it is, with no secret."""
        self.is_shared = False
        """Whether other processes serve calls from it. Whoever starts them sets this."""
        self.problem: str | None = None
        self.set_aside: list[Path] = []
        """Damaged forerunners. While there is one, a row that is missing may have been lost with it."""
        self.on_replaced: list[Callable[[], None]] = []
        """Called when a new ledger has taken this one's place, to write what memory still holds."""
        self.is_stopping = False
        """Set this to cut short all work that goes in steps."""
        self._stepping = threading.Lock()
        self._next_step = 0.0
        self._failures = 0
        self._last_problem = -math.inf
        self._needs_repair = False
        # Apart, so that a flood of call records neither delays a pin nor pushes one out.
        self._decisions = Backlog("decisions", _BACKLOG_BYTES, partial(self._try_commit, ""))
        self._records = Backlog("call records", _RECORDS_BYTES, partial(self._try_commit, TOTALS_LOCK))

    @property
    def failures(self) -> int:
        return self._failures + self._decisions.lost + self._records.lost

    @property
    def behind(self) -> bool:
        """Whether some pins, turns or grants exist only in memory."""
        return self._needs_repair or self._decisions.is_stuck

    @property
    def has_gaps(self) -> bool:
        """Whether a row that is missing may be one that can't be read now, or that has been lost."""
        return bool(self.problem or self.set_aside or self._decisions.lost)

    @property
    def failed_lately(self) -> bool:
        """If so, other processes may still hold rows that they could not write."""
        return bool(self.problem) or time.monotonic() - self._last_problem < _CATCH_UP_SECONDS

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._reading(Reader.CALL) as connection:
            return connection.execute(sql, parameters).fetchall()

    def scan(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """For a query of pruning or other upkeep."""
        with self._reading(Reader.UPKEEP) as connection:
            return connection.execute(sql, parameters).fetchall()

    def survey(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """For a report's query. Rows come with their columns' names."""
        with self._reading(Reader.REPORT) as connection:
            cursor = connection.execute(sql, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    @abc.abstractmethod
    def query_each(self, sql: str, keys: Sequence[Any], *leading: Any) -> list[Row]:
        """Run `sql`, whose last parameter is written `IN ({keys})`, over any number of keys."""

    def recall(self, query: Callable[[], list[Row]]) -> tuple[list[Row], bool]:
        """Runs a query for rows that memory holds too. Also says whether memory must fill in."""
        was_behind, failures = self.behind, self._failures
        try:
            rows = query()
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

    @contextlib.contextmanager
    def step(self, lock: str) -> Iterator[Connection]:
        """A transaction of a long job. After each, other writers have the ledger for as long as it took."""
        time.sleep(max(self._next_step - time.monotonic(), 0))
        if self.is_stopping:
            raise LedgerError("Toolweir is stopping")
        with self._stepping:
            with self.transaction(lock=lock) as connection:
                began = time.monotonic()
                yield connection
            self._next_step = 2 * time.monotonic() - began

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
            self.problem, self._last_problem = None, time.monotonic()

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
    def damaged_copies(self) -> list[Path]:
        """The folders that hold its damaged forerunners."""

    @abc.abstractmethod
    def empty_log(self) -> bool:
        """Drops what the log still has of deleted rows. False if a reader keeps it from that."""

    @abc.abstractmethod
    def erase_deleted(self) -> None:
        """As far as the database allows, leave no byte of deleted rows on its disk. It may take a while."""

    @abc.abstractmethod
    def _reading(self, reader: Reader) -> contextlib.AbstractContextManager[Connection]: ...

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
        self._last_problem = time.monotonic()
        return problem


def latest_schema() -> int:
    return len(MIGRATIONS)


def steps_after(version: int, label: str) -> list[Step]:
    """The steps that bring a ledger with this schema up to date."""
    if version > len(MIGRATIONS):
        raise NewerLedgerError(
            f"the ledger {label} has schema {version}, and this release knows up to "
            f"{len(MIGRATIONS)}: upgrade Toolweir, or choose another --data folder or ledger"
        )
    return [step for migration in MIGRATIONS[version:] for step in migration]
