"""Conversations: one record for each reply that was delivered, and the hidden rounds behind some."""

import hashlib
from collections.abc import Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from storage.artifacts.originals import ID_PATTERN
from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger
from storage.recent import Recent
from storage.tables.keyed import KeyedTable

KEY_BYTES = 12
APPEARS = "INSERT INTO appearances VALUES (?, ?) ON CONFLICT DO NOTHING"
"""Notes an artifact's id, and that of a conversation or an eval in which it has appeared."""

# A job that is repeated leaves many replies to one dialogue. Only the latest are searched.
_SEARCHED_REPLIES = 1000
_CANDIDATES = 8
_REMEMBERED_TURNS = 16_384
_QUOTING_MEMORY_BYTES = 8 * 2**20


class Turn(NamedTuple):
    """A reply, or an attempt at one, and all that Toolweir had added to its prompt. It is never changed."""

    id: bytes = b""
    parent: bytes = b""
    """The id of the nearest earlier turn that was known."""
    conversation: str = ""
    created: float = 0

    prompt: bytes = b""
    """A hash of the caller and the dialogue before the reply. The next four are hashes too."""
    reply: bytes = b""
    """Empty if the call ended without one."""
    outline: bytes = b""
    session: bytes = b""
    system: bytes = b""

    upstream: str = ""
    dialect: str = ""
    had_tools: bool = False
    offer: bytes | None = None
    """The JSON of the tools that we add. None until a request of the conversation has had tools."""
    earlier_rounds: bytes = b""
    """The keys of the hidden rounds behind earlier replies, one after another."""
    own_rounds: bytes = b""
    revisions: bytes = b""
    """The keys of the sets of revisions that the prompt had, one after another."""
    forms: int | None = None
    """A checksum of the forms in which the prompt showed its results."""

    alias: str = ""
    """The model that the client asked for, if that has tiers."""
    rung: str = ""
    reasoning: bool = False
    moved: bool = False
    """The conversation changed its tier in this turn."""

    prompt_bytes: int = 0
    tool_output_bytes: int = 0
    prompt_tokens: int = 0
    """As the server counted them, or 0."""
    kept_out_bytes: int = 0
    kept_out_tokens: int = 0
    """Carried on and not estimated afresh, or a conversation would shrink whenever the rate was corrected."""
    trace_id: str = ""
    root_span: str = ""


class Rounds(NamedTuple):
    """The hidden rounds behind one reply, and that reply as the model wrote it."""

    conversation: str
    """The last to use them. Retention removes them with that one."""
    depth: int
    """How many replies came before it."""
    upstream: str
    dialect: str
    entries: bytes
    """A JSON array."""
    loaded_tools: bytes
    """A JSON array of the names that the model loaded in them."""


class RevisionSet(NamedTuple):
    """The pointers or the stubs that one turn gave to results."""

    conversation: str
    """The last to use it."""
    entries: bytes
    """A JSON object."""


Quoting = TypeVar("Quoting", bound=Rounds | RevisionSet)


def quoted_in(row: Rounds | RevisionSet) -> set[str]:
    return set(ID_PATTERN.findall(row.entries.decode("latin-1")))


class QuotingTable(KeyedTable[Quoting]):
    def __init__(self, ledger: Ledger, name: str, row: type[Quoting]) -> None:
        super().__init__(ledger, name, row, _QUOTING_MEMORY_BYTES)

    def clear_memory(self, _artifact_id: str) -> None:
        """Of every row, since any may repeat what that artifact held."""
        self._memory.clear()

    def _written_with(self, key: bytes, row: Quoting) -> list[Statement]:
        """Pruning an artifact removes the rows that quote it."""
        quoted = sorted(quoted_in(row))
        return [("INSERT INTO quotes VALUES (?, ?) ON CONFLICT DO NOTHING", (each, key)) for each in quoted]


_COLUMNS = ", ".join(Turn._fields)
_INSERT = (
    f"INSERT INTO turns ({_COLUMNS}) VALUES ({', '.join('?' * len(Turn._fields))}) ON CONFLICT DO NOTHING"
)
# Nearly all turns have the same offer, so it is stored once, and a turn has its hash.
_SELECT = f"SELECT {_COLUMNS.replace('offer', 'tools')} FROM ({{}}) AS found LEFT JOIN offers ON key = offer"
_LATEST = "SELECT * FROM turns WHERE prompt = ? ORDER BY created DESC LIMIT"
# Of turns that differ in nothing that matters, the newest stands for all.
_MOST_ALIKE = f"""SELECT * FROM (
        SELECT *, row_number() OVER (
            PARTITION BY reply, session, system, offer, earlier_rounds, own_rounds, revisions
            ORDER BY created DESC
        ) AS nth FROM ({_LATEST} {_SEARCHED_REPLIES}) AS latest WHERE outline = ?
    ) AS alike WHERE nth = 1 ORDER BY reply = ? DESC, session = ? DESC, system = ? DESC, created DESC LIMIT"""
