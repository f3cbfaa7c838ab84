"""Threads for work that would block the event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

log = logging.getLogger(__name__)

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class ThreadPool:
    """Work that has begun runs to its end even if its caller is cancelled, so no write is left half done."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=name)

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)

    def start(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> Future[T]:
        """For work that goes on beside its caller's. A failure is logged, and `close` waits for it."""
        started = self._pool.submit(work, *arguments)
        started.add_done_callback(_log_failure)
        return started

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)


def _log_failure(work: Future[T]) -> None:
    if error := work.exception():
        log.error("work beside a call failed", exc_info=error)


class Pools:
    """Three, so that slow searches hold up neither model calls nor housekeeping."""

    def __init__(self) -> None:
        self.calls = ThreadPool("calls", 8)
        self.retrieval = ThreadPool("retrieval", 4)
        self.upkeep = ThreadPool("upkeep", 2)

    async def close(self) -> None:
        for threads in (self.calls, self.retrieval, self.upkeep):
            await threads.close()
