"""One data folder, and the parts of storage that live in it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from storage.artifacts import Artifacts
from storage.calls import Calls
from storage.catalogue import Catalogue
from storage.errors import LedgerError, NewerLedgerError
from storage.evals import Evals
from storage.files import Files
from storage.history import History
from storage.ledger import Ledger
from storage.pins import Pins
from storage.retention import Pruner, Retention


class Store:
    """Nothing touches the disk until it is used."""

    def __init__(
        self, folder: Path, retention: Retention | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        files = Files(folder / "artifacts")
        self._clock = clock
        self.ledger = Ledger(folder / "ledger.sqlite")
        self.catalogue = Catalogue(self.ledger)
        self.pruner = Pruner(self.ledger, self.catalogue, files, clock)
        self.artifacts = Artifacts(files, self.catalogue, self.pruner, retention or Retention(), clock)
        self.pins = Pins(self.ledger)
        self.calls = Calls(self.ledger)
        self.evals = Evals(self.ledger)
        self.history = History(self.ledger)

    @property
    def problems(self) -> dict[str, str]:
        parts = {"store": self.artifacts.problem, "ledger": self.ledger.problem}
        return {part: problem for part, problem in parts.items() if problem}

    def start(self) -> None:
        """Migrate, and look for faults. Only a ledger from a later release stops us."""
        try:
            self.catalogue.totals()
        except NewerLedgerError:
            raise
        except LedgerError:
            pass
        self.artifacts.probe()

    def recover(self) -> None:
        self.ledger.catch_up()
        if self.artifacts.problem:
            self.artifacts.probe()

    def sweep(self) -> None:
        """Apply the retention settings. What a failure leaves is due again at the next sweep."""
        retention = self.artifacts.retention
        with contextlib.suppress(LedgerError, OSError):
            self.pruner.prune(retention)
        if retention.seconds is not None:
            self.calls.prune(self._clock() - retention.seconds)

    def close(self) -> None:
        self.ledger.close()
