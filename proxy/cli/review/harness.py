"""Finds an agent's launch files and skills, and what each costs on every call.

The user has not named these one by one, so only files with the names of launch files and skills are opened.
"""

import enum
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click
import yaml

from interceptors.conversation.estimates import Scale

MAX_FILE_BYTES = 200_000
_LAUNCH_FILES = ("SOUL.md", ".hermes.md", "HERMES.md", "AGENTS.md", "CLAUDE.md", ".cursorrules")
_MEMORIES, _MEMORY_FILES = "memories", ("MEMORY.md", "USER.md")
_SKILL_FILE = "SKILL.md"
_NOT_SEARCHED = ("node_modules", "venv", "site-packages", "__pycache__")
_FRONT_MATTER = re.compile(r"---\s*\n(.*?)\n---", re.DOTALL)
# Hermes cuts a description to this in its index.
_DESCRIPTION_CHARACTERS = 60


class Kind(enum.StrEnum):
    LAUNCH = "launch file"
    SKILL = "skill"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    text: str
    is_named: bool
    modified: float

    @property
    def label(self) -> str:
        return _label(self.path)

    @property
    def kind(self) -> Kind:
        if self.path.name == _SKILL_FILE:
            return Kind.SKILL
        return Kind.LAUNCH if self.path.name in (*_LAUNCH_FILES, *_MEMORY_FILES) else Kind.OTHER

    @property
    def tokens(self) -> int:
        return _tokens(self.text)

    @property
    def tokens_per_call(self) -> int:
        """A skill's body is loaded only when the model asks for it."""
        if self.kind is Kind.SKILL:
            return _tokens(_index_entry(self.path.parent.name, self.text))
        return self.tokens if self.kind is Kind.LAUNCH else 0


@dataclass
class Harness:
    files: list[File] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What was passed over, and why."""

    @classmethod
    def find(cls, named: Sequence[Path], homes: Sequence[Path]) -> "Harness":
        """Raises ClickException for a file that the user named and that can't be sent."""
        harness, folders = cls(), [path.absolute() for path in named if path.is_dir()]
        files = dict.fromkeys(path.absolute() for path in named if not path.is_dir())
        harness.files += [_read(path, is_named=True) for path in files]
        found: list[Path] = []
        for folder in folders:
            if not (within := harness._in_folder(folder)):
                harness.problems.append(f"{_label(folder)} has no launch file or skill")
            found += within
        for home in (home.absolute() for home in homes):
            for profile in (home, *harness._profiles(home)):
                found += [*harness._present(profile, _LAUNCH_FILES), *harness._skills(profile / "skills")]
        for path in dict.fromkeys(found):
            if path not in files:
                harness._add(path)
        return harness

    def _add(self, path: Path) -> None:
        target = path.resolve()
        is_memory = target.name in _MEMORY_FILES
        if target.name != path.name and (target.suffix != ".md" or is_memory):
            self.problems.append(f"{_label(path)} is a link to another kind of file")
            return
        try:
            self.files.append(_read(path, is_named=False))
        except click.ClickException as error:
            self.problems.append(error.message)

    def _in_folder(self, folder: Path) -> list[Path]:
        names = (*_LAUNCH_FILES, *(_MEMORY_FILES if folder.name == _MEMORIES else ()))
        launch_files = (each for at in (folder, *self._profiles(folder)) for each in self._present(at, names))
        return [*launch_files, *self._skills(folder)]

    def _profiles(self, home: Path) -> list[Path]:
        return [home / "profiles" / name for name in self._names_in(home / "profiles") if name[0] != "."]

    def _present(self, folder: Path, names: Sequence[str]) -> list[Path]:
        return [folder / name for name in self._names_in(folder) if name in names]

    def _skills(self, root: Path) -> Iterator[Path]:
        """Links are followed, as Hermes follows them."""
        seen: set[Path] = set()
        for folder, below, names in os.walk(root, onerror=self._note, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                below.clear()
                continue
            seen.add(real)
            below[:] = sorted(name for name in below if name[0] != "." and name not in _NOT_SEARCHED)
            if _SKILL_FILE in names:
                yield Path(folder, _SKILL_FILE)

    def _names_in(self, folder: Path) -> list[str]:
        try:
            return sorted(path.name for path in folder.iterdir())
        except OSError as error:
            self._note(error)
            return []

    def _note(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.problems.append(f"{_label(Path(error.filename))} can't be read: {error.strerror}")


def _read(path: Path, *, is_named: bool) -> File:
    try:
        status = path.stat()
        if status.st_size > MAX_FILE_BYTES:
            mend = "; name a smaller file" * is_named
            raise click.ClickException(f"{_label(path)} has more than {MAX_FILE_BYTES:,} bytes{mend}")
        if not (is_named or path.is_file()):  # Reading a pipe would never end.
            raise click.ClickException(f"{_label(path)} is not a plain file")
        return File(path, path.read_text(encoding="utf-8-sig"), is_named, status.st_mtime)
    except (OSError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{_label(path)} can't be read as UTF-8 text") from error


def _index_entry(folder: str, text: str) -> str:
    try:
        fields = yaml.safe_load(front[1]) if (front := _FRONT_MATTER.match(text)) else None
    except (yaml.YAMLError, ValueError, RecursionError):
        fields = None
    words = {k: v for k, v in fields.items() if isinstance(v, str)} if isinstance(fields, dict) else {}
    description = words.get("description", "").strip()[:_DESCRIPTION_CHARACTERS]
    return f"    - {words.get('name') or folder}{': ' * bool(description)}{description}\n"


def _tokens(text: str) -> int:
    return Scale().of_text(len(text.encode(errors="replace")))


def _label(path: Path) -> str:
    home = os.environ.get("HOME", "/")
    return f"~/{path.relative_to(home)}" if home != "/" and path.is_relative_to(home) else str(path)
