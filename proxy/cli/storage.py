"""`toolweir storage`."""

import contextlib
import functools

import click

from proxy.cli import terminal
from proxy.cli.stored import Location, located, opened_store
from proxy.core.units import counted, show_size
from storage.backends.location import Servers


@click.group()
def storage() -> None:
    """Move a store to PostgreSQL and S3."""


@storage.command()
@located
def migrate(location: Location) -> None:
    """Copy the store in --data to the servers that --policy, or --ledger and --artifacts, name.

    All that is copied is read back and compared. The data folder keeps its contents, and a second run copies
    only what is missing. It exits with 1 if an artifact is damaged.
    """
    from storage.store import Store
    from storage.tables import facts
    from storage.transfer import Transfer

    if not location.servers:
        raise click.UsageError(
            "say where to, with --ledger and --artifacts, or with a --policy whose storage names them"
        )
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(opened_store(Location(location.data, Servers())))
        # The artifacts may have moved before.
        earlier = Servers(artifacts=facts.read(source.ledger, facts.FILES))
        target, moved = (
            stack.enter_context(contextlib.closing(Store(location.data, servers=servers)))
            for servers in (location.servers.over(earlier), earlier)
        )
        target.check_servers()
        if location.servers.ledger:
            target.check_where_files_are()
        transfer, bars = Transfer(source, target, moved), stack.enter_context(terminal.progress_bars())
        size, count = transfer.total_bytes, transfer.total_rows
        files = bars.add_task(f"Artifacts, {show_size(size)}", total=size, visible=size > 0)
        rows = bars.add_task(f"Ledger, {counted(count, 'row')}", total=count, visible=count > 0)
        try:
            transfer.copy_artifacts(functools.partial(bars.advance, files))
        except OSError as error:
            cause = f"{error.strerror}; run this again to go on"
            raise click.ClickException(f"copying to {target.files.label} stopped: {cause}") from error
        transfer.copy_rows(functools.partial(bars.advance, rows))
        transfer.repeat_forgetting()
        target.note_where_files_are()
    outcome = transfer.outcome
    if location.servers.artifacts:
        click.echo(
            f"Copied and verified {counted(outcome.artifacts_copied, 'artifact')} to {target.files.label}; "
            f"{outcome.artifacts_there:,} were there already."
        )
    if location.servers.ledger:
        click.echo(f"Copied and verified {counted(outcome.rows_copied, 'row')} to {target.ledger.label}.")
    if differing := outcome.pins_that_differ:
        click.echo(f"The target has its own value for {counted(differing, 'pin')}, and keeps it.")
    for fault in outcome.damaged:
        click.echo(f"Not copied: {fault}")
    click.get_current_context().exit(int(bool(outcome.damaged)))
