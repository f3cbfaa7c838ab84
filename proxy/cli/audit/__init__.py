"""`toolweir audit`."""

import json
from pathlib import Path
from typing import Any

import click

from proxy.cli import options, terminal


@click.command()
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[PATH]...")
@options.number("--window", 1024, default=65_536, help="The model's window, in tokens.")
@options.policy("Take `outputs` and `ageing` from this file.")
@options.outputs
@options.ageing
@options.as_json
def audit(paths: tuple[Path, ...], window: int, as_json: bool, **given: Any) -> None:
    """Say what Toolweir would have done to your past conversations.

    It reads those of Hermes, Claude Code, Codex, opencode and pi, from their usual places or from each PATH,
    a file or a folder. It changes nothing, and uses no model or network.
    """
    from proxy.cli.audit import figures, finding, printing, settings, workers

    policy, places = settings.policy_from(given), paths or finding.usual_places()
    problems: list[finding.Problem] = []

    def complain(problem: finding.Problem) -> None:
        problems.append(problem)
        terminal.say(f"toolweir: {problem.path}: {problem.cause}", err=True)

    sources = finding.sources_in(places, complain, are_named=bool(paths))
    replays = workers.replay_all(sources, policy, window, complain)
    if not replays:
        raise click.ClickException(
            f"found no conversation in {', '.join(map(str, places))}; "
            "give the path of a transcript, or of a folder that has some"
        )
    facts = figures.build(replays, problems, window)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        printing.show(facts)
