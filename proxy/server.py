"""The server's life: wiring, listening, upkeep and draining."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator

from aiohttp import web

from proxy.admission import Admission
from proxy.headers import MAX_HEADER_BYTES
from proxy.metrics import Metrics
from proxy.pipeline import Pipeline
from proxy.recorder import Recorder
from proxy.routes.artifacts import ArtifactRoutes
from proxy.routes.operations import OperationRoutes
from proxy.settings import Settings
from proxy.threads import Pools
from proxy.upstream import UpstreamClient
from storage.errors import NewerLedgerError
from storage.store import Store

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1
_SWEEP_SECONDS = 600
_LISTEN_BACKLOG = 2048


class StartError(Exception):
    """Why the server can't start, in one line."""


class Server:
    def __init__(self, settings: Settings) -> None:
        self.url = ""
        self.store = Store(settings.data, settings.retention)
        self.admission = Admission(settings.limits.max_calls)
        self._settings = settings
        self._metrics = Metrics()
        self._recorder = Recorder(self._metrics, self.store.calls)
        self._pools = Pools()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Server"]:
        """Leaving the block cuts any call that is still open. Call `drain` first to let them end."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._close_storage)
            client = UpstreamClient(self._settings.limits)
            stack.push_async_callback(client.close)
            try:
                await self._pools.upkeep.run(self.store.start)
            except NewerLedgerError as error:
                raise StartError(str(error)) from error

            runner = web.AppRunner(
                self._application(client),
                access_log=None,
                auto_decompress=False,
                handler_cancellation=True,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                shutdown_timeout=0.25,
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await self._listen(runner)
            stack.callback(asyncio.create_task(self._keep_up()).cancel)
            yield self

    async def drain(self) -> None:
        """Free the port for a successor, and wait for the open calls."""
        await self._site.stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.admission.drain(), self._settings.limits.drain_seconds)

    def _application(self, client: UpstreamClient) -> web.Application:
        settings, admission, store = self._settings, self.admission, self.store
        pipeline = Pipeline(settings, admission, store, client, self._pools, self._recorder)
        app = web.Application()
        app.add_routes(OperationRoutes(admission, store, self._metrics, self._pools.upkeep).table())
        app.add_routes(
            ArtifactRoutes(admission, store, self._pools.retrieval, settings.limits.max_body).table()
        )
        app.router.add_route("*", "/{path:(?s:.*)}", pipeline.handle)
        return app

    async def _listen(self, runner: web.AppRunner) -> None:
        host, port = self._settings.host, self._settings.port
        self._site = web.TCPSite(runner, host, port, backlog=_LISTEN_BACKLOG)
        try:
            await self._site.start()
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
            raise StartError(f"can't listen on {host}:{port}: {cause}; choose another --port") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"

    async def _keep_up(self) -> None:
        interval = min(_SWEEP_SECONDS, self._settings.retention.seconds or _SWEEP_SECONDS)
        next_sweep = 0.0
        while True:
            try:
                if time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + interval
                    await self._pools.upkeep.run(self.store.sweep)
                await self._pools.upkeep.run(self._recorder.flush)
                await self._pools.upkeep.run(self.store.recover)
            except Exception:
                log.exception("upkeep failed")
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _close_storage(self) -> None:
        await self._pools.close()
        await asyncio.to_thread(self._recorder.flush)
        await asyncio.to_thread(self.store.close)
