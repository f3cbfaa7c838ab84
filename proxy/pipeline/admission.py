"""How many calls get in at once. It also knows when the last one has left."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import web

from interceptors.wire.errors import ProxyError
from proxy.core.call import Identified
from proxy.core.shares import Shares
from proxy.pipeline.open_call import OpenCall


class Admission:
    def __init__(self, max_calls: int) -> None:
        self.open_calls: set[OpenCall] = set()
        self.draining = False
        self._places = Shares(max_calls)
        self._one_left = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self.open_calls)

    @contextlib.contextmanager
    def place(self, call: OpenCall, identified: Identified) -> Iterator[None]:
        if self.draining:
            raise ProxyError(503, "shutting_down", "Toolweir is shutting down. Try again when it is back.")
        if not self._places.has_room(identified, 1):
            message = (
                "Toolweir has too many calls open to take this one. Try again shortly, or raise --max-calls."
            )
            raise ProxyError(503, "too_many_calls", message)
        self.open_calls.add(call)
        self._places.add(identified, 1)
        try:
            yield
        finally:
            self.open_calls.discard(call)
            self._places.add(identified, -1)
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
