"""Threads for work that would block the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class ThreadPool:
    """Work that has begun runs to its end even if its caller is cancelled, so no write is left half done."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=name)

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)


class Pools:
    """Three, so that slow searches hold up neither model calls nor housekeeping."""

    def __init__(self) -> None:
        self.calls = ThreadPool("calls", 8)
        self.retrieval = ThreadPool("retrieval", 4)
        self.upkeep = ThreadPool("upkeep", 3)

    async def close(self) -> None:
        for threads in (self.calls, self.retrieval, self.upkeep):
            await threads.close()
