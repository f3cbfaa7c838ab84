"""`toolweir evals`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from proxy.cli import eval_text, options, terminal
from proxy.cli.stored import Location, located, opened_store
from proxy.core.control_codes import printable

_since = click.option("--since", type=options.MOMENT, help="A date, or an age such as 7d.")
_caller = click.option("--caller", help="Only this caller's.")


@click.group()
def evals() -> None:
    """Read what users saved with ;;eval."""


@evals.command("list")
@_since
@_caller
@options.as_json
@located
def list_(since: float | None, caller: str | None, as_json: bool, location: Location) -> None:
    """List them, newest first."""
    records = _records(location, since, caller)
    if as_json:
        click.echo(json.dumps({"items": records}, indent=2))
    elif not records:
        click.echo("There are none. To save one, send ;;eval NOTE in a chat that goes through Toolweir.")
    else:
        rows = [
            [
                r["id"],
                r["created"],
                r.get("reviewed", "no")[:10],
                r["caller"],
                r["tier"] or r["model"],
                r["note"],
            ]
            for r in records
        ]
        terminal.print_table(["Id", "Saved", "Reviewed", "Caller", "Model", "Note"], rows)


@evals.command()
@click.argument("eval_id", metavar="ID")
@click.option("--whole", is_flag=True, help="All of its conversation, with the system text.")
@options.as_json
@located
def show(eval_id: str, whole: bool, as_json: bool, location: Location) -> None:
    """Print one, with its turns."""
    record = _find(location, eval_id)
    if whole:
        with opened_store(location) as store:
            if turns := store.evals.whole_conversation(eval_id):
                record |= {"turns": turns, "earlier_messages": 0}
            else:
                terminal.say(f"No more of its conversation is kept with {eval_id}.", err=True)
    click.echo(json.dumps(record, indent=2) if as_json else printable("\n".join(_lines(record))))


@evals.command()
@_since
@_caller
@located
def export(since: float | None, caller: str | None, location: Location) -> None:
    """Print their records as JSON lines, oldest first."""
    for record in reversed(_records(location, since, caller)):
        click.echo(json.dumps(record))


@evals.command()
@click.argument("eval_id", metavar="ID")
@located
def forget(eval_id: str, location: Location) -> None:
    """Delete one for good."""
    _find(location, eval_id)
    with opened_store(location) as store:
        store.evals.forget(eval_id)


def _records(location: Location, since: float | None, caller: str | None) -> list[dict[str, Any]]:
    from proxy.core.descriptions import with_timestamps

    with opened_store(location) as store:
        records = store.evals.newest(since=since, caller=caller and printable(caller))
    return [*map(with_timestamps, records)]


def _find(location: Location, eval_id: str) -> dict[str, Any]:
    from proxy.core.descriptions import with_timestamps

    with opened_store(location) as store:
        record = store.evals.get(eval_id)
    if record is None:
        raise click.ClickException(f"there is no eval {eval_id}; `toolweir evals list` has their ids")
    return with_timestamps(record)


def _lines(record: dict[str, Any]) -> Iterator[str]:
    yield from eval_text.facts(record)
    for trace in dict.fromkeys(call["trace_id"] for call in record["calls"]):
        yield f"{'trace':13}{trace}"
    yield from eval_text.turns(record["turns"])
