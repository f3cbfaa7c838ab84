"""The report: what fills contexts, what Toolweir saved or would save, and what left the machine."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from proxy.core.descriptions import timestamp
from proxy.telemetry import savings
from storage.tables.records import DAY, day_of
from storage.tables.reports import TRAFFIC_SUMS, Facts, Reports

PERCENTS = (50, 75, 90, 95)
PROMPT_PARTS = ("system_tokens", "schema_tokens", "tool_output_tokens", "dialogue_tokens")
_MAX_TOOLS = 200
_KEPT_SHARE = 0.9
_LEFT = {"caller": "caller", "upstream": "upstream", "bytes": "bytes_that_left", "tokens": "tokens_that_left"}


def build(reports: Reports, since: float | None, caller: str | None) -> dict[str, Any]:
    """This blocks. Token counts are estimates, except the input, cached and output ones in `totals`."""
    start = day_of(since or 0) * DAY
    traffic = reports.traffic(start, caller)
    by_caller = groupby(traffic, itemgetter("caller"))
    prompts = ({"caller": name} | _summed(list(edges), PROMPT_PARTS) for name, edges in by_caller)
    totals = _summed(traffic, TRAFFIC_SUMS)
    return {
        "since": timestamp(start) if since else None,
        "avoided_prefill": savings.of_period(traffic, totals, reports.traffic(start) if caller else traffic),
        "totals": totals,
        "conversations": reports.conversation_sizes(start, caller, PERCENTS),
        "batches": reports.batch_totals(start, caller),
        "prompts": [split for split in prompts if any(split[part] for part in PROMPT_PARTS)],
        "tools": reports.tools(start, caller, _MAX_TOOLS),
        "unused_tools": reports.unused_tools(start, caller, _MAX_TOOLS),
        "suggested_keep": _worth_keeping(reports.uses_of_offered_tools(start, caller)),
        "suggested_keep_by_caller": {
            name: keep
            for name in sorted({edge["caller"] for edge in traffic})
            if (keep := _worth_keeping(reports.uses_of_offered_tools(start, name)))
        },
        "left_machine": [
            {key: edge[column] for key, column in _LEFT.items()}
            for edge in traffic
            if edge["bytes_that_left"]
        ],
    }


def _worth_keeping(uses: dict[str, int]) -> list[str]:
    """The fewest tools that account for most calls. Loading any other costs a round, once a conversation."""
    kept, missing = [], _KEPT_SHARE * sum(uses.values())
    for tool, count in uses.items():
        if missing > 0:
            kept.append(tool)
            missing -= count
    return kept


def _summed(rows: Sequence[Facts], columns: Sequence[str]) -> Facts:
    return {name: sum(row[name] for row in rows) for name in columns}
