"""What ledgers of schema 2 kept of their conversations. It is only read, until retention removes it."""

import time
from collections.abc import Sequence

from storage.ledger.base import Ledger
from storage.tables.turns import Turn

_STANDING = (
    "trace_id", "root_span", "prompt_bytes", "tool_output_bytes", "prompt_tokens", "kept_out_bytes",
    "kept_out_tokens",
)  # fmt: skip
_EMPTY_SECONDS = 1


class Released:
    """Reads find nothing while the ledger fails."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._empty_until = 0.0

    def exists(self) -> bool:
        """Only a copy from another ledger adds rows, so an empty table is seldom asked again."""
        if time.monotonic() >= self._empty_until:
            sql = "SELECT 1 FROM released_pins LIMIT 1"
            rows, failed = self._ledger.recall(lambda: self._ledger.query(sql))
            self._empty_until = 0 if rows or failed else time.monotonic() + _EMPTY_SECONDS
        return not self._empty_until

    def pins(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        sql = "SELECT key, value FROM released_pins WHERE key IN ({keys})"
        return dict(self._ledger.recall(lambda: self._ledger.query_each(sql, keys))[0])

    def last_turn(self, reply: bytes) -> Turn | None:
        """The figures of the conversation that had ended with this reply."""
        sql = (
            f"SELECT id, replied, {', '.join(_STANDING)} FROM conversations WHERE reply = ? ORDER BY replied"
        )
        rows, _ = self._ledger.recall(lambda: self._ledger.query(f"{sql} DESC LIMIT 1", (reply,)))
        names = ("conversation", "created", *_STANDING)
        return Turn(**dict(zip(names, rows[0], strict=True))) if rows else None
