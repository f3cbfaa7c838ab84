"""Erases an artifact that holds a secret, and all else that the secret can have got into.

A model that has read a secret can repeat it anywhere, in any spelling. So whatever was kept of the words
of its conversations goes too, whether or not it names the artifact.
"""

import contextlib
import mmap
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from storage.artifacts.catalogue import Artifact
from storage.artifacts.files import Files
from storage.artifacts.seekable import SeekableText
from storage.errors import CorruptArtifactError, LedgerError
from storage.ledger.base import Ledger
from storage.ledger.connection import Connection
from storage.tables import evals, quotes
from storage.text import to_bytes, to_text

REVIEWS = "reviews"
"""The folder, in the data folder, of what `toolweir review` saves."""

_STRUCK = "[forgotten]"
_WORD = re.compile(r"\w[^\s\"'`=:,;()\[\]{}<>]{4,}\w")
# No write takes this long, so an older unfinished file is one that a killed process left.
_WRITE_SECONDS = 60


class Forgetter:
    """Methods raise LedgerError or OSError."""

    def __init__(self, folder: Path, ledger: Ledger, files: Files) -> None:
        self.on_forgotten: list[Callable[[str], None]] = []
        """Called with the id of what this process or another has forgotten, to clear memory of it."""
        self._folder, self._ledger, self._files = folder, ledger, files
        self._followed: set[tuple[str, float]] | None = None

    def forget(self, artifact: Artifact) -> list[str]:
        """Returns a sentence for each thing of the user's that it had to change."""
        words = _Words(self._files, artifact)
        sql = "INSERT INTO forgotten VALUES (?, ?) ON CONFLICT (artifact) DO UPDATE SET created = ?"
        places = self._places_of(artifact.id)
        spoilt = [each for each in evals.Evals(self._ledger).newest() if _is_from(each, places)]
        tasks = "SELECT id, task FROM calls WHERE started >= ? AND task != ''"
        struck = [
            (new, call) for call, task in self._ledger.scan(tasks, (artifact.created,))
            if (new := words.strike(task)) != task
        ]  # fmt: skip
        # A server's error can quote the prompt.
        errors = "SELECT id, error FROM calls WHERE category = 'failed' AND error != ''"
        struck_errors = [
            (new, call) for call, said in self._ledger.scan(errors) if (new := words.strike(said)) != said
        ]
        notes = {each["id"]: words.strike(each["note"]) for each in spoilt}
        said = [f"{each['id']} has lost its turns." for each in spoilt]
        said += self._strike_from_reviews(words, [each["created"] for each in spoilt])
        with self._ledger.transaction(durable=True) as ledger:
            _erase_rows(ledger, artifact.id, places)
            for each in spoilt:
                evals.erase_turns(ledger, each, notes[each["id"]])
            for row in struck:
                ledger.execute("UPDATE calls SET task = ? WHERE id = ?", row)
            for row in struck_errors:
                ledger.execute("UPDATE calls SET error = ? WHERE id = ?", row)
            ledger.execute("DELETE FROM grants WHERE artifact = ?", (artifact.id,))
            ledger.execute("DELETE FROM artifacts WHERE id = ?", (artifact.id,))
            ledger.execute(sql, (artifact.id, now := time.time(), now))
            for name in artifact.files:
                self._files.remove(name)
        self._clear_memory(artifact.id)
        return said

    def erase_remains(self, artifact_ids: Sequence[str]) -> Iterator[str]:
        """Of artifacts that were forgotten: what the disk still has. Gives sentences as `forget` does."""
        self._files.remove_unfinished(time.time() - _WRITE_SECONDS)
        for folder in self._ledger.damaged_copies():
            if any(_holds(file, name.encode()) for file in folder.iterdir() for name in artifact_ids):
                shutil.rmtree(folder)
                yield f"Removed {folder}, since a damaged ledger can't be edited."
        self._ledger.erase_deleted()

    def forgotten(self) -> dict[str, float]:
        """The ids, and when each was last forgotten."""
        return dict(self._ledger.query("SELECT artifact, created FROM forgotten"))

    def any_since(self, moment: float, artifact_ids: Collection[str]) -> bool:
        with contextlib.suppress(LedgerError):
            return any(when >= moment and name in artifact_ids for name, when in self.forgotten().items())
        return False

    def follow(self) -> None:
        """Do this process's part for what others have forgotten since the last call."""
        known = set(self.forgotten().items())
        for artifact_id, _ in () if self._followed is None else known - self._followed:
            self._clear_memory(artifact_id)
            if not self._ledger.query("SELECT 1 FROM artifacts WHERE id = ?", (artifact_id,)):
                places = self._places_of(artifact_id)
                with self._ledger.transaction() as ledger:  # Rows of ours may have been in the backlog then.
                    _erase_rows(ledger, artifact_id, places)
        self._followed = known

    def _clear_memory(self, artifact_id: str) -> None:
        for clear in self.on_forgotten:
            clear(artifact_id)

    def _places_of(self, artifact_id: str) -> set[str]:
        sql = "SELECT place FROM appearances WHERE artifact = ?"
        return {place for (place,) in self._ledger.scan(sql, (artifact_id,))}

    def _strike_from_reviews(self, words: "_Words", evals_made: Sequence[float]) -> Iterator[str]:
        """A reviewer sees only evals, and the artifacts that they name."""
        for file in sorted((self._folder / REVIEWS).glob("*.md")) if evals_made else ():
            text = to_text(file.read_bytes())
            if file.stat().st_mtime >= min(evals_made) and (struck := words.strike(text)) != text:
                file.write_bytes(to_bytes(struck))
                yield f"{file} has lost the words that it shared with the artifact."


class _Words:
    """For prose that a user would miss if it went whole."""

    def __init__(self, files: Files, artifact: Artifact) -> None:
        self._files, self._artifact = files, artifact

    def strike(self, text: str) -> str:
        """Without each word of six characters or more that the artifact has too, unless it is ordinary."""
        return _WORD.sub(lambda word: _STRUCK if self._may_be_secret(word[0]) else word[0], text)

    def _may_be_secret(self, word: str) -> bool:
        is_ordinary = word.isalpha() and word[1:].islower() and len(word) < 16
        return not is_ordinary and to_bytes(word) in self._text

    @cached_property
    def _text(self) -> bytes:
        """Nothing, if it was pruned or is damaged."""
        artifact = self._artifact
        with (
            contextlib.suppress(FileNotFoundError, CorruptArtifactError),
            self._files.open(artifact.text_file) as (read_at, size),
        ):
            return SeekableText(read_at, size, bytes.fromhex(artifact.sha256)).read()
        return b""


def _is_from(record: evals.Record, places: Collection[str]) -> bool:
    return record["id"] in places or record.get("conversation") in places


def _erase_rows(ledger: Connection, artifact_id: str, places: Collection[str]) -> None:
    quotes.erase(ledger, [artifact_id])
    beside = "artifact IN (SELECT artifact FROM appearances WHERE place = ?)"
    # Rounds of schema 2 don't name their conversation, but they do name the artifact that they read.
    read = f"key IN (SELECT key FROM quotes WHERE {beside})"
    for place in sorted(places):
        ledger.execute(f"DELETE FROM released_pins WHERE {read}", (place,))
        ledger.execute(f"UPDATE grants SET arguments = '' WHERE {beside}", (place,))
        quotes.erase_in_conversations(ledger, [place])


def _holds(path: Path, text: bytes) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
