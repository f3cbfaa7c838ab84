"""Prunes the ledger's old rows.

It works in short steps and never through the backlog, where a long deletion that timed out would hold up
every write. Functions raise LedgerError.
"""

from storage.ledger.base import TOTALS_LOCK, Ledger
from storage.ledger.connection import slots
from storage.tables import quotes
from storage.tables.records import DAY, day_of

HANDLE_SECONDS = 30 * DAY
_ROWS_AT_ONCE, _CONVERSATIONS_AT_ONCE = 2000, 50


def prune_records(ledger: Ledger, before: float) -> None:
    """The calls before that time, and all of each conversation that has had none since."""
    _prune_conversations(ledger, before)
    for table, column, limit in (
        ("calls", "started", before),
        ("results", "started", before),
        ("deliveries", "created", before),
        ("offered_tools", "seen", before),
        ("traffic", "day", day_of(before)),
        ("tool_totals", "day", day_of(before)),
        ("batches", "started", day_of(before) * DAY),  # They stay with the totals that count them.
    ):
        _prune(ledger, table, column, limit)
    # A pin does not name its conversation, so it stays while any is left that had begun by then.
    [(begun,)] = ledger.scan("SELECT min(started) FROM conversations")
    _prune(ledger, "pins", "created", min(before, begun or before), "artifact = ''")
    [(newest,)] = ledger.scan("SELECT max(created) FROM released_pins")
    if newest is not None and newest < before:
        _prune(ledger, "released_pins", "created", before)


def prune_handles(ledger: Ledger, now: float) -> None:
    _prune(ledger, "handles", "created", now - HANDLE_SECONDS)
    _prune(ledger, "deliveries", "created", now - HANDLE_SECONDS)


def _prune_conversations(ledger: Ledger, before: float) -> None:
    ended = f"SELECT id FROM conversations WHERE last_call < ? LIMIT {_CONVERSATIONS_AT_ONCE}"
    while names := [name for (name,) in ledger.scan(ended, (before,))]:
        with ledger.step(TOTALS_LOCK) as step:
            quotes.erase_in_conversations(step, names)
            for table, column in (
                ("turns", "conversation"),
                ("appearances", "place"),
                ("conversations", "id"),
            ):
                step.execute(f"DELETE FROM {table} WHERE {column} IN {slots(1, len(names))}", names)


def _prune(ledger: Ledger, table: str, column: str, limit: float, only: str = "true") -> None:
    rows = f"FROM {table} WHERE {only} AND {column}"
    while oldest := ledger.scan(f"SELECT {column} {rows} < ? ORDER BY 1 LIMIT {_ROWS_AT_ONCE}", (limit,)):
        with ledger.step(TOTALS_LOCK) as step:
            step.execute(f"DELETE {rows} <= ?", oldest[-1])
