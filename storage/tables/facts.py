"""What a ledger knows about itself."""

from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger

FILES = "files"
"""The URL of the bucket that holds its artifacts. None stands for a folder."""
OWNERS_LOST = "owners lost"
"""Set when it is rebuilt, and until an admin says otherwise: what has no owner here may have had one."""


def read(ledger: Ledger, name: str) -> str | None:
    rows = ledger.query("SELECT value FROM facts WHERE name = ?", (name,))
    return (rows[0][0] or None) if rows else None


def setting(name: str, value: str | None) -> Statement:
    sql = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    return sql, (name, value or "")
