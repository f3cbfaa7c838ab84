"""Runs the server as a process: the event loop, logging and signals."""

import asyncio
import contextlib
import logging
import resource
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

import uvloop
from prometheus_client import disable_created_metrics

from proxy.capture import lacking
from proxy.config.settings import Settings
from proxy.server import memory
from proxy.server.addresses import addresses
from proxy.server.server import Server
from proxy.server.workers import STOP_NOW
from proxy.server.workers.group import Membership
from proxy.server.workers.supervisor import Supervisor
from proxy.transport.listening import StartError

if TYPE_CHECKING:
    from proxy.capture.listener import Capture

log = logging.getLogger(__name__)


def serve(settings: Settings, on_ready: Callable[[str], None] = lambda _url: None) -> None:
    """Raises StartError."""
    captures = settings.capture_port is not None
    if captures and (advice := lacking()):
        raise StartError(advice)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    _allow_descriptors((4 if captures else 2) * settings.limits.max_calls + 256)
    memory.tune()
    if settings.workers == 1:
        uvloop.run(_serve(settings, None, on_ready))
    else:
        Supervisor(settings, lambda membership: uvloop.run(_serve(settings, membership, on_ready))).run()


def stop_signals() -> asyncio.Queue[None]:
    """Gets an item for each SIGTERM or Ctrl-C."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


def _worker_signals() -> asyncio.Queue[None]:
    """Gets an item for the first SIGTERM, and for each order to stop at once."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def drain() -> None:
        loop.add_signal_handler(signal.SIGTERM, lambda: None)
        signals.put_nowait(None)

    loop.add_signal_handler(signal.SIGTERM, drain)
    loop.add_signal_handler(STOP_NOW, signals.put_nowait, None)
    return signals


async def _serve(settings: Settings, membership: Membership | None, on_ready: Callable[[str], None]) -> None:
    signals = _worker_signals() if membership else stop_signals()
    leads = membership is None or membership.number == 0
    async with contextlib.AsyncExitStack() as stack:
        server, capture = await stack.enter_async_context(Server(settings, membership).running()), None
        if leads and settings.capture_port is not None:
            from proxy.capture.listener import Capture  # mitmproxy is an extra, and slow to import

            capture = Capture(settings, server.url, server.policy, server.entrance)
            await stack.enter_async_context(capture.running())
        if settings.policy.file and not membership:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, lambda: loop.create_task(server.policy.reload()))
        if leads and not server.is_successor:
            mailboxes = membership.mailboxes if membership else ()
            while signals.empty() and not all(each.status.posted for each in mailboxes):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            _announce(settings, server, capture)
            on_ready(server.url)
        trimming = asyncio.create_task(memory.keep_giving_back())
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


def _announce(settings: Settings, server: Server, capture: "Capture | None") -> None:
    policy, store = server.policy.current, server.store
    for line in addresses(server.url, policy):
        log.info("%s", line)
    place = f"ledger in {store.ledger.label}, artifacts in {store.files.label}"
    notes = [f"mode {policy.outputs.mode}", place if store.servers else f"data in {settings.data}"]
    log.info("%s", ", ".join(notes + [f"{settings.workers} workers"] * (settings.workers > 1)))
    if capture:
        log.info("capturing at http://%s", capture.place)
        print(capture.exports(), flush=True)


def _allow_descriptors(wanted: int) -> None:
    """Each call holds two sockets, or four if captured, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
