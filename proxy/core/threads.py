"""Threads for work that would block the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_FLOOD_BYTES = 2 * 2**20


class ThreadPool:
    """Work that has begun runs to its end even if its caller is cancelled, so no write is left half done."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=name)

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)


class Pools:
    """Apart, so that neither slow searches nor floods hold up other model calls or housekeeping."""

    def __init__(self) -> None:
        self.calls = ThreadPool("calls", 8)
        self.retrieval = ThreadPool("retrieval", 4)
        self.upkeep = ThreadPool("upkeep", 3)
        self._floods = ThreadPool("floods", 1)

    def for_reading(self, new_bytes: int) -> ThreadPool:
        """Floods go one by one. Side by side they would be no quicker, and each would need its own memory."""
        return self._floods if new_bytes > _FLOOD_BYTES else self.calls

    async def close(self) -> None:
        for threads in (self._floods, self.calls, self.retrieval, self.upkeep):
            await threads.close()
