"""`toolweir review`."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from interceptors.policy.upstreams import Kind, Lane
from proxy.cli import options, terminal
from proxy.cli.stored import Location, opened_store
from storage.backends.location import Servers

if TYPE_CHECKING:
    from interceptors.policy.model import Alias, Policy
    from proxy.cli.review.brief import Brief
    from proxy.cli.review.reviewer import Reviewer

_say = partial(terminal.say, err=True)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@options.policy("It names the reviewer.", required=True)
@options.upstream
@click.option(
    "--model",
    envvar="TOOLWEIR_REVIEW_MODEL",
    help="An alias, or a model's own name, at an improvement upstream.",
)
@click.option("--to", metavar="NAME", help="The improvement upstream, if there are several.")
@click.option("--since", type=options.MOMENT, default="7d", show_default=True, help="A date, or an age.")
@click.option("--caller", help="Only this caller's evals and calls.")
@click.option(
    "--follow/--no-follow",
    default=True,
    help="Whether the reviewer may read the evals' whole conversations and their artifacts.",
)
@click.option("--again", is_flag=True, help="Include the evals that were already reviewed.")
@click.option(
    "--hermes-home",
    "homes",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A home whose launch files and skills are sent, with its profiles'. It may be repeated. "
    "By default HERMES_HOME, or ~/.hermes.",
)
@click.option("--hermes/--no-hermes", default=True, help="Whether to look for files in a Hermes home.")
@click.option("--dry-run", is_flag=True, help="Print all that could be sent, and send nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print the request's exact body.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="By default, a new file in reviews/ in the data folder.",
)
@options.data
@options.servers
def review(
    files: tuple[Path, ...], since: float, follow: bool, output: Path | None, data: Path, **given: Any
) -> None:
    """Ask a frontier model to review the period's evals, and Hermes's launch files and skills.

    It also reads FILES, and the launch files and skills in any folder among them. It applies nothing.
    """
    from proxy.cli.review.brief import gather
    from proxy.cli.review.harness import Harness
    from proxy.cli.review.policy import PartialPolicy
    from proxy.cli.review.reviewer import Reviewer
    from proxy.core.policy_masking import PolicyMasker
    from proxy.telemetry import report
    from storage.forgetting import REVIEWS

    if given["as_json"] and not given["dry_run"]:
        raise click.UsageError("--json goes with --dry-run")
    at_hand = PartialPolicy.read(given["policy"], given["upstream"])
    rules, caller = at_hand.policy, given["caller"]
    alias, masker = _reviewing_model(rules, given["model"], given["to"]), PolicyMasker(rules)
    if not given["dry_run"]:
        at_hand.require(alias)
    harness = Harness.find(files, (given["homes"] or _usual_home()) if given["hermes"] else ())
    servers = Servers(given["ledger"], given["artifacts"]).over(rules.servers)
    with opened_store(Location(data, servers), with_files=True) as store:
        period = store.evals.newest(since=since, caller=caller)
        records = [record for record in period if given["again"] or "reviewed" not in record]
        if skipped := len(period) - len(records):
            _say(f"Evals left out as already reviewed: {skipped}. --again includes them.")
        if not (records or files or given["dry_run"]):
            _say("There is no new eval in that period, and no file was named, so nothing was sent.")
            return
        brief = gather(records, since, report.build(store.reports, since, caller), harness.files, masker)
        reviewer = Reviewer(rules.upstreams[alias.upstream], alias, brief, store, masker, follow)
        if given["dry_run"]:
            _show(reviewer, given["as_json"])
        for line in _omissions(brief, harness.problems, at_hand.unset):
            _say(line)
        if not given["dry_run"]:
            _deliver(reviewer, output or data / REVIEWS / time.strftime("%Y-%m-%d-%H%M%S.md"))
            store.evals.mark_reviewed(brief.evals, time.time())


def _usual_home() -> list[Path]:
    home = os.path.expanduser(os.environ.get("HERMES_HOME") or "~/.hermes")  # noqa: PTH111 (Path's can raise)
    if not os.path.lexists(home):
        _say(f"No Hermes home was found at {home}. Name one with --hermes-home.")
    return [Path(home)]


def _omissions(brief: "Brief", problems: Sequence[str], unset: Sequence[str]) -> Iterator[str]:
    if brief.abridged:
        yield f"{brief.abridged} evals go as their note alone, and stay unreviewed. Run it again for those."
    if brief.files_left_out:
        yield f"Files whose text is left out for lack of room: {brief.files_left_out}. Name one to send it."
    yield from (f"Left out: {problem}." for problem in dict.fromkeys(problems))
    if unset:
        yield f"Not set, so masked only where known by their look: {', '.join(unset)}."


def _show(reviewer: "Reviewer", as_json: bool) -> None:
    from proxy.cli.review.dry_run import sections
    from proxy.cli.review.reviewer import MAX_READS

    if as_json:
        terminal.write([reviewer.first_request(), b"\n"])
    else:
        for section in sections(reviewer):
            terminal.say(section)
    _say(f"Nothing was sent. That request would go to {reviewer.upstream.label}.")
    if reviewer.follows and reviewer.brief.references:
        _say(f"Unless you add --no-follow, up to {MAX_READS} masked parts of these may follow:")
        _say(" ".join(reviewer.brief.references))


def _deliver(reviewer: "Reviewer", output: Path) -> None:
    import asyncio

    text, brief = asyncio.run(reviewer.ask()).strip(), reviewer.brief
    if brief.costs:
        text += "\n\n## What the files cost, in estimated tokens\n\n" + "\n".join(
            ["```", *brief.costs, "```"]
        )
    artifacts, conversations = (
        ", ".join(name for name in names if name in reviewer.reads) or "none"
        for names in (brief.artifacts, brief.conversations)
    )
    footing = (
        f"Written by {reviewer.alias.model}. Evals: {len(brief.evals) + brief.abridged}. "
        f"Artifacts read: {artifacts}. Conversations read: {conversations}."
    )
    report = f"{text}\n\n---\n{footing}\n".encode(errors="replace")
    terminal.write([report])  # first, so that a full disk does not lose what was paid for
    with contextlib.suppress(FileExistsError):
        output.parent.mkdir(mode=0o700, parents=True)
    with open(output, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(report)
    _say(f"Saved as {output}")


def _reviewing_model(policy: "Policy", model: str | None, to: str | None) -> "Alias":
    from interceptors.policy.model import Alias

    lane = [
        name
        for name, each in policy.upstreams.items()
        if each.lane is Lane.IMPROVEMENT and each.kind is Kind.MODEL and to in (None, name)
    ]
    if not lane:
        named = f" {to}" if to else ""
        raise click.ClickException(f"the policy has no model upstream{named} with `lane: improvement`")
    aliases = [
        each for each in policy.aliases.values() if each.upstream in lane and model in (None, each.name)
    ]
    if len(aliases) == 1:
        return aliases[0]
    if model in policy.aliases:
        raise click.ClickException(f"the alias {model} is not at an improvement upstream")
    if model and len(lane) == 1:
        return Alias(model, lane[0], model)
    mend = f"--to, one of {', '.join(lane)}" if model else "--model"
    raise click.ClickException(f"say which model is to review, with {mend}")
