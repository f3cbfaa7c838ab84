"""Adds the replays up, into what `--json` prints."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from interceptors.conversation.estimates import Scale
from interceptors.dialects.base import Role
from proxy.cli.audit.finding import Problem
from proxy.cli.audit.replay import Replay
from proxy.telemetry import savings

PERCENTS = (50, 75, 90, 95, 99, 100)

_ARMS = ("without", "with")
_OF_AN_ARM = ("prompt_tokens", "prefill_tokens", "compactions", "overflows")
_OF_NAMES = ("used", "hidden_by_digests", "hidden_by_batches")


def build(replays: Sequence[Replay], problems: Sequence[Problem], window: int) -> dict[str, Any]:
    totals, sizes = _summed(each.totals for each in replays), _summed(each.sizes for each in replays)
    arms = {arm: _summed(each.arms[arm] for each in replays) for arm in _ARMS}
    results, tools = [pair for each in replays for pair in each.results], _tools(replays)
    tokens = Scale().of_text
    return {
        "window": window,
        "conversations": dict(Counter(each.agent for each in replays).most_common()),
        "replies": totals["replies"],
        "results": len(results),
        "shortened": sum(tool["shortened"] for tool in tools),
        "batches": totals["batches"],
        "avoided_prefill": _avoided_prefill(totals),
        **{name: {arm: arms[arm][name] for arm in _ARMS} for name in _OF_AN_ARM},
        "names": {name: sum(tool[name] for tool in tools) for name in _OF_NAMES}
        | {name: totals[name] for name in ("compacted_anyway", "using_replies", "hindered_replies")},
        "result_tokens": {
            arm: _percentiles(tokens(pair[place]) for pair in results) for place, arm in enumerate(_ARMS)
        },
        "conversation_tokens": _percentiles(tokens(each.sizes.total()) for each in replays),
        "largest_prompt_tokens": {
            arm: _percentiles(each.largest_prompts[arm] for each in replays) for arm in _ARMS
        },
        "context_tokens": {role.value: tokens(sizes[role.value]) for role in Role},
        "tools": tools,
        "signed_conversations": totals["signed"],
        "already_shortened": totals["already_shortened"],
        "problems": [{"path": str(each.path), "cause": each.cause} for each in problems],
    }


def _avoided_prefill(totals: Counter[str]) -> dict[str, Any]:
    """As the report defines it. No server is timed, and no model reads anything back."""
    columns = {column: totals[column] for column in ("kept_out_tokens", *savings.COSTS.values())}
    saved = totals["kept_out_tokens"] - sum(totals[column] for column in savings.COSTS.values())
    facts = savings.of_period([], columns | {"saved_tokens": saved}, [])
    return {name: facts[name] for name in ("tokens", "kept_out", "tools", "batches", "explanation")}


def _tools(replays: Sequence[Replay]) -> list[dict[str, Any]]:
    """Those with the most output come first."""
    tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in replays:
        for name, counts in each.tools.items():
            tools[name].update(counts)
    return [
        {"tool": name, "tokens": Scale().of_text(own["size"]), "shown_tokens": Scale().of_text(own["shown"])}
        | {column: own[column] for column in ("results", "shortened", *_OF_NAMES)}
        for name, own in sorted(tools.items(), key=lambda pair: (-pair[1]["size"], pair[0]))
    ]


def _percentiles(values: Iterable[int]) -> dict[str, int]:
    """By nearest rank."""
    ranked = sorted(values)
    return {f"p{n}": ranked[math.ceil(len(ranked) * n / 100) - 1] for n in PERCENTS if ranked}


def _summed(counters: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in counters:
        total.update(each)  # Unlike +, this keeps a negative count.
    return total
