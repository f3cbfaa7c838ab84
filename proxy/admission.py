"""Who gets in, and how many at once. It also knows when the last call has left."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import hdrs, web

from interceptors.errors import ProxyError
from interceptors.guard import check_host_and_origin
from proxy.call import LOCAL_USER


class Admission:
    def __init__(self, max_calls: int) -> None:
        self.in_flight = 0
        self.draining = False
        self._max_calls = max_calls
        self._idle = asyncio.Event()
        self._idle.set()

    def identify(self, request: web.BaseRequest) -> str:
        """The caller's name. Every route begins with this."""
        check_host_and_origin(request.headers.get(hdrs.HOST), request.headers.get(hdrs.ORIGIN))
        return LOCAL_USER

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.draining:
            raise ProxyError(503, "shutting_down", "Toolweir is shutting down. Try again when it is back.")
        if self.in_flight >= self._max_calls:
            message = f"Toolweir has {self._max_calls} calls open. Try again shortly, or raise --max-calls."
            raise ProxyError(503, "too_many_calls", message)
        self.in_flight += 1
        self._idle.clear()
        try:
            yield
        finally:
            self.in_flight -= 1
            if not self.in_flight:
                self._idle.set()

    async def drain(self) -> None:
        self.draining = True
        await self._idle.wait()
