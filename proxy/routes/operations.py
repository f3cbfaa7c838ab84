"""/healthz, /readyz and /metrics."""

import asyncio
import contextlib

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder

from proxy.core.call import Identified
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard
from proxy.routes.status import Workers, problems_in, warnings_in
from proxy.telemetry.merging import Collected, anonymous, merged
from proxy.telemetry.metrics import Metrics
from proxy.transport.downstream import json_response
from storage.errors import LedgerError
from storage.store import Store


class OperationRoutes:
    def __init__(self, store: Store, metrics: Metrics, workers: Workers, threads: ThreadPool) -> None:
        self._store = store
        self._metrics = metrics
        self._workers = workers
        self._threads = threads

    def table(self, guard: Guard) -> list[web.RouteDef]:
        handlers = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._scrape}
        return guard.routes(Access.LOOPBACK_OR_CALLER, get=handlers)

    async def _health(self, _call: Identified) -> web.Response:
        return json_response({"status": "ok"})

    async def _readiness(self, _call: Identified) -> web.Response:
        await self._threads.run(self._store.count_damage)
        statuses = await self._workers.statuses()
        problems = problems_in(statuses)
        status = {"status": "degraded" if problems else "ok", "problems": problems}
        warnings = list(warnings_in(statuses))  # only their names, since this route may need no key
        return json_response(status | ({"warnings": warnings} if warnings else {}), 503 if problems else 200)

    async def _scrape(self, call: Identified) -> web.Response:
        metrics, store = self._metrics, self._store
        with contextlib.suppress(LedgerError):
            count, size = await self._threads.run(store.catalogue.totals)
            metrics.artifacts.set(count)
            metrics.store_size.set(size)
        await self._threads.run(store.count_damage)
        parts = [status.metrics for status in await self._workers.statuses()]
        encode, content_type = choose_encoder(call.request.headers.get(hdrs.ACCEPT, ""))
        shown = list if call.caller.admin or call.caller.metrics else anonymous
        body = await asyncio.to_thread(lambda: encode(Collected(shown(merged(parts)))))
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: content_type})
