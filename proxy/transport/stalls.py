"""Cuts off clients that have stopped reading. Each would hold an upstream call open for good."""

import asyncio
import logging
import time
from collections.abc import Iterable

from aiohttp import web

log = logging.getLogger(__name__)


class StalledReaders:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: dict[asyncio.Transport, tuple[int, float]] = {}
        """The bytes that wait for each client, and since when that number has stood."""

    def cut(self, connections: Iterable[web.RequestHandler]) -> None:
        """Call it regularly. That is cheaper than a timer on every write."""
        now, before, self._waiting = time.monotonic(), self._waiting, {}
        for transport in (connection.transport for connection in connections):
            if not (self._seconds and transport and (size := transport.get_write_buffer_size())):
                continue
            earlier_size, since = before.get(transport, (0, now))
            if size != earlier_size:
                since = now
            self._waiting[transport] = size, since
            if now - since >= self._seconds:
                log.warning("cut off a client that read nothing for %g s", self._seconds)
                transport.abort()
