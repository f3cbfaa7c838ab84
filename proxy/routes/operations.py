"""/healthz, /readyz and /metrics."""

import asyncio
import contextlib
from collections import Counter

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder

from proxy.call import Call
from proxy.downstream import json_response
from proxy.routes import Access, guarded
from proxy.services import Services
from storage.errors import LedgerError


class OperationRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._admission = services.admission
        self._store = services.store
        self._threads = services.pools.upkeep
        self._counted_failures: Counter[str] = Counter()

    def table(self) -> list[web.RouteDef]:
        handlers = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._scrape}
        return guarded(self._services, Access.LOOPBACK_OR_CALLER, get=handlers)

    async def _health(self, _call: Call) -> web.Response:
        return json_response({"status": "ok"})

    async def _readiness(self, _call: Call) -> web.Response:
        await self._threads.run(self._store.count_damage)
        problems = self._store.problems | ({"server": "shutting down"} if self._admission.draining else {})
        status = {"status": "degraded" if problems else "ok", "problems": problems}
        warnings = list(self._services.warnings)  # only their names, since this route may need no key
        return json_response(status | ({"warnings": warnings} if warnings else {}), 503 if problems else 200)

    async def _scrape(self, call: Call) -> web.Response:
        metrics, store = self._services.metrics, self._store
        with contextlib.suppress(LedgerError):
            count, size = await self._threads.run(store.catalogue.totals)
            metrics.artifacts.set(count)
            metrics.store_size.set(size)
        await self._threads.run(store.count_damage)
        metrics.damaged_artifacts.set(store.damaged_artifacts)
        metrics.damaged_ledgers.set(len(store.ledger.set_aside))
        metrics.in_flight.set(self._admission.in_flight)
        metrics.tasks.set(len(asyncio.all_tasks()))
        for part, failures in (("store", store.artifacts.failures), ("ledger", store.ledger.failures)):
            metrics.storage_up.labels(part).set(part not in store.problems)
            metrics.storage_failures.labels(part).inc(failures - self._counted_failures[part])
            self._counted_failures[part] = failures
        encode, content_type = choose_encoder(call.request.headers.get(hdrs.ACCEPT, ""))
        body = await self._threads.run(encode, metrics.registry)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: content_type})
