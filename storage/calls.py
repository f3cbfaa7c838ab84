"""The ledger's record of calls and denials, and their totals by day. It holds no credential."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from storage.ledger import Ledger, Statement
from storage.text import to_column

DAY = 86_400
_TEXT_CHARACTERS, _TASK_CHARACTERS = 500, 20_000


@dataclass(frozen=True, slots=True, kw_only=True)
class CallRecord:
    started: float
    seconds: float = 0
    caller: str = ""
    upstream: str = ""
    method: str = ""
    path: str = ""
    operation: str = ""
    model: str = ""
    """As the caller named it."""
    resolved_model: str = ""
    status: int = 0
    outcome: str = ""
    denied: bool = False
    error: str = ""
    host: str = ""
    left_machine: bool = False
    rounds: int = 0
    received_bytes: int = 0
    sent_bytes: int = 0
    reply_bytes: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    charged_tokens: int = 0
    """What counts against a route's daily limit: an estimate, if the upstream reported none."""
    run: str = ""
    session: str = ""
    lineage_trace: str = ""
    edge: str = ""
    parent_edge: str = ""
    hop: int | None = None
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Traffic:
    """Totals for the calls from one caller to one upstream."""

    caller: str
    upstream: str
    calls: int
    denials: int
    sent_bytes: int
    bytes_that_left: int
    tokens: int
    tokens_that_left: int
    last_call: float


COLUMNS = {field.name: field.type for field in fields(CallRecord)}
_VALUES = attrgetter(*COLUMNS)
_INSERT = f"INSERT INTO calls ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
_SUMS = [field.name for field in fields(Traffic)][2:-1]
_ADD_TRAFFIC = (
    f"INSERT INTO traffic VALUES ({', '.join('?' * (len(_SUMS) + 4))}) ON CONFLICT (day, caller, upstream) "
    f"DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in _SUMS)}, "
    "last_call = max(last_call, excluded.last_call)"
)


def day_of(seconds: float) -> int:
    """Days are UTC's."""
    return int(seconds // DAY)


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, records: Sequence[CallRecord]) -> None:
        self._ledger.write([statement for record in records for statement in _statements(record)])

    def newest(
        self,
        limit: int,
        equal: Mapping[str, object] | None = None,
        *,
        since: float | None = None,
        until: float | None = None,
        before: int | None = None,
    ) -> dict[int, CallRecord]:
        """A page of calls by id, the last to end first. `equal` gives values for some of the columns."""
        wanted: dict[str, object] = {"started >= ?": since, "started < ?": until, "id < ?": before}
        wanted |= {f"{name} = ?": value for name, value in (equal or {}).items() if name in COLUMNS}
        conditions = {test: value for test, value in wanted.items() if value is not None}
        # SQLite uses a partial index only if the query repeats its condition.
        hint = " AND lineage_trace != ''" if (equal or {}).get("lineage_trace") else ""
        rows = self._ledger.query(
            f"SELECT id, {', '.join(COLUMNS)} FROM calls WHERE {' AND '.join(conditions) or 'true'}{hint} "
            "ORDER BY id DESC LIMIT ?",
            [
                *(to_column(v, _TEXT_CHARACTERS) if isinstance(v, str) else v for v in conditions.values()),
                limit,
            ],
        )
        return {row[0]: _record(row[1:]) for row in rows}

    def traffic(self, since: float = 0) -> list[Traffic]:
        """From the start of the day of `since`."""
        sums = ", ".join(f"sum({name})" for name in _SUMS)
        rows = self._ledger.query(
            f"SELECT caller, upstream, {sums}, max(last_call) FROM traffic WHERE day >= ? GROUP BY 1, 2",
            (day_of(since),),
        )
        return [Traffic(*row) for row in rows]

    def prune(self, before: float) -> None:
        self._ledger.write(
            [
                ("DELETE FROM calls WHERE started < ?", (before,)),
                ("DELETE FROM traffic WHERE day < ?", (day_of(before),)),
            ]
        )


def _statements(call: CallRecord) -> list[Statement]:
    row = [
        to_column(value, _TASK_CHARACTERS if name == "task" else _TEXT_CHARACTERS)
        if isinstance(value, str)
        else value
        for name, value in zip(COLUMNS, _VALUES(call), strict=True)
    ]
    sent, tokens, left = call.sent_bytes, call.charged_tokens, call.left_machine
    sums = (not call.denied, call.denied, sent, sent * left, tokens, tokens * left)
    edge = (day_of(call.started + call.seconds), call.caller, call.upstream)
    return [(_INSERT, row), (_ADD_TRAFFIC, (*edge, *sums, call.started))]


def _record(row: Sequence[Any]) -> CallRecord:
    values: dict[str, Any] = dict(zip(COLUMNS, row, strict=True))
    values |= {name: bool(values[name]) for name, kind in COLUMNS.items() if kind is bool}
    return CallRecord(**values)
