"""The one definition of what Toolweir saves: the prefill that a server was spared.

It is measured from what the agent would have sent without Toolweir. A server with a prefix cache reads each
text once, so each counts once.
"""

from collections.abc import Sequence
from typing import Any

from interceptors.conversation.estimates import Scale
from proxy.core.account import Account
from storage.tables.reports import Facts

COSTS = {"tools": "injected_tokens", "reads": "retrieved_tokens", "batches": "batch_tokens"}
# With fewer, the wait is mostly the network's and the first token's.
_LEAST_TIMED_TOKENS = 200


def of_call(account: Account) -> dict[str, Any]:
    """As members of its record."""
    tally, scale = account.work.tally, account.work.scale
    # A relay knows no model, so it had counted at the usual rate.
    kept_out = scale.of_tool_output(tally.kept_out_bytes) - Scale().of_tool_output(tally.booked_bytes)
    costs = {
        "injected_tokens": scale.of_text(tally.injected_bytes),
        "retrieved_tokens": scale.of_tool_output(tally.retrieved_bytes),
        "batch_tokens": sum(batch.prefill_tokens for batch in tally.batches),
    }
    tokens, seconds = _timed_prefill(account)
    totals = {"kept_out_tokens": kept_out, "saved_tokens": kept_out - sum(costs.values())}
    return costs | totals | {"timed_tokens": tokens, "timed_seconds": seconds}


def of_period(traffic: Sequence[Facts], totals: Facts, all_traffic: Sequence[Facts]) -> dict[str, Any]:
    """Rates are taken from `all_traffic`. A relay's savings go by the rate of all models together."""
    rates = {
        name: _rate([e for e in all_traffic if e["upstream"] == name])
        for name in {e["upstream"] for e in traffic}
    }
    overall, seconds, untimed = _rate(all_traffic), 0.0, 0
    has_prompts = {
        edge["upstream"] for edge in all_traffic if edge["input_tokens"] or edge["dialogue_tokens"]
    }
    for edge in traffic:
        if rate := rates[edge["upstream"]] or (edge["upstream"] not in has_prompts and overall):
            seconds += edge["saved_tokens"] / rate
        else:
            untimed += edge["saved_tokens"]
    costs = {name: totals[column] for name, column in COSTS.items()}
    facts = {
        "tokens": totals["saved_tokens"],
        "seconds": seconds if any(rates.values()) else None,
        "untimed_tokens": untimed,
        "tokens_per_second": {name: rate for name, rate in sorted(rates.items()) if rate},
        "kept_out": totals["kept_out_tokens"],
        **costs,
        "earlier": totals["saved_tokens"] - totals["kept_out_tokens"] + sum(costs.values()),
    }
    return facts | {"explanation": _explanation(facts)}


def _timed_prefill(account: Account) -> tuple[int, float]:
    """By the server's own clock, or else by the wait for a stream's first output."""
    tokens, seconds = 0, 0.0
    known = account.parent.prompt_tokens if account.parent and not account.work.tally.prefix_breaks else 0
    for each in account.work.rounds if account.work.context else ():
        usage = each.usage
        fresh, known = usage.input - (usage.cached if usage.reports_cache else known), usage.input
        took = usage.prefill_seconds or (each.first_output - each.started if each.first_output else 0)
        if fresh >= _LEAST_TIMED_TOKENS and took > 0:
            tokens, seconds = tokens + fresh, seconds + took
    return tokens, seconds


def _rate(edges: Sequence[Facts]) -> float | None:
    seconds = sum(edge["timed_seconds"] for edge in edges)
    return sum(edge["timed_tokens"] for edge in edges) / seconds if seconds else None


def _explanation(facts: Facts) -> list[str]:
    said, kept_out = [], facts["kept_out"]
    if kept_out < 0:
        said.append(
            "The agent would have cut these results shorter still, and lost what our digests show of them."
        )
    if facts["tokens"] < 0 <= kept_out and facts["batches"] > facts["tools"] + facts["reads"]:
        said.append(
            "Batches cost prefill to make room. Without them the agent would have compacted, at a cost "
            "that is not counted here."
        )
    elif facts["tokens"] < 0 <= kept_out:
        said.append(
            "Too little was shortened to pay for our tools, which each conversation reads once, and reads."
        )
    if facts["earlier"]:
        said.append(
            f"An earlier release recorded {facts['earlier']:,} of these tokens, by the size of whole outputs."
        )
    return said
