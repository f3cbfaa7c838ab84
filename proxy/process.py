"""Runs the server as a process: the event loop, logging and signals."""

import asyncio
import contextlib
import logging
import resource
import signal

import uvloop
from prometheus_client import disable_created_metrics

from proxy.server import Server
from proxy.settings import Settings

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    _allow_descriptors(2 * settings.limits.max_calls + 256)
    uvloop.run(_serve(settings))


def stop_signals() -> asyncio.Queue[None]:
    """Gets an item for each SIGTERM or Ctrl-C."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


async def _serve(settings: Settings) -> None:
    signals = stop_signals()
    async with Server(settings).running() as server:
        reloads: set[asyncio.Task[None]] = set()

        def reload() -> None:
            reloads.add(task := asyncio.create_task(server.policy.reload()))
            task.add_done_callback(reloads.discard)

        if settings.policy.file:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
        policy = server.policy.current
        upstreams = ", ".join(upstream.label for upstream in policy.upstreams.values())
        log.info("Toolweir is at %s/v1, in front of %s", server.url, upstreams)
        log.info("mode %s, data in %s", policy.outputs.mode, settings.data)
        await signals.get()
        if open_calls := server.admission.in_flight:
            log.info("waiting for %d open call(s); signal again to stop at once", open_calls)
        waits = [asyncio.create_task(server.drain()), asyncio.create_task(signals.get())]
        _, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()


def _allow_descriptors(wanted: int) -> None:
    """Each call holds two sockets, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
