"""/healthz, /readyz and /metrics."""

import asyncio
import contextlib

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder

from proxy.core.call import Call
from proxy.pipeline.services import Services
from proxy.routes.guard import Access, guarded
from proxy.routes.status import problems_in, warnings_in
from proxy.telemetry.merging import Collected, merged
from proxy.transport.downstream import json_response
from storage.errors import LedgerError


class OperationRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._threads = services.pools.upkeep

    def table(self) -> list[web.RouteDef]:
        handlers = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._scrape}
        return guarded(self._services, Access.LOOPBACK_OR_CALLER, get=handlers)

    async def _health(self, _call: Call) -> web.Response:
        return json_response({"status": "ok"})

    async def _readiness(self, _call: Call) -> web.Response:
        await self._threads.run(self._store.count_damage)
        statuses = await self._services.crew.statuses()
        problems = problems_in(statuses)
        status = {"status": "degraded" if problems else "ok", "problems": problems}
        warnings = list(warnings_in(statuses))  # only their names, since this route may need no key
        return json_response(status | ({"warnings": warnings} if warnings else {}), 503 if problems else 200)

    async def _scrape(self, call: Call) -> web.Response:
        metrics, store = self._services.metrics, self._store
        with contextlib.suppress(LedgerError):
            count, size = await self._threads.run(store.catalogue.totals)
            metrics.artifacts.set(count)
            metrics.store_size.set(size)
        await self._threads.run(store.count_damage)
        parts = [status.metrics for status in await self._services.crew.statuses()]
        encode, content_type = choose_encoder(call.request.headers.get(hdrs.ACCEPT, ""))
        body = await asyncio.to_thread(lambda: encode(Collected(merged(parts))))
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: content_type})
