"""Stores turns beside the calls that made them."""

import asyncio
from collections.abc import Callable

from proxy.core.threads import ThreadPool


class Commits:
    """Those that are on their way into the ledger: all of a process's, or one call's."""

    def __init__(self, threads: ThreadPool, among: "Commits | None" = None) -> None:
        self._threads = threads
        self._among = among
        self._running: set[asyncio.Task[object]] = set()

    def start(self, commit: Callable[[], object]) -> None:
        """It begins when the call next waits, so it doesn't compete with what the call is about to send."""
        task = asyncio.create_task(self._threads.run(commit))
        for each in filter(None, (self, self._among)):
            each._running.add(task)
            task.add_done_callback(each._running.discard)

    async def finished(self) -> None:
        """It waits on when the client hangs up, since the call's record must say if a commit failed."""
        if running := set(self._running):
            try:
                await asyncio.wait(running)
            except asyncio.CancelledError:
                await asyncio.wait(running)
                raise
