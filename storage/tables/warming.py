"""Which servers are being warmed, so that a call in any process can end a warm-up in another."""

import contextlib
import hashlib

from storage.errors import LedgerError
from storage.ledger.base import Ledger
from storage.tables import facts


class Warming:
    """It does nothing unless the ledger is shared. While the ledger fails, no warm-up goes on."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @property
    def is_shared(self) -> bool:
        return self._ledger.is_shared

    def begin(self, address: str, mark: str) -> None:
        if self.is_shared:
            self._ledger.write([facts.setting(_name(address), mark)])

    def goes_on(self, address: str, mark: str) -> bool:
        return self._mark(address) == mark

    def stop(self, address: str, mark: str | None = None) -> None:
        """With a `mark`, only that warm-up."""
        if self.is_shared and (found := self._mark(address)) and mark in (None, found):
            self._ledger.write([("DELETE FROM facts WHERE name = ? AND value = ?", (_name(address), found))])

    def _mark(self, address: str) -> str | None:
        with contextlib.suppress(LedgerError):
            return None if self._ledger.problem else facts.read(self._ledger, _name(address))
        return None


def _name(address: str) -> str:
    """An address is hashed, since some services put a key in their path."""
    return f"warming {hashlib.sha256(address.encode()).hexdigest()[:16]}"
