"""How many calls get in at once. It also knows when the last one has left."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import web

from interceptors.wire.errors import ProxyError
from proxy.pipeline.open_call import OpenCall


class Admission:
    def __init__(self, max_calls: int) -> None:
        self.open_calls: set[OpenCall] = set()
        self.draining = False
        self._max_calls = max_calls
        self._one_left = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self.open_calls)

    @contextlib.contextmanager
    def place(self, call: OpenCall) -> Iterator[None]:
        if self.draining:
            raise ProxyError(503, "shutting_down", "Toolweir is shutting down. Try again when it is back.")
        if self.in_flight >= self._max_calls:
            message = f"Toolweir has {self._max_calls} calls open. Try again shortly, or raise --max-calls."
            raise ProxyError(503, "too_many_calls", message)
        self.open_calls.add(call)
        try:
            yield
        finally:
            self.open_calls.discard(call)
            self._one_left.set()

    async def drain(self) -> None:
        self.draining = True
        while not all(call.is_endless for call in self.open_calls):
            self._one_left.clear()
            await self._one_left.wait()

    async def close_tunnels(self) -> None:
        """Ends them with 1001. aiohttp's shutdown would cut them without a close frame."""
        tunnels = [
            each for each in self.open_calls if isinstance(each.downstream.response, web.WebSocketResponse)
        ]
        tasks = [each.call.request.task for each in tunnels]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
