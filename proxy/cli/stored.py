"""The store, for commands that work on it whether or not the proxy is running."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy.cli import options
from storage.backends.location import Servers
from storage.errors import ArtifactError, LedgerError, StoreError

if TYPE_CHECKING:
    from storage.store import Store


@dataclass(frozen=True, slots=True)
class Location:
    data: Path
    servers: Servers


def located(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say where the store is, and gives the command its `location`."""

    @functools.wraps(command)
    def run(data: Path, policy: Path | None, ledger: str | None, artifacts: str | None, **given: Any) -> None:
        command(location=Location(data, Servers(ledger, artifacts).over(_servers_in(policy))), **given)

    return options.data(options.policy("A policy whose `storage` names servers.")(options.servers(run)))


def _servers_in(policy: Path | None) -> Servers:
    if policy is None:
        return Servers()
    from proxy.config.findings import PolicyError
    from proxy.config.loading import load_servers

    try:
        return load_servers(policy)
    except PolicyError as error:
        raise click.ClickException(str(error)) from error


@contextlib.contextmanager
def opened_store(location: Location, *, with_files: bool = False) -> Iterator["Store"]:
    """`with_files` checks that they are where the ledger has them, or they would all seem to be missing."""
    from storage.store import LEDGER_FILE, Store

    data, servers = location.data, location.servers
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
    except (ArtifactError, LedgerError, StoreError, OSError) as error:
        raise click.ClickException(str(error)) from error
