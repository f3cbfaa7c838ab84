"""One reader for each agent. A file is known by its content, whatever its name."""

import sqlite3
from collections.abc import Sequence

from proxy.cli.audit.files import Row
from proxy.cli.audit.readers import claude, codex, hermes, opencode, pi
from proxy.cli.audit.transcript import Transcript


def sessions_in(database: sqlite3.Connection) -> list[str] | None:
    """None for another program's database."""
    if _has(database, hermes.TABLES):
        return hermes.sessions(database)
    return opencode.sessions(database) if _has(database, opencode.TABLES) else None


def from_database(database: sqlite3.Connection, session: str) -> Transcript:
    return (hermes.read if _has(database, hermes.TABLES) else opencode.read)(database, session)


def from_lines(rows: Sequence[Row]) -> Transcript | None:
    """None for another program's file."""
    for is_own, read in ((claude.is_own, claude.read), (codex.is_own, codex.read), (pi.is_own, pi.read)):
        if any(map(is_own, rows)):
            return read(rows)
    return None


def _has(database: sqlite3.Connection, tables: set[str]) -> bool:
    return tables <= {row["name"] for row in database.execute("SELECT name FROM sqlite_master")}
