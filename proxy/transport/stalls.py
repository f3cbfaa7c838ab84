"""Cuts off clients that have stopped reading. Each would hold an upstream call open for good."""

import asyncio
import logging
import time

from aiohttp import web

log = logging.getLogger(__name__)


async def cut_stalled_readers(runner: web.BaseRunner, seconds: float) -> None:
    """Looks at every connection once a second, which is cheaper than a timer on every write."""
    since: dict[tuple[asyncio.Transport, int], float] = {}  # by client, and the bytes that wait for it
    while seconds and runner.server:
        transports = filter(None, (connection.transport for connection in runner.server.connections))
        waiting = [(each, size) for each in transports if (size := each.get_write_buffer_size())]
        now = time.monotonic()
        since = {state: since.get(state, now) for state in waiting}
        for (transport, _), began in since.items():
            if now - began >= seconds:
                log.warning("cut off a client that read nothing for %g s", seconds)
                transport.abort()
        await asyncio.sleep(1)
