"""Runs the server as a process: the event loop, logging and signals."""

import asyncio
import contextlib
import logging
import resource
import signal
from typing import TYPE_CHECKING

import uvloop
from prometheus_client import disable_created_metrics

from proxy import memory
from proxy.capture import lacking
from proxy.server import Server, StartError
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.capture.listener import Capture

log = logging.getLogger(__name__)

_TRIM_SECONDS = 8


def serve(settings: Settings) -> None:
    """Raises StartError."""
    captures = settings.capture_port is not None
    if captures and (advice := lacking()):
        raise StartError(advice)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    _allow_descriptors((4 if captures else 2) * settings.limits.max_calls + 256)
    memory.tune()
    uvloop.run(_serve(settings))


def stop_signals() -> asyncio.Queue[None]:
    """Gets an item for each SIGTERM or Ctrl-C."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


async def _serve(settings: Settings) -> None:
    signals = stop_signals()
    async with Server(settings).running() as server, _capturing(settings, server) as capture:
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
        if capture:
            log.info("capturing at http://%s", capture.place)
            print(capture.exports(), flush=True)
        trimming = asyncio.create_task(_give_memory_back())
        await signals.get()
        trimming.cancel()
        if capture:
            capture.stop_accepting()
        if open_calls := server.admission.in_flight:
            log.info("waiting for %d open call(s); signal again to stop at once", open_calls)
        waits = [asyncio.create_task(server.drain()), asyncio.create_task(signals.get())]
        _, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()


async def _give_memory_back() -> None:
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(memory.give_back)


def _capturing(
    settings: Settings, server: Server
) -> contextlib.AbstractAsyncContextManager["Capture | None"]:
    if settings.capture_port is None:
        return contextlib.nullcontext()
    from proxy.capture.listener import Capture  # mitmproxy is an extra, and slow to import

    return Capture(settings, server.url, server.policy, server.metrics).running()


def _allow_descriptors(wanted: int) -> None:
    """Each call holds two sockets, or four if captured, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
