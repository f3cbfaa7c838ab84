"""What each caller is using of a route's limits, where several processes or a restart must not lose count."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from storage.ledger.base import Ledger
from storage.tables.records import DAY, day_of

Edge = tuple[str, str]
"""A caller and an upstream."""

MINUTE = 60
LEASE_SECONDS = 15
"""A killed process's calls count as open for this long."""
# A run that was never seen to end is forgotten after this long.
_RUN_SECONDS = 7 * DAY

# `traffic` has every call, a moment late. `spending` has the calls of limited routes at once.
_TOKENS = """SELECT coalesce(max(tokens), 0) FROM (
    SELECT charged_tokens AS tokens FROM traffic WHERE day = ? AND caller = ? AND upstream = ?
    UNION ALL SELECT tokens FROM spending WHERE day = ? AND caller = ? AND upstream = ?) AS counts"""
_SPEND = f"""INSERT INTO spending VALUES (?, ?, ?, ? + ({_TOKENS}))
    ON CONFLICT (caller, upstream) DO UPDATE SET day = excluded.day, tokens = excluded.tokens"""
_OF_EDGE = "FROM holds WHERE caller = ? AND upstream = ?"


@dataclass(frozen=True, slots=True)
class Use:
    open_calls: int
    starts: Sequence[float]
    """Of the last minute's calls, in order."""
    tokens_today: int


class Holds:
    """Every method but those that begin and end a run raises LedgerError."""

    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._ledger = ledger
        self._clock = clock

    def take(self, hold: str, edge: Edge, calls: int, allow: Callable[[Use, float], None]) -> None:
        """`allow` is given the use so far and the time, and raises to refuse. No other call comes between."""
        refusal = None
        with self._ledger.transaction(lock=_lock(edge)) as ledger:
            now = self._clock()
            ledger.execute(f"DELETE {_OF_EDGE} AND started <= ? AND lease <= ?", (*edge, now - MINUTE, now))
            sql = f"SELECT calls, started, lease {_OF_EDGE} ORDER BY started"
            rows = ledger.execute(sql, edge).fetchall()
            [(tokens,)] = ledger.execute(_TOKENS, (day_of(now), *edge) * 2).fetchall()
            starts = [started for count, started, _ in rows if started > now - MINUTE for _ in range(count)]
            try:
                allow(Use(sum(count for count, _, lease in rows if lease > now), starts, tokens), now)
            except Exception as error:  # raising it inside the transaction would close the connection
                refusal = error
            else:
                row = (hold, *edge, calls, now, now + LEASE_SECONDS)
                ledger.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, '')", row)
        if refusal:
            raise refusal

    def end(self, hold: str, edge: Edge, tokens: int, *, keep_start: bool) -> None:
        """Before the call is recorded, or its tokens could count twice."""
        ending = "UPDATE holds SET lease = 0" if keep_start else "DELETE FROM holds"
        day = day_of(self._clock())
        with self._ledger.transaction(lock=_lock(edge)) as ledger:
            ledger.execute(f"{ending} WHERE id = ?", (hold,))
            if tokens:
                ledger.execute(_SPEND, (*edge, day, tokens, *(day, *edge) * 2))

    def begin_run(self, edge: Edge, run: str) -> None:
        """It counts as an open call until `end_run`."""
        now = self._clock()
        row = (secrets.token_hex(12), *edge, now + _RUN_SECONDS, run)
        self._ledger.write(
            [
                (f"DELETE {_OF_EDGE} AND run != '' AND (run = ? OR lease <= ?)", (*edge, run, now)),
                ("INSERT INTO holds VALUES (?, ?, ?, 1, 0, ?, ?) ON CONFLICT DO NOTHING", row),
            ]
        )

    def end_run(self, edge: Edge, run: str) -> None:
        self._ledger.write([(f"DELETE {_OF_EDGE} AND run = ?", (*edge, run))])

    def runs(self) -> list[tuple[Edge, str]]:
        sql = "SELECT caller, upstream, run FROM holds WHERE run != '' AND lease > ?"
        return [
            ((caller, upstream), run) for caller, upstream, run in self._ledger.query(sql, (self._clock(),))
        ]

    def renew(self, holds: Collection[str]) -> None:
        with self._ledger.transaction() as ledger:
            for hold in holds:
                sql = "UPDATE holds SET lease = ? WHERE id = ? AND lease > 0"
                ledger.execute(sql, (self._clock() + LEASE_SECONDS, hold))


def _lock(edge: Edge) -> str:
    return "limits of {} at {}".format(*edge)
