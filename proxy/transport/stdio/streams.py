"""An open HTTP response, to which a child's messages go."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from aiohttp import web

from interceptors.wire import rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.rpc import Rpc


class Stream:
    """A POST's ends when its requests have their replies. A GET has none, and stays open."""

    def __init__(
        self, request: web.Request, messages: Sequence[Rpc], headers: Mapping[str, str], *, is_batch: bool
    ) -> None:
        self.waiting = {rpc.id_key(each.id): each for each in messages if each.id}
        self.response = web.StreamResponse(headers=headers)
        self.ended = asyncio.Event()
        self._request = request
        self._is_batch = is_batch
        self._writing = asyncio.Lock()

    @property
    def is_listener(self) -> bool:
        return self._request.method == "GET"

    async def begin(self, content_type: str = "text/event-stream") -> None:
        self.response.content_type = content_type
        await self.response.prepare(self._request)

    async def write(self, message: bytes, answers: str | None = None) -> None:
        """A reply that nothing precedes goes as plain JSON, since some clients limit an event's size."""
        async with self._writing:
            is_last = self.waiting.pop(answers or "", None) is not None and not self.waiting
            is_alone = is_last and not (self.response.prepared or self._is_batch)
            with contextlib.suppress(ConnectionError, RuntimeError):  # The client has gone.
                if not self.response.prepared:
                    await (self.begin("application/json") if is_alone else self.begin())
                await self.response.write(message if is_alone else rpc.as_event(message))
            if is_last:
                self.ended.set()

    async def fail(self, error: ProxyError) -> None:
        for name, request in [*self.waiting.items()]:
            await self.write(rpc.error_message(request.id, error), name)
        self.ended.set()
