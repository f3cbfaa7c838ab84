"""`toolweir artifacts`."""

import json
import time
from datetime import datetime

import click

from proxy.cli import options, terminal
from proxy.cli.stored import Location, located, opened_store
from proxy.core import ranges
from proxy.core.control_codes import printable
from proxy.core.units import counted, show_size
from storage.artifacts.retention import Pruned, Retention
from storage.errors import CorruptArtifactError, StoreError
from storage.text import to_bytes

_EVERYTHING = 2**62
# A running proxy looks every second for what has been forgotten.
_NOTICE_SECONDS = 1.5


@click.group()
def artifacts() -> None:
    """Look at stored tool output, check it, and remove it."""


@artifacts.command("list")
@click.option("--limit", type=click.IntRange(1, _EVERYTHING), metavar="N", default=50, show_default=True)
@options.as_json
@located
def list_(limit: int, as_json: bool, location: Location) -> None:
    """List artifacts, newest first."""
    from proxy.core.descriptions import describe_artifact

    with opened_store(location) as store:
        newest, (count, size) = store.catalogue.newest(None, limit), store.catalogue.totals()
    if as_json:
        click.echo(json.dumps({"items": [describe_artifact(artifact) for artifact in newest]}, indent=2))
        return
    rows = [
        [
            each.id,
            f"{datetime.fromtimestamp(each.created):%Y-%m-%d %H:%M}",
            f"{each.lines:,}",
            show_size(each.raw_size),
            f"({each.state}) " * (each.state != "live") + f"{each.tool} {each.arguments}",
        ]
        for each in newest
    ]
    if rows:
        terminal.print_table(["ID", "STORED", ">LINES", ">SIZE", "CALL"], rows)
    click.echo(f"{counted(count, 'artifact')}, {show_size(size)} on disk")


@artifacts.command()
@click.argument("artifact_id", metavar="ID")
@click.option(
    "--lines", type=options.Parsed("A-B", ranges.parse_lines), help="Only these lines, such as 120-180."
)
@click.option("--raw", is_flag=True, help="The tool result as it arrived, envelope and all.")
@located
def show(artifact_id: str, lines: tuple[int, int] | None, raw: bool, location: Location) -> None:
    """Print an artifact's text."""
    from interceptors.retrieval.pages import require_line

    with (
        opened_store(location, with_files=True) as store,
        store.artifacts.open(store.artifacts.find(None, artifact_id), raw=raw) as text,
    ):
        start, end = 0, text.size
        if lines:
            require_line(text, artifact_id, lines[0])
            start, end = text.line_start(lines[0]), text.line_start(lines[1] + 1)
        text.check(start, end)
        terminal.write(text.chunks(start, end))


@artifacts.command()
@click.argument("artifact_id", metavar="ID")
@click.argument("pattern")
@click.option(
    "--context", "-C", type=click.IntRange(0, 20), metavar="N", default=0, help="Lines around a match."
)
@located
def search(artifact_id: str, pattern: str, context: int, location: Location) -> None:
    """Print the lines that match an RE2 pattern. Like grep, it exits with 1 if there are none."""
    from interceptors.retrieval.pages import render_excerpts
    from storage.artifacts import search as searching

    place: searching.Position | None = searching.Position()
    printed = (0, 0)
    with (
        opened_store(location, with_files=True) as store,
        store.artifacts.open(store.artifacts.find(None, artifact_id)) as text,
    ):
        compiled = searching.compile_pattern(pattern)
        while place:
            findings = searching.search(text, compiled, context, 1000, place)
            shown = (each for hit in findings.hits for each in (*hit.before, hit.match, *hit.after))
            fresh = {at: each for each in shown if (at := (each.line, each.offset)) > printed}
            if fresh:
                page = render_excerpts([fresh[at] for at in sorted(fresh)], gaps=context > 0)
                terminal.write([to_bytes(page + "\n")])
                printed = max(fresh)
            place = findings.resume
    if printed == (0, 0):
        click.get_current_context().exit(1)


@artifacts.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@located
def verify(ids: tuple[str, ...], location: Location) -> None:
    """Check artifacts against their checksums, by default all and the ledger too. Exits with 1 on damage."""
    corrupt = 0
    with opened_store(location, with_files=True) as store, terminal.progress_bars() as progress:
        bar = progress.add_task("Verifying", total=None)
        if ledger_damage := None if ids else store.ledger.damage():
            print(f"The ledger is damaged: {printable(ledger_damage)}")
        chosen = [store.artifacts.find(None, id_) for id_ in ids] or [*store.catalogue.least_used()]
        progress.update(bar, total=sum(artifact.stored_size for artifact in chosen))
        for artifact in chosen:
            try:
                store.artifacts.verify(artifact)
            except (CorruptArtifactError, StoreError) as error:
                if isinstance(error, StoreError) and store.files.outage:  # no fault of this artifact's
                    raise
                corrupt += 1
                print(error)  # the bar makes way for this, but not for click.echo
            else:
                if artifact.state == "corrupt":  # its file has been put back
                    store.catalogue.add(artifact)
            progress.advance(bar, artifact.stored_size)
    click.echo(f"{len(chosen) - corrupt:,} sound, {corrupt:,} corrupt")
    click.get_current_context().exit(int(bool(corrupt or ledger_damage)))


@artifacts.command()
@options.retention
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@located
def prune(retention: float | None, max_bytes: int | None, dry_run: bool, location: Location) -> None:
    """Remove artifacts that have gone unused, and all that quotes them. --retention removes old records too.

    An artifact comes back if a client resends its original.
    """
    if retention is None and max_bytes is None:
        raise click.UsageError(
            "say what to keep, with --retention (such as 30d) or --max-bytes (such as 2GiB)"
        )
    limits = Retention(retention, max_bytes)
    with opened_store(location) as store:
        if not dry_run:
            store.free_disk(limits)
        store.check_where_files_are()
        count, size = Pruned.of(store.pruner.due(limits)) if dry_run else store.prune(limits)
        left = store.catalogue.totals()[1] - size * dry_run
    verb = "Would prune" if dry_run else "Pruned"
    click.echo(f"{verb} {counted(count, 'artifact')}, {show_size(size)}")
    if max_bytes is not None and left > max_bytes:
        click.echo(
            f"{show_size(left)} stay, as they were used in the last day; --retention removes those too"
        )


@artifacts.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@located
def forget(ids: tuple[str, ...], location: Location) -> None:
    """Erase artifacts that hold a secret, and all that Toolweir kept of their conversations' words."""
    with opened_store(location, with_files=True) as store:
        forgetter, find = store.forgetter, store.catalogue.under_any_grant
        earlier = forgetter.forgotten()  # A second run finishes what the first could not.
        chosen = [find(id_) or (None if id_ in earlier else store.artifacts.find(None, id_)) for id_ in ids]
        for artifact in filter(None, chosen):
            for sentence in forgetter.forget(artifact):
                terminal.say(sentence)
        time.sleep(_NOTICE_SECONDS)
        for sentence in forgetter.erase_remains(ids):
            terminal.say(sentence)
    click.echo("\n".join(f"Forgot {id_}" for id_ in ids))