_LAST_MOVE = "SELECT * FROM turns WHERE session = ? AND alias = ? AND moved = 1 ORDER BY created DESC LIMIT 1"


class Turns:
    """The ledger is the authority, since other processes share it. Memory stands in while it fails."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._by_prompt: Recent[bytes, tuple[Turn, ...]] = Recent(_REMEMBERED_TURNS, len)
        self._last_moves: Recent[tuple[bytes, str], tuple[Turn, ...]] = Recent(_REMEMBERED_TURNS, len)
        self._appeared: Recent[str, Set[str]] = Recent(_REMEMBERED_TURNS, lambda ids: len(ids) + 1)

    def add(self, turn: Turn, artifact_ids: Set[str] = frozenset()) -> None:
        """The ids are those of the artifacts that its prompt held or named."""
        self._remember([turn])
        has_parent = turn.parent and not self._ledger.has_gaps  # Otherwise the ledger may have lost them.
        new = artifact_ids - ((self._appeared.get(turn.conversation) if has_parent else None) or set())
        if new:
            self._appeared.put(turn.conversation, artifact_ids)
        self._ledger.write(
            [*_statements(turn), *((APPEARS, (each, turn.conversation)) for each in sorted(new))]
        )

    def remembered(self, wanted: Turn) -> Sequence[Turn]:
        """Those with the same prompt that this process has seen lately. It never blocks."""
        return self._by_prompt.get(wanted.prompt) or ()

    def latest(self, prompt: bytes) -> list[Turn]:
        """A few of the turns that answered this prompt."""
        return self._find(f"{_LATEST} {_CANDIDATES}", [prompt], self._by_prompt.get(prompt))

    def most_alike(self, wanted: Turn) -> list[Turn]:
        """The same. If there are more, also those that have the wanted reply, session and system text."""
        if len(latest := self.latest(wanted.prompt)) < _CANDIDATES:
            return latest
        values = [wanted.prompt, wanted.outline, wanted.reply, wanted.session, wanted.system]
        return _distinct([*latest, *self._find(f"{_MOST_ALIKE} {_CANDIDATES}", values, ())])

    def last_move(self, session: bytes, alias: str) -> Turn | None:
        found = self._find(_LAST_MOVE, [session, alias], self._last_moves.get((session, alias)))
        return max(found, key=lambda turn: turn.created, default=None)

    def answered(self, prompts: Sequence[bytes]) -> set[bytes]:
        """Those of the prompts that have a turn."""
        sql = "SELECT DISTINCT prompt FROM turns WHERE prompt IN ({keys})"
        rows, use_memory = self._ledger.recall(lambda: self._ledger.query_each(sql, prompts))
        return {prompt for (prompt,) in rows} | set(
            filter(self._by_prompt.get, prompts if use_memory else ())
        )

    def write_back(self) -> None:
        """Give a rebuilt ledger the turns that it lacks."""
        turns = (turn for _, kept in self._by_prompt.items() for turn in kept)
        self._ledger.write([statement for turn in turns for statement in _statements(turn)])

    def _find(self, sql: str, values: Sequence[Any], remembered: Sequence[Turn] | None) -> list[Turn]:
        rows, use_memory = self._ledger.recall(lambda: self._ledger.query(_SELECT.format(sql), values))
        found = [turn._replace(offer=_shared(turn.offer)) for turn in map(Turn._make, rows)]
        self._remember(found)
        return _distinct([*found, *(remembered or ())]) if use_memory else found

    def _remember(self, turns: Sequence[Turn]) -> None:
        if turns:
            self._by_prompt.update(
                turns[0].prompt, lambda kept: _newest([*turns, *(kept or ())], _CANDIDATES)
            )
        for turn in filter(lambda turn: turn.moved and turn.session, turns):
            self._remember_move(turn)

    def _remember_move(self, turn: Turn) -> None:
        self._last_moves.update((turn.session, turn.alias), lambda kept: _newest([turn, *(kept or ())], 1))


@lru_cache(64)
def _shared(offer: bytes | None) -> bytes | None:
    """The first copy that was seen. Each row comes with its own, which would be half of a turn's memory."""
    return offer


def _distinct(turns: Sequence[Turn]) -> list[Turn]:
    return [*{turn.id: turn for turn in turns}.values()]


def _newest(turns: Sequence[Turn], count: int) -> tuple[Turn, ...]:
    return tuple(sorted(_distinct(turns), key=lambda turn: turn.created)[-count:])


def _statements(turn: Turn) -> list[Statement]:
    if turn.offer is None:
        return [(_INSERT, turn)]
    key = hashlib.sha256(turn.offer).digest()[:KEY_BYTES]
    offer = ("INSERT INTO offers VALUES (?, ?) ON CONFLICT DO NOTHING", (key, turn.offer))
    return [offer, (_INSERT, turn._replace(offer=key))]
