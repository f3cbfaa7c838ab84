"""The tasks that agents were just sent, so that the model calls which serve one can join its trace.

Hermes passes no trace on, and a run may call its model before we have its id. But that call's last words
are the task, perhaps with paragraphs of Hermes's own after it.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterable

from storage.errors import LedgerError
from storage.ledger.base import Ledger
from storage.ledger.connection import slots
from storage.text import to_bytes

_REMEMBERED_SECONDS = 600
_MOST_ADDED_PARAGRAPHS = 32
_PUT = """INSERT INTO dispatches VALUES (?, ?, ?, ?, ?) ON CONFLICT (task, agent) DO UPDATE
    SET trace_id = excluded.trace_id, span_id = excluded.span_id, created = excluded.created"""


class Dispatches:
    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._ledger, self._clock = ledger, clock

    def note(self, agent: str, task: str, trace_id: str, span_id: str) -> None:
        now = self._clock()
        expiry = "DELETE FROM dispatches WHERE created < ?", (now - _REMEMBERED_SECONDS,)
        self._ledger.write([expiry, (_PUT, (_hashed(task), agent, trace_id, span_id, now))])

    def find(self, agents: Iterable[str], words: str) -> tuple[str, str] | None:
        """The trace and span of the task that one of these agents is working on."""
        if self._ledger.problem:  # A trace is not worth a call's wait for it.
            return None
        parts, names = words.rsplit("\n\n", _MOST_ADDED_PARAGRAPHS), {*agents}
        tasks = [_hashed("\n\n".join(parts[:count])) for count in range(len(parts), 0, -1)]
        sql = "SELECT task, agent, trace_id, span_id FROM dispatches WHERE created > ? AND task IN"
        with contextlib.suppress(LedgerError):
            since = self._clock() - _REMEMBERED_SECONDS
            rows = self._ledger.query(f"{sql} {slots(1, len(tasks))} ORDER BY created", (since, *tasks))
            found = {task: (trace_id, span_id) for task, agent, trace_id, span_id in rows if agent in names}
            return next((found[task] for task in tasks if task in found), None)
        return None


def _hashed(task: str) -> str:
    return hashlib.sha256(to_bytes(task.strip())).hexdigest()[:32]
