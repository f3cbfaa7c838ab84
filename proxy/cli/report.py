"""`toolweir report`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from proxy.cli import options, terminal
from proxy.cli.stored import Location, located, opened_store
from proxy.core import units

Section = tuple[str, list[str], list[list[str]]]

_TOOLS_SHOWN = 15


@click.command()
@click.option(
    "--since",
    type=options.MOMENT,
    help="A date, or an age such as 7d. It counts from the start of that day, in UTC.",
)
@click.option("--caller", help="Only this caller's calls.")
@options.as_json
@located
def report(since: float | None, caller: str | None, as_json: bool, location: Location) -> None:
    """Say what fills contexts, what was saved, and what was sent.

    It reads the data folder, whether or not the proxy is running.
    """
    from interceptors.policy.model import LOCAL_USER
    from proxy.telemetry.report import build

    with opened_store(location) as store:
        facts = build(store.reports, since, caller)
        if caller == "unknown" and not facts["totals"]["calls"]:  # The report gives that name to the keyless.
            facts = build(store.reports, since, "")
    totals = facts["totals"]
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    elif not (totals["calls"] or totals["denials"] or totals["probes"]):
        click.echo(
            "No calls are recorded for that. Send some through `toolweir serve`, or widen the options."
        )
    else:
        click.echo("\n".join(_headlines(facts)))
        for title, columns, rows in _sections(facts):
            click.secho(f"\n{title}", bold=True)
            terminal.print_table(columns, rows) if rows else click.echo("None.")
        for name, keep in facts["suggested_keep_by_caller"].items():
            place = "the policy" if name == LOCAL_USER.name else f"callers.{name}"
            click.echo(
                f"\nThese tools made nine in ten calls. To send outlines of the others, add to {place}:"
            )
            click.echo(f"lazy_tools: {{enabled: true, keep: {json.dumps(keep)}}}")


def _headlines(facts: dict[str, Any]) -> Iterator[str]:
    totals = facts["totals"]
    period = f"since {facts['since'][:10]}" if facts["since"] else "on record"
    yield from _savings(facts["avoided_prefill"], totals)
    calls, errors, denials = totals["calls"], totals["errors"], totals["denials"]
    probes = f" Probes, which are not calls: {totals['probes']:,}." * bool(totals["probes"])
    yield f"Calls {period}: {calls:,}, of which {errors:,} failed. Denials: {denials:,}.{probes}"
    if tokens := totals["input_tokens"]:
        known = totals["cache_reported_tokens"]
        share = f"{totals['cached_tokens'] / known:.0%} cached" if known else "and no cache figure"
        among = f" of the {known:,} that came with a cache figure" * (0 < known < tokens)
        yield f"Upstreams reported {tokens:,} input tokens, {share}{among}."
    if possible := totals["possible_tokens"]:
        yield f"Where the mode forbade digests, they would have kept out about {possible:,} more."
    if totals["batches"] or totals["rereads"]:
        aged = units.counted(sum(each["results"] for each in facts["batches"]), "result")
        yield f"Batches: {totals['batches']:,}, which aged {aged}. Re-reads of those: {totals['rereads']:,}."
    if warm_ups := totals["warm_ups"]:
        yield f"Warm-ups: {warm_ups:,}, which took {totals['warm_up_seconds']:,.1f} s. They are not calls."


def _savings(saved: dict[str, Any], totals: dict[str, Any]) -> Iterator[str]:
    tokens, seconds, sign = saved["tokens"], saved["seconds"], -1 if saved["tokens"] < 0 else 1
    rates = ", ".join(f"{rate:,.0f} a second at {name}" for name, rate in saved["tokens_per_second"].items())
    time = f", or {sign * seconds:,.1f} s at the measured {rates}" if seconds is not None else ""
    yield f"Prefill {'added' if tokens < 0 else 'avoided'}: about {abs(tokens):,} tokens{time}."
    if untimed := saved["untimed_tokens"]:
        yield f"  No time is known for {abs(untimed):,} of them, since their server's rate is not known."
    yield (
        f"  Against what the agent would have sent, {units.counted(totals['digests'], 'digest')} "
        f"{'added' if saved['kept_out'] < 0 else 'kept out'} {abs(saved['kept_out']):,}. "
        f"Our tools cost {saved['tools']:,}, reads {saved['reads']:,}, "
        f"and batches {saved['batches']:,}."
    )
    yield from (f"  {sentence}" for sentence in saved["explanation"])


def _sections(facts: dict[str, Any]) -> Iterator[Section]:
    from proxy.telemetry.report import PERCENTS, PROMPT_PARTS

    sizes = facts["conversations"]
    labels = {"tokens": "As the model read it", "unshortened_tokens": "Without Toolweir (estimate)"}
    yield (
        f"Each conversation's largest prompt, in tokens (conversations: {sizes['count']:,})",
        ["", *(f">p{percent}" for percent in PERCENTS)],
        [[label, *(f"{n:,}" for n in sizes[key].values())] for key, label in labels.items() if sizes[key]],
    )
    if batches := facts["batches"]:
        yield (
            "Batches, by whether a warm-up hid their prefill (tokens are estimates)",
            ["", ">Batches", ">Results aged", ">Tokens freed", ">Prefill", ">Warm-ups took"],
            [*map(_batch_row, batches)],
        )
    yield (
        "What prompts were made of (estimates)",
        ["Caller", ">Tokens", ">System", ">Tool schemas", ">Tool output", ">Dialogue"],
        [
            [split["caller"], f"{total:,}", *(f"{split[part] / total:.0%}" for part in PROMPT_PARTS)]
            for split in facts["prompts"]
            if (total := sum(split[part] for part in PROMPT_PARTS))
        ],
    )
    yield (
        "Tools with the most output (tokens are estimates)",
        ["Tool", ">Results", ">Output", ">Largest", ">Tokens", ">Shown", ">Could save", ">Mean time"],
        [_tool_row(tool) for tool in facts["tools"][:_TOOLS_SHOWN]],
    )
    yield (
        "Tools that were offered and never used",
        ["Tool", "Caller", ">Schema, in every prompt"],
        [[tool["tool"], tool["caller"], units.show_size(tool["size"])] for tool in facts["unused_tools"]],
    )
    yield (
        "What left this machine",
        ["Caller", "Upstream", ">Sent", ">Tokens"],
        [
            [e["caller"], e["upstream"], units.show_size(e["bytes"]), f"{e['tokens']:,}"]
            for e in facts["left_machine"]
        ],
    )


def _batch_row(group: dict[str, Any]) -> list[str]:
    counts = [f"{group[name]:,}" for name in ("batches", "results", "freed_tokens", "prefill_tokens")]
    seconds = f"{group['warm_up_seconds']:,.1f} s" if group["warm_up_seconds"] else ""
    return [group["hiding"].replace("_", " ").capitalize(), *counts, seconds]


def _tool_row(tool: dict[str, Any]) -> list[str]:
    sizes = [units.show_size(tool[name]) for name in ("size", "largest")]
    tokens = [f"{tool[name]:,}" for name in ("tokens", "shown_tokens", "possible_tokens")]
    mean = f"{tool['seconds'] / tool['timed']:.2f} s" if tool["timed"] else ""
    return [tool["tool"], f"{tool['results']:,}", *sizes, *tokens, mean]
