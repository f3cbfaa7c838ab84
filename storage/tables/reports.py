"""Reads the record of calls back. Totals come by whole days, so `since` counts from the start of its day."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from storage.ledger.base import Ledger
from storage.ledger.connection import slots
from storage.tables.calls import CALL_COLUMNS, RESULT_COLUMNS, SUMMED, TEXT_CHARACTERS
from storage.tables.records import WARM_UP, Category, Hiding, day_of
from storage.text import to_column

Facts = dict[str, Any]

TRAFFIC_SUMS = (
    "calls", "denials", "errors", "probes", "bytes_that_left", "tokens_that_left", "seconds", *SUMMED,
    "warm_ups", "warm_up_seconds",
)  # fmt: skip
_BATCH_SUMS = ("results", "freed_tokens", "prefill_tokens", "warm_up_seconds", "warm_up_tokens")
_TOOL_SUMS = ("results", "digests", "size", "tokens", "shown_tokens", "possible_tokens", "seconds", "timed")
_CONVERSATION = """id, caller, upstream, model, session, started, last_call, calls, tokens,
    unshortened_tokens, batches, rereads"""
# A row without an occasion has been written only by a warm-up so far.
_WHOLE_BATCH = "occasion != ''"
# These have an index on the rows that are not empty, which SQLite uses only if the query says as much.
_SPARSE = ("lineage_trace", "conversation", "run", "session", "parent_edge")
ORDERS = {"newest": "id DESC", "oldest": "id", "slowest": "seconds DESC, id DESC"}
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
        categories: Sequence[Category] = (),
        order: str = "newest",
        offset: int = 0,
    ) -> list[Facts]:
        """A page of calls, in one of the `ORDERS`. `equal` gives values for some of the columns."""
        wanted: dict[str, object] = {"started < ?": until, "id < ?": before}
        for name in filter(equal.__contains__, CALL_COLUMNS):
            is_indexed = name in _SPARSE and equal[name] != ""
            wanted[f"{name} = ?" + f" AND {name} != ''" * is_indexed] = equal[name]
        if since is not None:
            wanted["+started >= ?"] = since  # the plus keeps SQLite from sorting all of a long period
            wanted["id >= (SELECT min(id) FROM calls INDEXED BY calls_by_age WHERE started >= ?)"] = since
        where, values = _where(wanted)
        if categories:  # For several, an expression keeps SQLite from sorting all of their rows.
            where += (
                f" AND {'(category || ?)' if categories[1:] else 'category'} IN {slots(1, len(categories))}"
            )
            values += [*[""] * bool(categories[1:]), *map(str, categories)]
        is_brief = equal and _BRIEF.issuperset(equal) and not categories and order != "slowest"
        page = f"SELECT id FROM calls {'INDEXED BY calls_in_brief' * bool(is_brief)} {where}"
        page += f" ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?"
        sql = f"SELECT id, {', '.join(CALL_COLUMNS)} FROM calls WHERE id IN ({page}) ORDER BY {ORDERS[order]}"
        rows = self._ledger.survey(sql, [*values, limit, offset])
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
        self, limit: int, caller: str | None = None, before: float | None = None, offset: int = 0
    ) -> list[Facts]:
        where, values = _where({"caller = ?": caller, "last_call < ?": before, "tokens + 0 > ?": 0})
        sql = f"SELECT {_CONVERSATION} FROM conversations {where} ORDER BY last_call DESC LIMIT ? OFFSET ?"
        return self._ledger.survey(sql, [*values, limit, offset])

    def conversation(self, name: str, limit: int, skipped_results: int = 0) -> Facts | None:
        """With its latest calls, warm-ups, results and batches, in the order they came."""
        if (totals := self.conversation_totals(name)) is None:
            return None
        own = "FROM results WHERE conversation = ?"
        sql = f"SELECT rowid AS id, {', '.join(RESULT_COLUMNS)} {own} ORDER BY rowid DESC LIMIT ? OFFSET ?"
        results = self._ledger.survey(sql, [totals["id"], limit, skipped_results])
        [count] = self._ledger.survey(f"SELECT count(*) AS result_count {own}", [totals["id"]])
        sent = self.calls(limit, {"conversation": name})[::-1]
        calls = [each for each in sent if each["operation"] != WARM_UP]
        call_ids = {each["started"]: each["id"] for each in calls}
        batches = [each | {"call": call_ids.get(each["started"])} for each in self.batches(name, limit)]
        return (
            totals
            | count
            | {
                "items": calls,
                "latest_warm_ups": [each for each in sent if each["operation"] == WARM_UP],
                "results": results[::-1],
                "latest_batches": batches,
                "other_artifacts": self._other_artifacts(totals["id"], limit),
            }
        )

    def _other_artifacts(self, conversation: str, limit: int) -> list[Facts]:
        """Those that no result's row names. One that went whole is stored only when it is aged."""
        sql = """SELECT id, raw_size AS size, (
                SELECT min(arguments) FROM grants WHERE artifact = id
                AND caller IN (SELECT caller FROM conversations WHERE id = ?)
            ) AS arguments
            FROM artifacts WHERE id IN (SELECT artifact FROM appearances WHERE place = ?)
            AND id NOT IN (SELECT artifact FROM results WHERE conversation = ?) ORDER BY 3, 1 LIMIT ?"""
        return self._ledger.survey(sql, [*[conversation] * 3, limit])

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

    def conversations_with(self, artifact_id: str, caller: str | None, limit: int) -> list[Facts]:
        """Those in which it has appeared, the latest first."""
        appeared = "id IN (SELECT place FROM appearances WHERE artifact = ?)"
        where, values = _where({appeared: artifact_id, "caller = ?": caller})
        sql = f"SELECT {_CONVERSATION} FROM conversations {where} ORDER BY last_call DESC LIMIT ?"
        return self._ledger.survey(sql, [*values, limit])

    def results_of(self, conversation: str, artifact_id: str) -> list[Facts]:
        where, values = _where({"conversation = ?": conversation, "artifact = ?": artifact_id})
        return self._ledger.survey(f"SELECT pin, shown_size FROM results {where} ORDER BY rowid", values)

    def revisions_in(self, conversation: str, artifact_id: str) -> list[bytes]:
        """The entries of its sets that name the artifact, the oldest first."""
        turns = self._ledger.survey(
            "SELECT DISTINCT revisions FROM turns WHERE conversation = ?", [conversation]
        )
        sql = "SELECT key, entries FROM revisions WHERE key IN (SELECT key FROM quotes WHERE artifact = ?)"
        places = {}
        for row in self._ledger.survey(sql, [artifact_id]):
            if (at := max((turn["revisions"].find(row["key"]) for turn in turns), default=-1)) >= 0:
                places[row["entries"]] = at
        return sorted(places, key=places.__getitem__)

    def conversation_sizes(self, since: float, caller: str | None, percents: Sequence[int]) -> Facts:
        """Percentiles, by nearest rank, of each conversation's largest prompt, with and without Toolweir."""
        where, values = _where({"last_call >= ?": since, "caller = ?": caller})
        counting = f"SELECT count(*) AS count FROM conversations {where} AND tokens > 0"
        [sizes] = self._ledger.survey(counting, values)
        for column in ("tokens", "unshortened_tokens"):
            source = f"conversations INDEXED BY conversations_by_{column} {where} ORDER BY {column} DESC"
            sql, sizes[column] = f"SELECT {column} FROM {source} LIMIT 1 OFFSET ?", {}
            for percent in percents if sizes["count"] else ():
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
