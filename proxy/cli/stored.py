"""The store, for commands that work on it whether or not the proxy is running."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from proxy.cli import options
from storage.backends.location import Servers

if TYPE_CHECKING:
    from storage.store import Store


class Location(NamedTuple):
    data: Path
    servers: Servers


def located(command: options.Command) -> options.Command:
    """Adds the options that say where the store is, and gives the command its `location`."""

    @functools.wraps(command)
    def run(data: Path, policy: Path | None, ledger: str | None, artifacts: str | None, **given: Any) -> None:
        servers = Servers(ledger, artifacts)
        if policy:
            from proxy.config.loading import load_servers

            servers = servers.over(load_servers(policy))
        command(location=Location(data, servers), **given)

    return options.data(options.policy("A policy whose `storage` names servers.")(options.servers(run)))


@contextlib.contextmanager
def opened_store(location: Location, *, with_files: bool = False) -> Iterator["Store"]:
    """`with_files` checks that the artifacts are where the ledger expects, or all would seem missing."""
    from storage.store import LEDGER_FILE, Store

    data, servers = location
    if not (servers.ledger or (data / LEDGER_FILE).exists()):
        raise click.ClickException(
            f"there is no store in {data}; give the --data or the --policy that `toolweir serve` uses"
        )
    logging.getLogger("storage").setLevel(logging.ERROR)  # it would log the fault that we report
    try:
        with contextlib.closing(Store(data, servers=servers)) as store:
            if with_files:
                store.check_where_files_are()
            yield store
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(str(error)) from error
