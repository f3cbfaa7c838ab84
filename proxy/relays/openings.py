"""Pins a new conversation's tools to its opening words, while the model works on the first reply."""

import asyncio

from interceptors.conversation.turn import Turn
from proxy.core.threads import ThreadPool
from storage.recent import Recent

_REMEMBERED_OPENINGS = 1024


class Openings:
    def __init__(self, threads: ThreadPool, *, shared: bool) -> None:
        """In a `shared` ledger, another process may have changed what this one pinned."""
        self._threads = threads
        self._shared = shared
        self._pinned: Recent[bytes, bytes] = Recent(_REMEMBERED_OPENINGS)

    def pin(self, turn: Turn) -> asyncio.Future[None] | None:
        """The write, if one is needed. The client must get no part of the reply before it ends.

        Otherwise a quick second turn could find the tools of an older conversation with the same words.
        """
        tools = turn.unbound_tools
        if tools is None or self._pinned.get(turn.history.tip) == tools:
            return None
        return asyncio.wrap_future(self._threads.start(self._write, turn, tools))

    def _write(self, turn: Turn, tools: bytes) -> None:
        turn.bind()
        if not self._shared:
            self._pinned.put(turn.history.tip, tools)
