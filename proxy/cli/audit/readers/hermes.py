"""Hermes's state.db. A compaction writes the head again, then a summary, then the tail again."""

import sqlite3
from collections import Counter
from collections.abc import Iterator

from interceptors.conversation.counting import LASTING_ARGUMENTS
from interceptors.dialects.base import Role, ToolCall
from interceptors.dialects.chat.wire import read_call
from interceptors.wire.exact_json import as_list, as_text, load_object
from proxy.cli.audit.files import Row
from proxy.cli.audit.transcript import Transcript, texts_in
from storage.text import to_bytes

TABLES = {"sessions", "messages"}

_OPENING_BYTES = 60_000
# The last opens a copied message that a summary has been merged into.
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")
_JSON_CONTENT = "\0json:"
# Unless it compacts in place, Hermes ends a session and goes on in a child.
_FIRST_SESSIONS = """
    SELECT own.id FROM sessions own LEFT JOIN sessions parent ON parent.id = own.parent_session_id
    WHERE NOT coalesce(parent.end_reason = 'compression' AND own.started_at >= parent.ended_at, 0)
"""
_MESSAGES = """
    WITH RECURSIVE chain(id) AS (
        SELECT ? UNION SELECT own.id FROM chain
        JOIN sessions parent ON parent.id = chain.id JOIN sessions own ON own.parent_session_id = parent.id
        WHERE parent.end_reason = 'compression' AND own.started_at >= parent.ended_at
    )
    SELECT * FROM messages WHERE session_id IN chain ORDER BY id
"""


def sessions(database: sqlite3.Connection) -> list[str]:
    return [row["id"] for row in database.execute(_FIRST_SESSIONS)]


def read(database: sqlite3.Connection, session: str) -> Transcript:
    transcript = Transcript("Hermes", _OPENING_BYTES)
    for (prompt,) in database.execute("SELECT system_prompt FROM sessions WHERE id = ?", [session]):
        transcript.add(Role.SYSTEM, prompt)
    rows = map(dict, database.execute(_MESSAGES, [session]))
    # The rows that are neither were taken back by the user.
    for row in _without_copies([row for row in rows if row.get("active", 1) or row.get("compacted")]):
        if row["role"] == "tool":
            transcript.add_result(row["tool_call_id"], _content(row))
        elif row["role"] == "user":
            transcript.add(Role.USER, _content(row))
        elif row["role"] == "assistant":
            reply = transcript.add(Role.ASSISTANT, _content(row))
            transcript.is_signed |= '"signature"' in as_text(row.get("reasoning_details"))
            for call in _calls(row):
                transcript.add_call(reply, call.id, call.name, call.arguments)
    return transcript


def _without_copies(rows: list[Row]) -> Iterator[Row]:
    """Nothing marks a copy, except that it repeats a message and lies in a run next to a summary."""
    steps: list[list[Row]] = []
    seen: Counter[object] = Counter()
    is_in_tail = False
    for row in rows:
        if row["role"] == "tool":
            if steps and not is_in_tail:
                steps[-1].append(row)
        elif any(text.startswith(_SUMMARIES) for text in texts_in(_content(row))):
            while steps and seen[mark := _mark(steps[-1][0])] > 1:
                seen[mark] -= 1
                steps.pop()
            is_in_tail = True
        elif not (is_in_tail and seen[_mark(row)]):
            is_in_tail = False
            seen[_mark(row)] += 1
            steps.append([row])
    return (row for step in steps for row in step)


def _mark(row: Row) -> object:
    """The same for a message and its copy."""
    calls = [(c.id, c.name, c.meaning if len(c.arguments) <= LASTING_ARGUMENTS else "") for c in _calls(row)]
    return row["role"], *(calls or texts_in(_content(row)))


def _content(row: Row) -> object:
    content = as_text(row.get("api_content") or row["content"])
    return _parsed(content.removeprefix(_JSON_CONTENT)) if content.startswith(_JSON_CONTENT) else content


def _calls(row: Row) -> list[ToolCall]:
    return [*map(read_call, as_list(_parsed(as_text(row["tool_calls"]) or "[]")))]


def _parsed(text: str) -> object:
    """None if it is not JSON."""
    return load_object(b'{"value":%b}' % to_bytes(text)).get("value")
