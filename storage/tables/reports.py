"""Reads the record of calls back. Totals come by whole days, so `since` counts from the start of its day."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from storage.ledger.base import Ledger
from storage.tables.calls import CALL_COLUMNS, RESULT_COLUMNS, SUMMED, TEXT_CHARACTERS
from storage.tables.records import WARM_UP, Hiding, day_of
from storage.text import to_column

Facts = dict[str, Any]

TRAFFIC_SUMS = (
    "calls", "denials", "errors", "bytes_that_left", "tokens_that_left", "seconds", *SUMMED, "warm_ups",
    "warm_up_seconds",
)  # fmt: skip
_BATCH_SUMS = ("results", "freed_tokens", "prefill_tokens", "warm_up_seconds", "warm_up_tokens")
_TOOL_SUMS = ("results", "digests", "size", "tokens", "shown_tokens", "possible_tokens", "seconds", "timed")
_CONVERSATION = """id, caller, upstream, model, session, started, last_call, calls, tokens,
    unshortened_tokens, batches, rereads"""
# A row without an occasion has been written only by a warm-up so far.
_WHOLE_BATCH = "occasion != ''"
# These have an index on the rows that are not empty, which SQLite uses only if the query says as much.
_SPARSE = ("lineage_trace", "conversation", "run", "session", "parent_edge")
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
            is_indexed = name in _SPARSE and equal[name] != ""
            wanted[f"{name} = ?" + f" AND {name} != ''" * is_indexed] = equal[name]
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
        """With its latest calls, warm-ups, results and batches, in the order they came."""
        if (totals := self.conversation_totals(name)) is None:
            return None
        sql = f"SELECT {', '.join(RESULT_COLUMNS)} FROM results WHERE conversation = ?"
        results = self._ledger.survey(f"{sql} ORDER BY rowid DESC LIMIT ?", [totals["id"], limit])
        sent = self.calls(limit, {"conversation": name})[::-1]
        calls = [each for each in sent if each["operation"] != WARM_UP]
        call_ids = {each["started"]: each["id"] for each in calls}
        batches = [each | {"call": call_ids.get(each["started"])} for each in self.batches(name, limit)]
        return totals | {
            "items": calls,
            "latest_warm_ups": [each for each in sent if each["operation"] == WARM_UP],
            "results": results[::-1],
            "latest_batches": batches,
        }

    def conversation_totals(self, name: str) -> Facts | None:
        where, values = _where({"id = ?": name})
        found = self._ledger.survey(f"SELECT {_CONVERSATION} FROM conversations {where}", values)
        return found[0] if found else None

    def batches(self, conversation: str, limit: int) -> list[Facts]:
        """The latest, in the order they were made. `started` is that of the call that made each."""
        where, values = _where({"conversation = ?": conversation})
        sql = f"SELECT * FROM batches {where} AND {_WHOLE_BATCH} ORDER BY created DESC LIMIT ?"
        return [
            row | {"hiding": Hiding(row["hiding"]).label, "follows_prompt": bool(row["follows_prompt"])}
            for row in reversed(self._ledger.survey(sql, [*values, limit]))
        ]

    def batch_totals(self, since: float, caller: str | None) -> list[Facts]:
        """One for each degree of hiding that there has been, the hidden first."""
        where, values = _where({"started >= ?": since, "caller = ?": caller})
        columns = f"hiding, count(*) AS batches, {_sums(_BATCH_SUMS)}"
        sql = f"SELECT {columns} FROM batches {where} AND {_WHOLE_BATCH} GROUP BY 1 ORDER BY 1 DESC"
        return [row | {"hiding": Hiding(row["hiding"]).label} for row in self._ledger.survey(sql, values)]

    def revisions_naming(self, artifact_id: str, caller: str | None, limit: int) -> list[bytes]:
        """The entries of the latest sets that name it, the oldest first. A set has other results' too."""
        quoted = "key IN (SELECT key FROM quotes WHERE artifact = ?)"
        own = "conversation IN (SELECT id FROM conversations WHERE caller = ?)"
        where, values = _where({quoted: artifact_id, own: caller})
        sql = f"SELECT entries FROM revisions {where} ORDER BY created DESC LIMIT ?"
        return [row["entries"] for row in reversed(self._ledger.survey(sql, [*values, limit]))]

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
