"""The records that ;;eval saves. Retention never removes one."""

import json
from typing import Any

from storage.ledger.base import Ledger

Record = dict[str, Any]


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
        self._ledger.erase_deleted()
