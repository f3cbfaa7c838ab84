"""Pins: decisions that must come out the same every time a conversation is resent.

The ledger is the authority, since other processes share it. Memory stands in while it fails.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from storage.artifacts.originals import ID_PATTERN
from storage.errors import LedgerError
from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger
from storage.recent import Recent

_MEMORY_BYTES = 16 * 2**20
_ENTRY_BYTES = 200
_WAITING_SHORT_CUTS = 256


@dataclass(frozen=True, slots=True)
class Pin:
    key: bytes
    value: bytes
    sources: Sequence[str] = ()
    """The artifacts that `value` quotes. Forgetting one of them removes the pin."""


class Pins:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._memory: Recent[bytes, bytes] = Recent(_MEMORY_BYTES, lambda value: len(value) + _ENTRY_BYTES)
        self._short_cuts: deque[Pin] = deque(maxlen=_WAITING_SHORT_CUTS)
        self._claiming = threading.Lock()

    @property
    def reachable(self) -> bool:
        """False while a missing pin may be one that we just can't read."""
        return self._ledger.problem is None

    @property
    def complete(self) -> bool:
        """Also false while it may have been lost: with a damaged ledger, or in a long outage."""
        return self.reachable and not self._ledger.has_gaps

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        rows, use_memory = self._ledger.recall_each("SELECT key, value FROM pins WHERE key IN ({keys})", keys)
        found = dict[bytes, bytes](rows)
        if use_memory:
            found |= {key: value for key in keys if (value := self._memory.get(key)) is not None}
        self._memory.put_all(found)
        return found

    def quoting(self, artifact_id: str, limit: int = 50) -> list[bytes]:
        sql = "SELECT value FROM pin_sources JOIN pins ON pin = key WHERE artifact = ? ORDER BY created DESC"
        return [value for (value,) in self._ledger.query(f"{sql} LIMIT ?", (artifact_id, limit))]

    def claim(self, pins: Sequence[Pin], *, were_missing: bool = False) -> dict[bytes, bytes]:
        """Set each pin unless it is set. The first writer wins: returns the values of those that lost.

        `were_missing` says that they have just been looked for, which saves a query.
        """
        with self._claiming:
            lost = {} if were_missing and self.reachable else self.get([pin.key for pin in pins])
            free, now = [pin for pin in pins if pin.key not in lost], time.time()
            self._write(free, "NOTHING", now)
            # Another process may have come between the read and the write, even with the same value.
            with contextlib.suppress(LedgerError):
                sql = "SELECT key, value FROM pins WHERE created != ? AND key IN ({keys})"
                beaten = dict[bytes, bytes](self._ledger.query_each(sql, [pin.key for pin in free], now))
                self._memory.put_all(beaten)
                lost |= beaten
        return lost

    def carry_on(self, pin: Pin) -> None:
        """For a short cut to a value that is pinned already. It goes with the next write."""
        self._short_cuts.append(pin)

    def flush(self) -> None:
        self._write([], "NOTHING", time.time())

    def replace(self, pins: Sequence[Pin]) -> None:
        self._write(pins, "UPDATE SET value = excluded.value", time.time())

    def write_back(self) -> None:
        """Give a rebuilt ledger the pins that it lacks. Memory has no sources, so the ids named stand in."""
        self._ledger.write(
            [
                statement
                for key, value in self._memory.items()
                for statement in _statements(Pin(key, value, _ids_in(value)), "NOTHING", time.time())
            ]
        )

    def _write(self, pins: Iterable[Pin], on_conflict: str, now: float) -> None:
        statements: list[Statement] = []
        for pin in sorted(pins, key=lambda pin: pin.key):  # so that two writers lock rows in one order
            self._memory.put(pin.key, pin.value)
            statements += _statements(pin, on_conflict, now)
        with contextlib.suppress(IndexError):
            while True:
                statements += _statements(self._short_cuts.popleft(), "NOTHING", now)
        if statements:
            self._ledger.write(statements)


def _statements(pin: Pin, on_conflict: str, now: float) -> list[Statement]:
    insert = f"INSERT INTO pins VALUES (?, ?, ?) ON CONFLICT (key) DO {on_conflict}"
    link = "INSERT INTO pin_sources VALUES (?, ?) ON CONFLICT DO NOTHING"
    return [
        (insert, (pin.key, pin.value, now)),
        *((link, (source, pin.key)) for source in pin.sources),
    ]


def _ids_in(value: bytes) -> list[str]:
    return list(set(ID_PATTERN.findall(value.decode("latin-1"))))
