"""`toolweir evals`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import click

from proxy.cli import options, terminal
from proxy.cli.stored import Location, located, opened_store
from proxy.core import units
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
        rows = [[r["id"], r["created"], r["caller"], r["tier"] or r["model"], r["note"]] for r in records]
        terminal.print_table(["Id", "Saved", "Caller", "Model", "Note"], rows)


@evals.command()
@click.argument("eval_id", metavar="ID")
@options.as_json
@located
def show(eval_id: str, as_json: bool, location: Location) -> None:
    """Print one, with its turns."""
    record = _find(location, eval_id)
    click.echo(json.dumps(record, indent=2) if as_json else printable("\n".join(_lines(record))))


@evals.command()
@_since
@_caller
@located
def export(since: float | None, caller: str | None, location: Location) -> None:
    """Print whole records as JSON lines, oldest first."""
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
    names = ("id", "created", "note", "caller", "upstream", "model", "tier", "conversation", "session")
    yield from (f"{name:13}{record[name]}" for name in names if record[name])
    for trace in dict.fromkeys(call["trace_id"] for call in record["calls"]):
        yield f"{'trace':13}{trace}"
    for turn in record["turns"]:
        parts = [turn["text"]] if "text" in turn else []
        parts += [f"{call['tool']} {call['arguments']}" for call in turn.get("calls", ())]
        for result in turn.get("results", ()):
            heading = [f"{result['tool']}, {units.show_size(result['size'])}", *result["artifacts"]]
            parts += [" ".join(heading), result["text"]]
        yield f"\n{turn['role']}:\n" + textwrap.indent("\n".join(parts), "  ")
