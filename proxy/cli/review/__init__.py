"""`toolweir review`."""

import contextlib
import os
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from interceptors.policy.upstreams import Kind, Lane
from proxy.cli import options, terminal
from proxy.cli.policy import load_file
from proxy.cli.stored import Location, opened_store
from storage.backends.location import Servers

if TYPE_CHECKING:
    from interceptors.policy.model import Alias, Policy
    from proxy.cli.review.reviewer import Reviewer

_MAX_FILE_BYTES = 200_000
_say = partial(terminal.say, err=True)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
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
    help="Whether the reviewer may read the artifacts that the evals name.",
)
@click.option("--dry-run", is_flag=True, help="Print the request's exact body, and send nothing.")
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
    """Ask a frontier model to review the period's evals. It also reads FILES, and applies nothing."""
    from proxy.cli.review.brief import gather
    from proxy.cli.review.reviewer import MAX_READS, Reviewer
    from proxy.core.policy_masking import PolicyMasker
    from storage.forgetting import REVIEWS

    rules = load_file(given["policy"], given["upstream"]).policy
    alias, masker = _reviewing_model(rules, given["model"], given["to"]), PolicyMasker(rules)
    texts = {"/".join(file.parts[-2:]): _text_of(file) for file in files}
    servers = Servers(given["ledger"], given["artifacts"]).over(rules.servers)
    with opened_store(Location(data, servers), with_files=True) as store:
        brief = gather(store, since, given["caller"], texts, masker)
        reviewer = Reviewer(rules.upstreams[alias.upstream], alias, brief, store, masker, follow)
        if brief.abridged:
            _say(f"{brief.abridged} evals go as their note alone. A shorter --since makes room.")
        if given["dry_run"]:
            terminal.write([reviewer.first_request(), b"\n"])
            _say(f"Nothing was sent. That body would go to {reviewer.upstream.label}.")
            if follow and brief.artifacts:
                _say(f"Unless you add --no-follow, up to {MAX_READS} masked parts of these may follow:")
                _say(" ".join(brief.artifacts))
        elif not (brief.evals or files):
            _say("There is no eval in that period, and no file was named, so nothing was sent.")
        else:
            _deliver(reviewer, output or data / REVIEWS / time.strftime("%Y-%m-%d-%H%M%S.md"))


def _deliver(reviewer: "Reviewer", output: Path) -> None:
    import asyncio

    text = asyncio.run(reviewer.ask())
    read = ", ".join(sorted(set(reviewer.reads))) or "none"
    footing = f"Written by {reviewer.alias.model}. Evals: {reviewer.brief.evals}. Artifacts read: {read}."
    report = f"{text.strip()}\n\n---\n{footing}\n".encode(errors="replace")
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


def _text_of(file: Path) -> str:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise click.ClickException(f"{file} has more than {_MAX_FILE_BYTES:,} bytes; name a smaller file")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{file} can't be read as UTF-8 text") from error
