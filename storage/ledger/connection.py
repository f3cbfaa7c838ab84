"""What SQLite's connections and PostgreSQL's have in common."""

from collections.abc import Sequence
from typing import Any, Protocol

Row = tuple[Any, ...]


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    @property
    def description(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...


def slots(rows: int, width: int) -> str:
    """The placeholders for that many rows of values."""
    return ", ".join([f"({', '.join('?' * width)})"] * rows)
