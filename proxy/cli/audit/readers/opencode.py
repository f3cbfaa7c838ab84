"""opencode's database: messages and their parts, as JSON. A tool's part has both its call and its result."""

import sqlite3
from itertools import groupby

from interceptors.dialects.base import Role
from interceptors.wire.exact_json import as_object, load_object
from proxy.cli.audit.transcript import Transcript

TABLES = {"session", "message", "part"}

_OPENING_BYTES = 31_000
_PARTS = """
    SELECT message.id, CAST(message.data AS BLOB) AS message, CAST(part.data AS BLOB) AS part
    FROM message JOIN part ON part.message_id = message.id
    WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id
"""


def sessions(database: sqlite3.Connection) -> list[str]:
    return [row["id"] for row in database.execute("SELECT id FROM session")]


def read(database: sqlite3.Connection, session: str) -> Transcript:
    transcript = Transcript("opencode", _OPENING_BYTES)
    for _, group in groupby(database.execute(_PARTS, [session]), lambda row: row["id"]):
        rows = list(group)
        message, parts = load_object(rows[0]["message"]), [load_object(row["part"]) for row in rows]
        said = [part for part in parts if part.get("type") == "text" and not part.get("ignored")]
        if message.get("role") == "user":
            transcript.add(Role.USER, said)
        elif not message.get("summary"):
            reply = transcript.add(Role.ASSISTANT, said)
            for part in parts:
                transcript.is_signed |= "signature" in as_object(
                    as_object(part.get("metadata")).get("anthropic")
                )
                if part.get("type") == "tool":
                    state = as_object(part.get("state"))
                    transcript.add_call(reply, part.get("callID"), part.get("tool"), state.get("input"))
                    transcript.add_result(part.get("callID"), state.get("output") or state.get("error"))
    return transcript
