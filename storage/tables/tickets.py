"""The calls that have or await a slot at a server, where several processes must agree on them."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from storage.ledger.base import Ledger
from storage.tables.holds import LEASE_SECONDS

_PUT = """INSERT INTO tickets VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET round = excluded.round, served = excluded.served, lease = excluded.lease"""


class Ticket(NamedTuple):
    id: str
    caller: str
    arrived: float
    round: int = 0
    """0 until it has a place in the queue."""
    is_served: bool = False


class Tickets:
    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._ledger, self._clock = ledger, clock
        self._process = secrets.token_hex(8)

    def exchange(
        self, address: str, own: Sequence[Ticket], advance: Callable[[Sequence[Ticket]], list[Ticket]]
    ) -> list[Ticket]:
        """Puts this process's tickets beside the others', and stores what `advance` makes of them all.

        A process that stops calling this loses its tickets when their leases end. Raises LedgerError.
        """
        # Some services put a key in their path.
        server, own_ids = hashlib.sha256(address.encode()).hexdigest()[:16], {each.id for each in own}
        with self._ledger.transaction(lock=f"slots at {server}") as ledger:
            now = self._clock()
            sql = "SELECT id, caller, arrived, round, served, process, lease FROM tickets WHERE server = ?"
            rows = {row[0]: row for row in ledger.execute(sql, (server,)).fetchall()}
            stored = {name: Ticket._make([*row[:4], bool(row[4])]) for name, row in rows.items()}
            others = [stored[name] for name, row in rows.items() if row[5] != self._process and row[6] > now]
            # Another process may have served one of ours, and we may have while the ledger was away.
            ours = [each if each.is_served else stored.get(each.id, each) for each in own]
            line = advance([*others, *ours])
            for name in rows.keys() - {each.id for each in line}:
                ledger.execute("DELETE FROM tickets WHERE id = ?", (name,))
            for each in line:
                process, lease = rows[each.id][5:] if each.id in rows else (self._process, 0)
                is_due = each.id in own_ids and lease < now + LEASE_SECONDS * 0.75
                if is_due or each != stored[each.id]:
                    lease = now + LEASE_SECONDS if is_due else lease
                    ledger.execute(_PUT, (*each[:4], int(each.is_served), process, lease, server))
        return line
