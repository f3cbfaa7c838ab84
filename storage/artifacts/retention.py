"""Removing artifacts: by age, for room, or on request. Age always counts from the last use."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from storage.errors import StoreError

if TYPE_CHECKING:  # --help needs `Retention`, and must not wait for SQLite and zstd
    from storage.artifacts.catalogue import Artifact, Catalogue
    from storage.artifacts.files import Files
    from storage.ledger.base import Ledger

# A conversation that was left overnight may still go on, so its artifacts aren't evicted for room.
LIVE_SECONDS = 24 * 3600
_ABANDONED_WRITE_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Retention:
    seconds: float | None = None
    max_bytes: int | None = None


class Pruner:
    def __init__(
        self, ledger: Ledger, catalogue: Catalogue, files: Files, clock: Callable[[], float]
    ) -> None:
        self._ledger = ledger
        self._catalogue = catalogue
        self._files = files
        self._clock = clock
        self._removing = threading.Lock()
        """Calls that all make room wait here, and not on each other's rows."""

    def due(self, retention: Retention, incoming: int = 0) -> list[Artifact]:
        """What has expired, and what must go to fit `incoming` bytes. Live artifacts never do."""
        now = self._clock()
        expiry = -math.inf if retention.seconds is None else now - retention.seconds
        excess = 0
        if retention.max_bytes is not None:
            excess = self._catalogue.totals()[1] + incoming - retention.max_bytes
        due = []
        for artifact in self._catalogue.least_used(max(expiry, now - LIVE_SECONDS) if excess > 0 else expiry):
            if artifact.last_used >= expiry and excess <= 0:
                break
            due.append(artifact)
            excess -= artifact.stored_size
        return due

    def prune(self, retention: Retention) -> list[Artifact]:
        """Remove what is due. Ids, grants and pins stay, so that a resent conversation reads the same."""
        pruned = [artifact for artifact in self.due(retention) if self._remove(artifact)]
        self._files.remove_unfinished(self._clock() - _ABANDONED_WRITE_SECONDS)
        return pruned

    def make_room(self, retention: Retention, incoming: int, *, only_check: bool = False) -> None:
        if retention.max_bytes is None:
            return
        due = self.due(retention, incoming)
        staying = self._catalogue.totals()[1] - sum(artifact.stored_size for artifact in due)
        if staying + incoming > retention.max_bytes:
            raise StoreError(
                f"the store is full: artifacts in use hold {staying:,} of its {retention.max_bytes:,} bytes, "
                f"and this one needs {incoming:,}; raise --max-bytes"
            )
        for artifact in () if only_check else due:
            self._remove(artifact)

    def forget(self, artifact: Artifact) -> None:
        """Remove every trace: the files, the grants, and the digests, stubs and rounds that quote it."""
        with self._ledger.transaction(durable=True) as ledger:
            for sql in (
                "DELETE FROM pins WHERE artifact = ? AND artifact != '' AND length(value) > 0",
                "DELETE FROM rounds WHERE key IN (SELECT key FROM quotes WHERE artifact = ?)",
                "DELETE FROM revisions WHERE key IN (SELECT key FROM quotes WHERE artifact = ?)",
                "DELETE FROM released_pins WHERE key IN (SELECT key FROM quotes WHERE artifact = ?)",
                "DELETE FROM quotes WHERE artifact = ?",
                "DELETE FROM grants WHERE artifact = ?",
                "DELETE FROM artifacts WHERE id = ?",
            ):
                ledger.execute(sql, (artifact.id,))
            self._remove_files(artifact)
        self._ledger.erase_deleted()

    def _remove(self, artifact: Artifact) -> bool:
        # The files go while the artifact's row is locked, and only if nobody has used the artifact meanwhile.
        with self._removing, self._ledger.transaction() as ledger:
            unused = ledger.execute(
                "UPDATE artifacts SET state = 'pruned' WHERE id = ? AND last_used = ? AND state != 'pruned'",
                (artifact.id, artifact.last_used),
            ).rowcount
            if unused:
                self._remove_files(artifact)
        return bool(unused)

    def _remove_files(self, artifact: Artifact) -> None:
        for name in artifact.files:
            self._files.remove(name)
