"""The data folder, for commands that work on it whether or not the proxy is running."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from storage.errors import ArtifactError, LedgerError, StoreError

if TYPE_CHECKING:
    from storage.store import Store


@contextlib.contextmanager
def opened_store(data: Path) -> Iterator["Store"]:
    from storage.store import Store

    store = Store(data)
    if not store.ledger.path.exists():
        raise click.ClickException(f"there is no store in {data}; give the --data that `toolweir serve` uses")
    try:
        yield store
    except BrokenPipeError:
        raise
    except (ArtifactError, LedgerError, StoreError, OSError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        store.close()
