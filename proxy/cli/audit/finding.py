"""Finds the files that may hold conversations, and the sessions in those that are databases."""

import os
import sqlite3
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from proxy.cli.audit import files, readers

NO_TRANSCRIPT = "it is no transcript of Hermes, Claude Code, Codex, opencode or pi"

_SUFFIXES = (".jsonl", ".db")


@dataclass(frozen=True, slots=True)
class Problem:
    path: Path
    cause: str

    @classmethod
    def of(cls, path: Path, error: OSError | sqlite3.Error) -> "Problem":
        cause = (error.strerror or "").lower() if isinstance(error, OSError) else ""
        return cls(path, f"it can't be read: {cause or error}")


Complain = Callable[[Problem], None]


@dataclass(frozen=True, slots=True)
class Source:
    """Where one conversation may be."""

    path: Path
    session: str | None = None
    """In a database."""
    is_named: bool = False
    """The user gave this very file, and so is told if it is of another kind."""


def usual_places() -> list[Path]:
    def folder(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    hermes, codex = folder("HERMES_HOME", "~/.hermes"), folder("CODEX_HOME", "~/.codex")
    return [
        hermes / "state.db",
        *sorted(hermes.glob("profiles/*/state.db")),
        folder("CLAUDE_CONFIG_DIR", "~/.claude") / "projects",
        codex / "sessions",
        codex / "archived_sessions",
        folder("XDG_DATA_HOME", "~/.local/share") / "opencode" / "opencode.db",
        folder("PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions",
    ]


def sources_in(places: Sequence[Path], complain: Complain, *, are_named: bool) -> list[Source]:
    """A file that several places lead to counts once."""
    found: dict[str, Path] = {}
    for place in places:
        if are_named or os.path.lexists(place):
            for path in _files_in(place, complain):
                found.setdefault(os.path.realpath(path), path)
    sources: list[Source] = []
    for path in found.values():
        try:
            sources += _sources_of(path, complain, is_named=path in places)
        except (OSError, sqlite3.Error) as error:
            complain(Problem.of(path, error))
    return sources


def _files_in(place: Path, complain: Complain) -> Iterator[Path]:
    def on_error(error: OSError) -> None:
        complain(Problem.of(Path(error.filename), error))

    if not os.path.isdir(place):  # noqa: PTH112 (Path raises where a parent is closed to us)
        yield place
        return
    for folder, _, names in sorted(os.walk(place, onerror=on_error)):
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES))


def _sources_of(path: Path, complain: Complain, *, is_named: bool) -> list[Source]:
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe could wait for ever.
        raise OSError("not a regular file")
    if not files.is_database(path):
        return [Source(path, is_named=is_named)]
    with files.database(path) as database:
        sessions = readers.sessions_in(database)
    if sessions is None and is_named:
        complain(Problem(path, NO_TRANSCRIPT))
    return [Source(path, session) for session in sessions or ()]
