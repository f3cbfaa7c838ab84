"""The audit, for a person to read."""

import textwrap
from collections.abc import Iterator
from typing import Any

import click

from proxy.cli import terminal
from proxy.cli.audit.agent import COMPACTS_AT
from proxy.cli.audit.figures import PERCENTS
from proxy.cli.report import Section
from proxy.core.units import counted

_TOOLS_SHOWN = 10
_WIDTH = 100
_ROLES = {"system": "Instructions and tool schemas", "user": "The user", "assistant": "Replies and calls"}
_COMPARED = {
    "prompt_tokens": "Prompt tokens, over all requests",
    "prefill_tokens": "Prefill, with that after compactions",
    "compactions": "Compactions",
    "overflows": "Prompts too large even so",
}


def show(facts: dict[str, Any]) -> None:
    for line in _headlines(facts):
        click.echo(textwrap.fill(line, _WIDTH, subsequent_indent="  "))
    for title, columns, rows in _sections(facts):
        if rows:
            click.secho(f"\n{title}", bold=True)
            terminal.print_table(columns, rows)
    click.secho("\nHow far to trust this", bold=True)
    for line in _cautions(facts):
        click.echo(textwrap.fill(line, _WIDTH, initial_indent="- ", subsequent_indent="  "))


def _headlines(facts: dict[str, Any]) -> Iterator[str]:
    agents, saved, names = facts["conversations"], facts["avoided_prefill"], facts["names"]
    yield (
        f"Replayed {counted(sum(agents.values()), 'conversation')} "
        f"({', '.join(f'{agent} {count:,}' for agent, count in agents.items())}), "
        f"with {counted(facts['results'], 'tool result')}, at a window of {facts['window']:,} tokens."
    )
    yield f"Prefill {'added' if saved['tokens'] < 0 else 'avoided'}: about {abs(saved['tokens']):,} tokens."
    yield (
        f"  Against what the agent sent, shortening {counted(facts['shortened'], 'result')} kept out "
        f"{saved['kept_out']:,}. Our tools cost {saved['tools']:,}, and batches {saved['batches']:,}."
    )
    yield from (f"  {sentence}" for sentence in saved["explanation"])
    without, with_us = facts["compactions"]["without"], facts["compactions"]["with"]
    yield f"Compactions: {with_us:,} with Toolweir, and {without:,} without. Batches: {facts['batches']:,}."
    if with_us < without and facts["prompt_tokens"]["with"] > facts["prompt_tokens"]["without"]:
        yield "  Prompts add up to more with Toolweir, since fewer compactions leave more history in them."
    if not names["used"]:
        yield "Hidden and then used: nothing to judge, since no call took a name from a result."
        return
    yield (
        f"Hidden and then used: {_hidden(names):,} of the {counted(names['used'], 'name')} that the agent "
        f"took from results ({_hidden(names) / names['used']:.1%})."
    )
    if _hidden(names):
        yield (
            f"  Digests hid {names['hidden_by_digests']:,}, and batches {names['hidden_by_batches']:,}. "
            f"The model would have had to read back in {names['hindered_replies']:,} of its "
            f"{facts['replies']:,} replies. Without Toolweir, a compaction would have dropped "
            f"{names['compacted_anyway']:,} of those names, unless its summary kept them."
        )


def _sections(facts: dict[str, Any]) -> Iterator[Section]:
    yield (
        "At this window",
        ["", ">Without Toolweir", ">With", ">Change"],
        [
            _compared(label, facts[name]["without"], facts[name]["with"])
            for name, label in _COMPARED.items()
            if name != "overflows" or any(facts[name].values())
        ],
    )
    sizes = {
        "A result": facts["result_tokens"]["without"],
        "A result, as first shown": facts["result_tokens"]["with"],
        "A whole conversation": facts["conversation_tokens"],
        "Its largest prompt": facts["largest_prompt_tokens"]["without"],
        "The same, with Toolweir": facts["largest_prompt_tokens"]["with"],
    }
    yield (
        "Sizes, in tokens",
        ["", *(f">p{percent}" for percent in PERCENTS[:-1]), ">Largest"],
        [[label, *(f"{n:,}" for n in row.values())] for label, row in sizes.items() if row],
    )
    yield (
        "What fills the context",
        ["", ">Tokens", ">Share", ">Results", ">Shortened", ">Shown"],
        _parts(facts),
    )
    affected = sorted(filter(_hidden, facts["tools"]), key=_hidden, reverse=True)[:_TOOLS_SHOWN]
    columns = ("used", "hidden_by_digests", "hidden_by_batches")
    yield (
        "Tools whose results had the hidden names",
        ["Tool", ">Names used", ">Hidden by digests", ">By batches"],
        [[tool["tool"], *(f"{tool[column]:,}" for column in columns)] for tool in affected],
    )


def _compared(label: str, without: int, with_us: int) -> list[str]:
    return [label, f"{without:,}", f"{with_us:,}", f"{with_us / without - 1:+.1%}" if without else ""]


def _parts(facts: dict[str, Any]) -> list[list[str]]:
    context, tools = facts["context_tokens"], facts["tools"]
    total = sum(context.values())

    def row(label: str, tokens: int, group: list[dict[str, Any]]) -> list[str]:
        sums = (sum(tool[name] for tool in group) for name in ("results", "shortened", "shown_tokens"))
        return [label, f"{tokens:,}", f"{tokens / total:.0%}", *(f"{n:,}" if group else "" for n in sums)]

    rows = [row(label, context[role], []) for role, label in _ROLES.items()]
    rows.append(row("Tool results", sum(tool["tokens"] for tool in tools), tools))
    rows += [row(f"- {tool['tool']}", tool["tokens"], [tool]) for tool in tools[:_TOOLS_SHOWN]]
    if rest := tools[_TOOLS_SHOWN:]:
        rows.append(row(f"- {counted(len(rest), 'other tool')}", sum(tool["tokens"] for tool in rest), rest))
    return rows


def _cautions(facts: dict[str, Any]) -> Iterator[str]:
    yield (
        "Tokens are estimates, at four bytes each, without images or reasoning. Instructions and tool "
        "schemas are taken to be of the agent's usual size."
    )
    yield (
        f"Compactions are simulated, at {COMPACTS_AT:.0%} of the window, with Toolweir and without. "
        "Writing their summaries is not counted."
    )
    yield (
        "The model answers as recorded. A real one would read some results back, at a cost that is not "
        "counted, and may miss things that are not names."
    )
    if signed := facts["signed_conversations"]:
        yield f"Signed thinking rules out batches in {counted(signed, 'conversation')}."
    if already := facts["already_shortened"]:
        yield f"Toolweir had already shortened {counted(already, 'result')}, and that saving is not counted."
    if paths := {problem["path"] for problem in facts["problems"]}:
        yield f"All or part of {counted(len(paths), 'file')} was left out. Standard error names each."


def _hidden(counts: dict[str, Any]) -> int:
    return int(counts["hidden_by_digests"] + counts["hidden_by_batches"])
