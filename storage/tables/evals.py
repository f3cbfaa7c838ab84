"""The records that ;;eval saves. Retention never removes one."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from storage.ledger.base import Ledger
from storage.ledger.connection import Connection, slots
from storage.tables.turns import APPEARS

Record = dict[str, Any]
Turn = dict[str, Any]

_SEEN = "SELECT artifact FROM appearances WHERE place = ?"
_WHOLE = "SELECT turns FROM eval_conversations WHERE id = ?"
_ERASED = "[The artifact is no longer stored, so this excerpt was removed.]"


class Evals:
    """Every method raises LedgerError."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, record: Record, whole: Sequence[Turn] = ()) -> None:
        """Ignores a known id. It bypasses the backlog, so a user who is told "saved" can rely on that.

        The `whole` conversation has a row of its own, since lists of evals must stay small.
        """
        row = (record["id"], record["created"], record["caller"], json.dumps(record))
        quoted = {name for result in _results(whole) for name in _quoted_in(result)}
        with self._ledger.transaction(durable=True) as connection:
            sql = "INSERT INTO evals VALUES (?, ?, ?, ?, 0) ON CONFLICT (id) DO NOTHING"
            if connection.execute(sql, row).rowcount and whole:
                sql = "INSERT INTO eval_conversations VALUES (?, ?) ON CONFLICT (id) DO NOTHING"
                connection.execute(sql, (record["id"], json.dumps(whole)))
            # An eval outlasts the records of its conversation, and `forget` must still find it then.
            seen = connection.execute(_SEEN, (record.get("conversation", ""),)).fetchall()
            for artifact_id in sorted({*record.get("artifacts", ()), *quoted, *(name for (name,) in seen)}):
                connection.execute(APPEARS, (artifact_id, record["id"]))

    def get(self, eval_id: str) -> Record | None:
        sql = "SELECT record, reviewed FROM evals WHERE id = ?"
        rows = self._ledger.query(sql, (eval_id,)) if eval_id.isascii() else []
        return _record(*rows[0]) if rows else None

    def whole_conversation(self, eval_id: str) -> list[Turn]:
        """Empty if the eval has none."""
        rows = self._ledger.query(_WHOLE, (eval_id,))
        return json.loads(rows[0][0]) if rows else []

    def artifacts_seen_in(self, conversation: str) -> list[str]:
        """Also those that the client has since dropped from its history."""
        return [name for (name,) in self._ledger.query(_SEEN, (conversation,))]

    def newest(
        self, limit: int = 2**62, offset: int = 0, *, since: float | None = None, caller: str | None = None
    ) -> list[Record]:
        sql = "SELECT record, reviewed FROM evals WHERE created >= ? AND caller = coalesce(?, caller)"
        page = (since or 0, caller, limit, offset)
        rows = self._ledger.survey(f"{sql} ORDER BY created DESC, id LIMIT ? OFFSET ?", page)
        return [_record(row["record"], row["reviewed"]) for row in rows]

    def mark_reviewed(self, eval_ids: Sequence[str], moment: float) -> None:
        with self._ledger.transaction(durable=True) as connection:
            for eval_id in sorted(eval_ids):
                connection.execute("UPDATE evals SET reviewed = ? WHERE id = ?", (moment, eval_id))

    def forget(self, eval_id: str) -> None:
        with self._ledger.transaction(durable=True) as connection:
            connection.execute("DELETE FROM evals WHERE id = ?", (eval_id,))
            connection.execute("DELETE FROM eval_conversations WHERE id = ?", (eval_id,))
            connection.execute("DELETE FROM appearances WHERE place = ?", (eval_id,))
        self._ledger.erase_deleted()


def erase_excerpts(ledger: Connection, artifact_ids: Sequence[str]) -> None:
    """The note and the dialogue stay, since a user chose to save them."""
    places = f"SELECT place FROM appearances WHERE artifact IN {slots(1, len(artifact_ids))}"
    for (text,) in ledger.execute(
        f"SELECT record FROM evals WHERE id IN ({places})", artifact_ids
    ).fetchall():
        record = json.loads(text)
        rewrite(ledger, record | {"turns": _without(artifact_ids, record["turns"])})
        for (whole,) in ledger.execute(_WHOLE, (record["id"],)).fetchall():
            row = json.dumps(_without(artifact_ids, json.loads(whole))), record["id"]
            ledger.execute("UPDATE eval_conversations SET turns = ? WHERE id = ?", row)


def erase_turns(ledger: Connection, record: Record, note: str) -> None:
    rewrite(ledger, record | {"note": note, "turns": [], "artifacts": [], "whole_messages": 0})
    ledger.execute("DELETE FROM eval_conversations WHERE id = ?", (record["id"],))


def rewrite(ledger: Connection, record: Record) -> None:
    ledger.execute("UPDATE evals SET record = ? WHERE id = ?", (json.dumps(record), record["id"]))


def _record(text: str, reviewed: float) -> Record:
    record: Record = json.loads(text)
    return record | {"reviewed": reviewed} if reviewed else record


def _without(artifact_ids: Sequence[str], turns: list[Turn]) -> list[Turn]:
    for result in _results(turns):
        if not _quoted_in(result).isdisjoint(artifact_ids):
            result["text"] = _ERASED
    return turns


def _results(turns: Sequence[Turn]) -> Iterator[dict[str, Any]]:
    return (result for turn in turns for result in turn.get("results", ()))


def _quoted_in(result: dict[str, Any]) -> set[str]:
    return {*result["artifacts"], *result.get("may_quote", ())}
