"""The ledger's record of calls. It holds sizes and outcomes, never content or credentials."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields

from storage.ledger import Ledger
from storage.text import to_column


@dataclass(frozen=True, slots=True)
class CallRecord:
    started: float
    seconds: float
    caller: str
    upstream: str
    method: str
    path: str
    model: str
    status: int
    outcome: str
    rounds: int
    received_bytes: int
    sent_bytes: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int


_COLUMNS = [field.name for field in fields(CallRecord)]
_INSERT = f"INSERT INTO calls ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, records: Iterable[CallRecord]) -> None:
        rows = ([to_column(v, 300) if isinstance(v, str) else v for v in astuple(r)] for r in records)
        self._ledger.write([(_INSERT, row) for row in rows])

    def prune(self, before: float) -> None:
        self._ledger.write([("DELETE FROM calls WHERE started < ?", (before,))])
