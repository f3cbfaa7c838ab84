"""What has been decided about tool results. Each row is keyed by a result's content."""

from typing import NamedTuple

from storage.ledger.base import Ledger
from storage.tables.keyed import KeyedTable

_MEMORY_BYTES = 16 * 2**20


class Pin(NamedTuple):
    """The verdict on a result, kept so that the result is shown in the same form on every turn."""

    decision: str
    artifact: str = ""
    handler: str = ""
    value: bytes = b""
    """What the model is shown. Empty where the result goes whole."""


class Receipt(NamedTuple):
    """For a result that a plugin or a relay had digested. It is counted when that digest reaches a model."""

    artifact: str
    size: int
    handler: str
    stock_size: int = 0
    """What the agent would have kept of it without Toolweir, where the plugin says."""
    booked: int = 0
    """The bytes that a relay has counted as saved already."""
    pin: str = ""
    """The key of the digest's pin, in hex."""


class Delivery(NamedTuple):
    """A model has answered the result of this call, so it is not new when a compaction keeps it."""

    content: bytes
    """A hash of the result, and then one of the turn that called for it, if that is known."""


class UntrustedMark(NamedTuple):
    """The client's warning before a text that came from outside. Reads of its artifact repeat it."""

    opening: bytes


class Pins(KeyedTable[Pin]):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger, "pins", Pin, _MEMORY_BYTES)

    def clear_memory(self, artifact_id: str) -> None:
        for key, pin in self._memory.items():
            if pin.artifact == artifact_id:
                self._memory.drop(key)

    def digests_of(self, artifact_id: str, limit: int = 50) -> list[Pin]:
        """Every digest that a model has been shown of it, the latest first. Raises LedgerError."""
        sql = f"{self._select} artifact = ? AND artifact != '' AND length(value) > 0 ORDER BY created DESC"
        return [Pin(*row[1:]) for row in self._ledger.query(f"{sql} LIMIT ?", (artifact_id, limit))]
