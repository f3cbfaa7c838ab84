"""Opens an agent's files so that nothing in them, or beside them, changes."""

import codecs
import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from interceptors.wire import exact_json
from storage.text import to_text

Row = dict[str, Any]

_SQLITE = b"SQLite format 3\0"


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


@contextlib.contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    path = path.resolve()
    # Even a read-only connection makes a log and its index, and writes to the index.
    log = Path(f"{path}-wal")
    is_in_use = Path(f"{path}-shm").exists()
    if not (log.exists() and (is_in_use or log.stat().st_size)):  # SQLite would delete an empty one.
        how, locking = "immutable=1", "NORMAL"
    elif is_in_use:
        how, locking = "mode=ro&readonly_shm=1", "NORMAL"
    else:  # An exclusive connection keeps the index in memory, and this one takes no real lock.
        how, locking = "mode=ro&vfs=unix-none", "EXCLUSIVE"
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{how}", uri=True)) as connection:
        connection.execute(f"PRAGMA locking_mode = {locking}")
        connection.text_factory, connection.row_factory = to_text, sqlite3.Row
        yield connection


def json_lines(path: Path) -> tuple[list[Row], list[int]]:
    """Its objects, and the numbers of the lines that are not JSON."""
    rows, damaged = [], []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    rows.append(exact_json.as_object(exact_json.peek(line)))
            except ValueError:
                damaged.append(number)
    return rows, damaged


def live_branch(rows: Sequence[Row], own: str, parent_of: Callable[[Row], object]) -> list[Row]:
    """The last row and its ancestors, oldest first. A row whose parent is lost follows the row before it."""
    places: dict[str, int] = {}
    parents = []
    for place, row in enumerate(rows):
        parent = parent_of(row)
        parents.append(-1 if parent is None else places.get(exact_json.as_text(parent), place - 1))
        places[exact_json.as_text(row.get(own)) or str(place)] = place
    branch, place = [], len(rows) - 1
    while place >= 0:
        branch.append(rows[place])
        place = parents[place]
    return branch[::-1]
