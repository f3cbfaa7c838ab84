"""Reads the record of calls back. Totals come by whole days, so `since` counts from the start of its day."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from storage.ledger.base import Ledger
from storage.tables.calls import CALL_COLUMNS, RESULT_COLUMNS, SUMMED, TEXT_CHARACTERS
from storage.tables.records import day_of
from storage.text import to_column

Facts = dict[str, Any]

TRAFFIC_SUMS = ("calls", "denials", "errors", "bytes_that_left", "tokens_that_left", *SUMMED)
_TOOL_SUMS = ("results", "digests", "size", "tokens", "shown_tokens", "possible_tokens", "seconds", "timed")
_CONVERSATION = "id, caller, upstream, model, session, started, last_call, calls, tokens, unshortened_tokens"
# These have an index on the rows that are not empty, which SQLite uses only if the query says as much.
_SPARSE = ("lineage_trace", "conversation", "run")
_BRIEF = frozenset(["caller", "upstream", "operation", "model", "status", "outcome"])


class Reports:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def calls(
        self,
        limit: int,
        equal: Mapping[str, object],
        *,
        since: float | None = None,
        until: float | None = None,
        before: int | None = None,
    ) -> list[Facts]:
        """A page of calls, the last to end first. `equal` gives values for some of the columns."""
        wanted: dict[str, object] = {"started < ?": until, "id < ?": before}
        for name in filter(equal.__contains__, CALL_COLUMNS):
            wanted[f"{name} = ?" + f" AND {name} != ''" * (name in _SPARSE)] = equal[name]
        if since is not None:
            wanted["+started >= ?"] = since  # the plus keeps SQLite from sorting all of a long period
            wanted["id >= (SELECT min(id) FROM calls INDEXED BY calls_by_age WHERE started >= ?)"] = since
        where, values = _where(wanted)
        brief = "INDEXED BY calls_in_brief" if equal and _BRIEF.issuperset(equal) else ""
        page = f"SELECT id FROM calls {brief} {where} ORDER BY id DESC LIMIT ?"
        sql = f"SELECT id, {', '.join(CALL_COLUMNS)} FROM calls WHERE id IN ({page}) ORDER BY id DESC"
        rows = self._ledger.survey(sql, [*values, limit])
        return [row | {flag: bool(row[flag]) for flag in ("denied", "left_machine")} for row in rows]

    def traffic(self, since: float = 0, caller: str | None = None) -> list[Facts]:
        """Totals for each caller and upstream."""
        where, values = _where({"day >= ?": day_of(since), "caller = ?": caller})
        columns = f"caller, upstream, {_sums(TRAFFIC_SUMS)}, max(last_call) AS last_call"
        sql = f"SELECT {columns} FROM traffic {where} GROUP BY 1, 2 ORDER BY 1, 2"
        return self._ledger.survey(sql, values)

    def tools(self, since: float, caller: str | None, limit: int) -> list[Facts]:
        """Those with the most output first."""
        where, values = _where({"day >= ?": day_of(since), "caller = ?": caller})
        columns = f"tool, {_sums(_TOOL_SUMS)}, max(largest) AS largest"
        sql = f"SELECT {columns} FROM tool_totals {where} GROUP BY 1 ORDER BY sum(size) DESC, 1 LIMIT ?"
        return self._ledger.survey(sql, [*values, limit])

    def unused_tools(self, since: float, caller: str | None, limit: int) -> list[Facts]:
        """Offered to a model and never answered, those with the longest definitions first."""
        where, values = _where({"seen >= ?": since, "caller = ?": caller})
        used = "SELECT caller, tool FROM tool_totals WHERE day >= ?"
        sql = f"SELECT caller, tool, size FROM offered_tools {where} AND (caller, tool) NOT IN ({used})"
        return self._ledger.survey(f"{sql} ORDER BY size DESC, 1, 2 LIMIT ?", [*values, day_of(since), limit])

    def uses_of_offered_tools(self, since: float, caller: str | None) -> dict[str, int]:
        """The most used first."""
        where, values = _where({"day >= ?": day_of(since), "caller = ?": caller})
        offered = "(caller, tool) IN (SELECT caller, tool FROM offered_tools)"
        sql = f"SELECT tool, sum(results) AS uses FROM tool_totals {where} AND {offered}"
        rows = self._ledger.survey(f"{sql} GROUP BY 1 ORDER BY 2 DESC, 1", values)
        return {row["tool"]: row["uses"] for row in rows}

    def conversations(
        self, limit: int, caller: str | None = None, before: float | None = None
    ) -> list[Facts]:
        where, values = _where({"caller = ?": caller, "last_call < ?": before})
        sql = f"SELECT {_CONVERSATION} FROM conversations {where} ORDER BY last_call DESC LIMIT ?"
        return self._ledger.survey(sql, [*values, limit])

    def conversation(self, name: str, limit: int) -> Facts | None:
        """With its latest calls and results, in the order they came."""
        where, values = _where({"id = ?": name})
        if not (found := self._ledger.survey(f"SELECT {_CONVERSATION} FROM conversations {where}", values)):
            return None
        sql = f"SELECT {', '.join(RESULT_COLUMNS)} FROM results WHERE conversation = ?"
        results = self._ledger.survey(f"{sql} ORDER BY rowid DESC LIMIT ?", [*values, limit])
        return found[0] | {"items": self.calls(limit, {"conversation": name})[::-1], "results": results[::-1]}

    def conversation_sizes(self, since: float, caller: str | None, percents: Sequence[int]) -> Facts:
        """Percentiles, by nearest rank, of each conversation's largest prompt, with and without Toolweir."""
        where, values = _where({"last_call >= ?": since, "caller = ?": caller})
        [sizes] = self._ledger.survey(f"SELECT count(*) AS count FROM conversations {where}", values)
        for column in ("tokens", "unshortened_tokens"):
            source = f"conversations INDEXED BY conversations_by_{column} {where} ORDER BY {column} DESC"
            sql, sizes[column] = f"SELECT {column} FROM {source} LIMIT 1 OFFSET ?", {}
            for percent in percents:
                above = sizes["count"] - math.ceil(sizes["count"] * percent / 100)
                for row in self._ledger.survey(sql, [*values, above]):
                    sizes[column][f"p{percent}"] = row[column]
        return sizes


def _where(conditions: Mapping[str, object]) -> tuple[str, list[object]]:
    """Those whose value is None are left out."""
    given = {test: value for test, value in conditions.items() if value is not None}
    values = [
        to_column(value, TEXT_CHARACTERS) if isinstance(value, str) else value for value in given.values()
    ]
    return f"WHERE {' AND '.join(given) or 'true'}", values


def _sums(columns: Sequence[str]) -> str:
    return ", ".join(f"sum({name}) AS {name}" for name in columns)
