"""The records that ;;eval saves. Retention never removes one."""

import json
from collections.abc import Sequence
from typing import Any

from storage.ledger.base import Ledger
from storage.ledger.connection import Connection, slots
from storage.tables.turns import APPEARS

Record = dict[str, Any]

_ERASED = "[The artifact is no longer stored, so this excerpt was removed.]"


class Evals:
    """Every method raises LedgerError."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, record: Record) -> None:
        """Ignores a known id. It bypasses the backlog, so a user who is told "saved" can rely on that."""
        row = (record["id"], record["created"], record["caller"], json.dumps(record))
        with self._ledger.transaction(durable=True) as connection:
            sql = "INSERT INTO evals VALUES (?, ?, ?, ?) ON CONFLICT (id) DO NOTHING"
            connection.execute(sql, row)
            # An eval outlasts the records of its conversation, and `forget` must still find it then.
            sql = "SELECT artifact FROM appearances WHERE place = ?"
            seen = connection.execute(sql, (record.get("conversation", ""),)).fetchall()
            for artifact_id in sorted({*record.get("artifacts", ()), *(name for (name,) in seen)}):
                connection.execute(APPEARS, (artifact_id, record["id"]))

    def get(self, eval_id: str) -> Record | None:
        sql = "SELECT record FROM evals WHERE id = ?"
        rows = self._ledger.query(sql, (eval_id,)) if eval_id.isascii() else []
        return json.loads(rows[0][0]) if rows else None

    def newest(
        self, limit: int = 2**62, offset: int = 0, *, since: float | None = None, caller: str | None = None
    ) -> list[Record]:
        sql = "SELECT record FROM evals WHERE created >= ? AND caller = coalesce(?, caller)"
        page = (since or 0, caller, limit, offset)
        rows = self._ledger.survey(f"{sql} ORDER BY created DESC, id LIMIT ? OFFSET ?", page)
        return [json.loads(row["record"]) for row in rows]

    def forget(self, eval_id: str) -> None:
        with self._ledger.transaction(durable=True) as connection:
            connection.execute("DELETE FROM evals WHERE id = ?", (eval_id,))
            connection.execute("DELETE FROM appearances WHERE place = ?", (eval_id,))
        self._ledger.erase_deleted()


def erase_excerpts(ledger: Connection, artifact_ids: Sequence[str]) -> None:
    """The note and the dialogue stay, since a user chose to save them."""
    places = f"SELECT place FROM appearances WHERE artifact IN {slots(1, len(artifact_ids))}"
    for (text,) in ledger.execute(
        f"SELECT record FROM evals WHERE id IN ({places})", artifact_ids
    ).fetchall():
        record = json.loads(text)
        for result in (each for turn in record["turns"] for each in turn.get("results", ())):
            if not set(result["artifacts"]).isdisjoint(artifact_ids):
                result["text"] = _ERASED
        rewrite(ledger, record)


def rewrite(ledger: Connection, record: Record) -> None:
    ledger.execute("UPDATE evals SET record = ? WHERE id = ?", (json.dumps(record), record["id"]))
