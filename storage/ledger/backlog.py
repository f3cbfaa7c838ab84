"""Writes on their way into the ledger. While it fails they wait here, in order."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from storage.errors import LedgerError, RejectedStatementError

log = logging.getLogger(__name__)

Statement = tuple[str, Sequence[Any]]

# A long backlog goes in as many short transactions, so that other processes' writes get their turns.
_STATEMENTS_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class _Write:
    statements: Sequence[Statement]
    durable: bool
    size: int


class Backlog:
    def __init__(self, name: str, capacity: int, commit: Callable[[list[Statement], bool], None]) -> None:
        """`commit` takes statements and whether they must be durable, and raises LedgerError."""
        self.is_stuck = False
        """Writes only join the queue, so that no call waits, until `catch_up` has emptied it."""
        self.lost = 0
        self._name = name
        self._room = capacity
        self._commit = commit
        self._writes: deque[_Write] = deque()
        self._queueing = threading.Lock()
        self._committing = threading.Lock()
        self._is_overflowing = False

    def add(self, statements: Sequence[Statement], durable: bool) -> None:
        write = _Write(statements, durable, _size(statements))
        with self._queueing:
            self._writes.append(write)
            self._room -= write.size
            if self.is_stuck:
                self._drop_the_oldest()
                return
        with self._committing:
            if not self.is_stuck:
                self._drain()

    def catch_up(self) -> bool:
        """True if all is written."""
        with self._committing:
            self._drain()
            return not self.is_stuck

    def abandon(self) -> None:
        if self._writes:
            log.error("%d writes of %s never reached the ledger, and are lost", len(self._writes), self._name)

    def _drain(self) -> None:
        most = _STATEMENTS_AT_ONCE
        while batch := self._take(most):
            try:
                statements = [statement for write in batch for statement in write.statements]
                self._commit(statements, any(write.durable for write in batch))
            except LedgerError as error:
                is_rejected = isinstance(error, RejectedStatementError)
                if is_rejected and len(batch) == 1:  # it can never succeed, and must not hold up the rest
                    self.lost += 1
                    log.error("a write of %s was dropped: %s", self._name, error)
                    continue
                with self._queueing:
                    self._writes.extendleft(reversed(batch))
                    self._room -= sum(write.size for write in batch)
                    if not is_rejected:
                        self.is_stuck = True
                        return
                most = 1

    def _take(self, statements: int) -> list[_Write]:
        batch = []
        with self._queueing:
            while self._writes and statements > 0:
                batch.append(write := self._writes.popleft())
                self._room += write.size
                statements -= len(write.statements) or 1
            if not batch:
                self.is_stuck = self._is_overflowing = False
        return batch

    def _drop_the_oldest(self) -> None:
        while self._room < 0:
            self._room += self._writes.popleft().size
            self.lost += 1
            if not self._is_overflowing:
                self._is_overflowing = True
                log.error(
                    "too many writes of %s wait for the ledger, so the oldest are being lost", self._name
                )


def _size(statements: Sequence[Statement]) -> int:
    """Roughly what `statements` occupy in memory."""
    return sum(sum(map(sys.getsizeof, parameters)) for _, parameters in statements)
