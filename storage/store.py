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
        self.damaged_artifacts = 0
        self.ledger.on_replaced += [lambda: self.catalogue.write_back(files.size), self.pins.write_back]

    @property
    def problems(self) -> dict[str, str]:
        parts = {"store": self.artifacts.problem, "ledger": self.ledger.problem}
        return {part: problem for part, problem in parts.items() if problem}

    @property
    def warnings(self) -> dict[str, str]:
        """Damage that has been done. The store works, and sending calls elsewhere would mend nothing."""
        found = {}
        if self.damaged_artifacts:
            found["damaged_artifacts"] = (
                f"damaged artifacts: {self.damaged_artifacts:,}; toolweir artifacts verify lists them"
            )
        if aside := self.ledger.set_aside:
            found["damaged_ledger"] = f"the ledger was rebuilt, and the damaged one is kept in {aside[-1]}"
        return found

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
        self.count_damage()
        self.ledger.repair()
        self.ledger.catch_up()
        if self.artifacts.problem:
            self.artifacts.probe()

    def count_damage(self) -> None:
        """The ledger has the count, since another process may have found the damage, or mended it."""
        if not self.ledger.problem:
            with contextlib.suppress(LedgerError):
                self.damaged_artifacts = self.catalogue.count_corrupt()

    def sweep(self) -> None:
        """Apply the retention settings. What a failure leaves is due again at the next sweep."""
        retention = self.artifacts.retention
        with contextlib.suppress(LedgerError, OSError):
            self.pruner.prune(retention)
        if retention.seconds is not None:
            self.calls.prune(self._clock() - retention.seconds)

    def close(self) -> None:
        self.ledger.close()
