"""The ledger's knowledge of artifacts: what exists, who was granted it, and when it was last used."""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger
from storage.ledger.connection import Row
from storage.recent import Recent

_REMEMBERED_GRANTS = 4096
_FIRST_PAGE_ROWS, _PAGE_ROWS = 8, 1024
_SELECT = """SELECT id, sha256, view, raw_size, text_size, lines, stored_size, state, last_used,
    caller, tool, arguments, created FROM artifacts JOIN grants ON artifact = id"""
_INSERT = "INSERT INTO artifacts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_RENEW = """UPDATE artifacts SET view = ?, raw_size = ?, text_size = ?, lines = ?, stored_size = ?, state = ?,
    last_used = ? WHERE id = ? AND sha256 = ?"""
_GRANT = """INSERT INTO grants (caller, tool, arguments, created, artifact)
    SELECT ?, ?, ?, ?, id FROM artifacts WHERE sha256 = ?
    ON CONFLICT (artifact, caller) DO UPDATE SET arguments = excluded.arguments
    WHERE length(grants.arguments) = 0"""


class State(enum.StrEnum):
    LIVE = "live"
    CORRUPT = "corrupt"
    PRUNED = "pruned"


class Artifact(NamedTuple):
    """An artifact as one caller knows it. The last four fields belong to that caller's grant."""

    id: str
    sha256: str
    view: int
    """The version of the rules that made its text view; 0 when the text is the raw result."""
    raw_size: int
    text_size: int
    lines: int
    stored_size: int
    state: State
    last_used: float
    caller: str
    tool: str
    arguments: str
    created: float

    @property
    def raw_file(self) -> str:
        return f"{self.sha256}.zst"

    @property
    def text_file(self) -> str:
        return f"{self.sha256}.view{self.view}.zst" if self.view else self.raw_file

    @property
    def files(self) -> set[str]:
        return {self.raw_file, self.text_file}


class Catalogue:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._memory: Recent[tuple[str, str], Artifact] = Recent(_REMEMBERED_GRANTS)

    def granted(self, caller: str, ids: Sequence[str]) -> dict[str, Artifact]:
        """Those of `ids` that `caller` was granted. Works from memory when the ledger fails."""
        sql = f"{_SELECT} WHERE caller = ? AND id IN ({{keys}})"
        rows, use_memory = self._ledger.recall(lambda: self._ledger.query_each(sql, ids, caller))
        found = {row[0]: _artifact(row) for row in rows}
        if use_memory:
            found |= {known.id: known for id_ in ids if (known := self._memory.get((caller, id_)))}
        self._memory.put_all({(caller, id_): artifact for id_, artifact in found.items()})
        return found

    def under_any_grant(self, artifact_id: str) -> Artifact | None:
        rows = self._ledger.query(f"{_SELECT} WHERE id = ? ORDER BY created LIMIT 1", (artifact_id,))
        return _artifact(rows[0]) if rows else None

    def newest(self, caller: str | None, limit: int, skip: int = 0) -> list[Artifact]:
        """A page of what `caller` was granted, or with no caller of every grant. Pruned ones are left out."""
        rows = self._ledger.query(
            f"{_SELECT} WHERE state != 'pruned' AND caller = coalesce(?, caller) "
            "ORDER BY created DESC, id LIMIT ? OFFSET ?",
            (caller, limit, skip),
        )
        return [_artifact(row) for row in rows]

    def least_used(self, before: float = math.inf) -> Iterator[Artifact]:
        """What has files and was last used before that time, longest unused first. It reads as it goes."""
        unused = "state != 'pruned' AND last_used < ? AND (last_used, id) > (?, ?)"
        page = f"SELECT id FROM artifacts WHERE {unused} ORDER BY last_used, id LIMIT ?"
        sql = f"{_SELECT} WHERE id IN ({page}) ORDER BY last_used, id"
        after, size = (-math.inf, ""), _FIRST_PAGE_ROWS
        while rows := self._ledger.scan(sql, (before, *after, size)):
            found = [*{row[0]: _artifact(row) for row in rows}.values()]
            yield from found
            after, size = (found[-1].last_used, found[-1].id), min(4 * size, _PAGE_ROWS)

    def totals(self) -> tuple[int, int]:
        """How many artifacts have files, and their bytes on disk."""
        [(count, size)] = self._ledger.scan(
            "SELECT count(*), coalesce(sum(stored_size), 0) FROM artifacts WHERE state != 'pruned'"
        )
        return count, size

    def count_corrupt(self) -> int:
        return int(self._ledger.query("SELECT count(*) FROM artifacts WHERE state = 'corrupt'")[0][0])

    def clear_memory(self, artifact_id: str) -> None:
        """Of that artifact, and of all arguments, since any may repeat what it held."""
        kept = {
            key: each._replace(arguments="") for key, each in self._memory.items() if each.id != artifact_id
        }
        self._memory.clear()
        self._memory.put_all(kept)

    def write_back(self, size_of: Callable[[str], int]) -> None:
        """Give a rebuilt ledger the grants that it lacks, except for what was pruned or forgotten."""
        statements: list[Statement] = []
        for row in (known for _, known in self._memory.items() if size_of(known.raw_file)):
            statements += [(_INSERT, row[:9]), (_GRANT, (*row[9:], row[1]))]
        self._ledger.write(statements, durable=True)

    def add(self, artifact: Artifact) -> None:
        """Record the artifact, afresh if it was known, and grant it to its caller."""
        self._remember(row := artifact._replace(state=State.LIVE))
        statements = [(_INSERT, row[:9]), (_RENEW, (*row[2:9], *row[:2])), (_GRANT, (*row[9:], row[1]))]
        self._ledger.write(statements, durable=True)

    def mark_used(self, artifacts: Sequence[Artifact], now: float) -> None:
        for artifact in artifacts:
            self._remember(artifact._replace(last_used=now))
        ids = sorted(artifact.id for artifact in artifacts)  # so that two writers lock rows in one order
        self._ledger.write([("UPDATE artifacts SET last_used = ? WHERE id = ?", (now, id_)) for id_ in ids])

    def mark_corrupt(self, artifact: Artifact) -> None:
        self._remember(artifact._replace(state=State.CORRUPT))
        sql = "UPDATE artifacts SET state = 'corrupt' WHERE id = ? AND state = 'live'"
        self._ledger.write([(sql, (artifact.id,))])

    def _remember(self, artifact: Artifact) -> None:
        self._memory.put((artifact.caller, artifact.id), artifact)


def _artifact(row: Row) -> Artifact:
    return Artifact._make((*row[:7], State(row[7]), *row[8:]))
