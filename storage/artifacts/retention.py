"""Pruning artifacts, by age or for room. Age always counts from the last use."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from storage.errors import LedgerError, StoreError

if TYPE_CHECKING:  # --help needs `Retention`, and must not wait for SQLite and zstd
    from storage.artifacts.catalogue import Artifact, Catalogue
    from storage.artifacts.files import Files
    from storage.ledger.base import Ledger
    from storage.ledger.connection import Connection

# A conversation that was left overnight may still go on, so its artifacts aren't evicted for room.
LIVE_SECONDS = 24 * 3600
_ABANDONED_WRITE_SECONDS = 3600
# One transaction prunes for this long at most, since calls may be waiting for the ledger.
_STEP_SECONDS, _STEP_ARTIFACTS = 0.05, 200
# Adding up the store's size reads every row. Doing so once for each such share that is written keeps the
# cost of a write the same in a store of any size.
_UNMEASURED_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class Retention:
    seconds: float | None = None
    max_bytes: int | None = None


class Pruned(NamedTuple):
    artifacts: int
    size: int

    @classmethod
    def of(cls, artifacts: Iterable[Artifact]) -> Pruned:
        sizes = [artifact.stored_size for artifact in artifacts]
        return cls(len(sizes), sum(sizes))


class Pruner:
    """Methods raise LedgerError or OSError."""

    def __init__(
        self,
        ledger: Ledger,
        catalogue: Catalogue,
        files: Files,
        clock: Callable[[], float],
        erase_quotes: Callable[[Connection, Sequence[str]], None],
    ) -> None:
        self._ledger = ledger
        self._catalogue = catalogue
        self._files = files
        self._clock = clock
        self._erase_quotes = erase_quotes
        self._making_room = threading.Lock()
        """Calls take turns, so that each finds the room that it has made."""
        self._size = 0
        """As it was last measured, with what this process has added and pruned since."""
        self._unmeasured = math.inf
        self._being_written = 0

    def due(self, retention: Retention) -> Iterator[Artifact]:
        """What has expired, and what must go for the rest to fit. Nothing in use is evicted for room."""
        now = self._clock()
        expiry = -math.inf if retention.seconds is None else now - retention.seconds
        excess = 0 if retention.max_bytes is None else self._catalogue.totals()[1] - retention.max_bytes
        for artifact in self._catalogue.least_used(max(expiry, now - LIVE_SECONDS) if excess > 0 else expiry):
            if artifact.last_used >= expiry and excess <= 0:
                return
            yield artifact
            excess -= artifact.stored_size

    def prune(self, retention: Retention) -> Pruned:
        """Ids and grants stay, so that a resent original comes back as the same artifact."""
        pruned = Pruned.of(self._remove(self.due(retention)))
        self._files.remove_unfinished(self._clock() - _ABANDONED_WRITE_SECONDS)
        if retention.max_bytes is not None:
            self._measure()
        return pruned

    def check_room(self, retention: Retention, incoming: int) -> None:
        """Raises StoreError unless that many bytes would fit."""
        if retention.max_bytes is not None:
            self._measure()
            self._to_evict(retention.max_bytes, incoming)

    @contextlib.contextmanager
    def room_for(self, retention: Retention, incoming: int) -> Iterator[None]:
        """Raises StoreError if there is none. The block writes those bytes, and tells the catalogue."""
        with self._making_room:
            # Without the ledger the store's size is unknown. Overshooting it harms less than refusing.
            with contextlib.suppress(LedgerError):
                if retention.max_bytes is not None:
                    self._make_room(retention.max_bytes, incoming)
            self._being_written += incoming
        written = 0
        try:
            yield
            written = incoming
        finally:
            with self._making_room:
                self._being_written -= incoming
                self._size += written
                self._unmeasured += written

    def _make_room(self, max_bytes: int, incoming: int) -> None:
        if self._unmeasured + incoming > _UNMEASURED_SHARE * max_bytes:
            self._size, self._unmeasured = self._catalogue.totals()[1], 0
        while evicted := self._to_evict(max_bytes, incoming):
            freed = Pruned.of(self._remove(evicted)).size
            self._size -= freed
            if freed == Pruned.of(evicted).size:  # Otherwise some were used or pruned meanwhile.
                return

    def _measure(self) -> None:
        """Calls go on meanwhile, so what they add is counted on top."""
        before = self._size
        size = self._catalogue.totals()[1]
        with self._making_room:
            self._size, self._unmeasured = size + max(self._size - before, 0), 0

    def _to_evict(self, max_bytes: int, incoming: int) -> list[Artifact]:
        """A call frees no more than it adds. If the store is over its limit, the sweep sees to the rest."""
        size, evicted = self._size + self._being_written, []
        lacking = min(size + incoming - max_bytes, incoming)
        unused = self._catalogue.least_used(self._clock() - LIVE_SECONDS)
        while lacking > 0:
            if (artifact := next(unused, None)) is None:
                raise StoreError(
                    f"the store is full: artifacts in use hold {size:,} of its {max_bytes:,} bytes, "
                    f"and this one needs {incoming:,}; raise --max-bytes"
                )
            evicted.append(artifact)
            lacking -= artifact.stored_size
            size -= artifact.stored_size
        return evicted

    def _remove(self, artifacts: Iterable[Artifact]) -> Iterator[Artifact]:
        """Gives those that nobody has used meanwhile, which are the ones that went."""
        waiting: deque[Artifact] = deque()
        for artifact in artifacts:
            waiting.append(artifact)
            if len(waiting) == _STEP_ARTIFACTS:
                yield from self._step(waiting)
        while waiting:
            yield from self._step(waiting)

    def _step(self, waiting: deque[Artifact]) -> list[Artifact]:
        sql = "UPDATE artifacts SET state = 'pruned' WHERE id = ? AND last_used = ? AND state != 'pruned'"
        removed = []
        with self._ledger.step("pruning") as ledger:
            deadline = time.monotonic() + _STEP_SECONDS
            while waiting and time.monotonic() < deadline:
                artifact = waiting.popleft()
                # The files go while the row is locked, so that none goes that has just been stored again.
                if ledger.execute(sql, (artifact.id, artifact.last_used)).rowcount:
                    for name in artifact.files:
                        self._files.remove(name)
                    removed.append(artifact)
            if removed:
                self._erase_quotes(ledger, [artifact.id for artifact in removed])
        return removed
