"""The server's life: wiring, listening, upkeep and draining."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from urllib.parse import urlsplit

from aiohttp import web

from interceptors.conversation.standing import Standing
from interceptors.dialects.resent import ResentHistories
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import is_loopback
from proxy.config.findings import PolicyError
from proxy.config.live import LivePolicy
from proxy.config.settings import Settings
from proxy.core.threads import Pools
from proxy.pipeline.admission import Admission
from proxy.pipeline.open_call import Entrance
from proxy.pipeline.pipeline import Pipeline
from proxy.pipeline.relaying import Relays
from proxy.pipeline.revocation import Revocations
from proxy.pipeline.routing import Router
from proxy.relays.base import Outbound
from proxy.relays.evals import EvalSaver
from proxy.relays.route_limits import RouteCounts
from proxy.relays.runs import RunWatcher
from proxy.relays.slots import Slots
from proxy.relays.warm_ups import WarmUps
from proxy.routes import console
from proxy.routes.admin import AdminRoutes
from proxy.routes.artifacts import ArtifactRoutes
from proxy.routes.guard import Guard
from proxy.routes.mcp import McpRoutes
from proxy.routes.operations import OperationRoutes
from proxy.routes.owners import OwnerRoutes
from proxy.routes.plugin import PluginRoutes
from proxy.routes.status import Duty, StatusTaker, Workers
from proxy.server.workers.group import Membership, WorkerGroup
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.recorder import Recorder
from proxy.transport import cors
from proxy.transport.bodies import Bodies
from proxy.transport.headers import MAX_HEADER_BYTES
from proxy.transport.listening import BACKLOG, StartError, bind
from proxy.transport.stalls import cut_stalled_readers
from proxy.transport.stdio.bridge import Bridge
from proxy.transport.upstream import UpstreamClient
from storage.errors import LedgerError, StoreError
from storage.store import Store

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1
_SWEEP_SECONDS = 600
# Another process may be asked for a report, or for an eval's recent calls.
_SHARED_FLUSH_SECONDS = 0.05


class Server:
    def __init__(self, settings: Settings, membership: Membership | None = None) -> None:
        """Raises StartError. One of several workers has a `membership`."""
        self.url = ""
        self._settings = settings
        self._membership = membership
        self.is_successor = bool(membership and membership.restarts)
        """Whether it takes the place of a worker that died."""
        self.metrics = Metrics()
        inherited = membership.last_good_policy if membership else None
        try:
            self.policy = LivePolicy(settings.policy, self.metrics, partial(_objection, settings), inherited)
            if objection := _objection(settings, policy := self.policy.current):
                raise StartError(objection)
            self.store = Store(settings.data, policy.retention, servers=policy.servers)
        except (PolicyError, LedgerError, StoreError) as error:
            raise StartError(str(error)) from error
        self.admission = Admission(settings.limits.max_calls)
        self.bodies = Bodies(settings.limits)
        self._pools = Pools()
        self.store.ledger.is_shared = bool(membership or policy.servers.ledger)
        self._route_counts = RouteCounts(self.store, self._pools.calls)
        self._recorder = Recorder(self.metrics, self.store.calls)
        sampler = self._recorder.collector.samples if self._recorder.collector else None
        self.entrance = Entrance(self.policy, sampler, self._route_counts.brakes, self._recorder)
        status = StatusTaker(self.store, self.admission, self.policy, self._recorder, self.metrics).take
        duties = {Duty.FLUSH: self._flush, Duty.RELOAD: self.policy.reload}
        self._workers = WorkerGroup(status, duties, membership) if membership else Workers(status, duties)
        self.metrics.worker_restarts.inc(self.is_successor)
        self.policy.on_change.append(self._adopt)
        self._adopt(policy)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Server"]:
        """Leaving the block cuts any call that is still open. Call `drain` first to let them end."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._close_storage)
            if not (self._membership and self._membership.number):
                bridge = Bridge(self._settings.instance, self._settings.limits.max_body, self.policy.current)
                stack.push_async_callback(bridge.close)
                self.policy.on_change.append(bridge.adopt)
            client = UpstreamClient(self._settings.limits, self._settings.instance)
            stack.push_async_callback(client.close)
            slots = Slots(self.store, self._pools.calls)
            stack.push_async_callback(slots.close)
            self.policy.on_change.append(slots.adopt)
            warm_ups = WarmUps(
                client, self._route_counts, slots, self.store.warming, self._pools.calls, self.entrance.record
            )
            stack.push_async_callback(warm_ups.close)
            self.policy.on_change.append(warm_ups.end_all)
            outbound = Outbound(
                client, self._route_counts, self._settings.limits, self._pools, warm_ups, slots
            )
            await self._pools.upkeep.run(self._open_storage)
            if self.is_successor:
                await self.policy.reload_if_changed()
            runner = web.AppRunner(
                self._application(outbound),
                access_log=None,
                auto_decompress=False,
                handler_cancellation=True,
                keepalive_timeout=self._settings.limits.head_seconds,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                shutdown_timeout=0.25,
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            stack.push_async_callback(self.admission.close_tunnels)
            await self._listen(runner)
            for work in (
                self._keep_up(),
                self._sweep_often(),
                self._flush_often(),
                cut_stalled_readers(runner, self._settings.limits.download_seconds),
                self._route_counts.keep_leases(),
                RunWatcher(lambda: self.policy.current, self.store.holds, client, self._pools.calls).watch(),
                *([self._workers.attend()] if isinstance(self._workers, WorkerGroup) else []),
                self.policy.follow(),
            ):
                stack.callback(asyncio.create_task(work).cancel)
            yield self

    async def drain(self) -> None:
        """Free the port for a successor, and wait for the open calls."""
        for site in self._sites:
            await site.stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.admission.drain(), self._settings.limits.drain_seconds)

    def _application(self, outbound: Outbound) -> web.Application:
        store, bodies, pools, workers = self.store, self.bodies, self._pools, self._workers
        app, guard = web.Application(), Guard(self.entrance, self.admission)
        for routes in (
            OperationRoutes(store, self.metrics, workers, pools.upkeep),
            ArtifactRoutes(store, bodies, pools.retrieval),
            McpRoutes(store, bodies, pools.retrieval),
            OwnerRoutes(store, bodies, pools.retrieval),
            AdminRoutes(store, self.policy, workers, pools.retrieval),
            PluginRoutes(store, bodies, pools),
        ):
            app.add_routes(routes.table(guard))
        app.add_routes(console.table(guard))
        app.router.add_route("*", "/{path:(?s:.*)}", self._pipeline(outbound).handle)
        app.on_response_prepare.append(self._add_cors_headers)
        return app

    def _pipeline(self, outbound: Outbound) -> Pipeline:
        histories, revocations = ResentHistories(), Revocations()
        self.policy.on_change.append(revocations.enforce)
        self.store.forgetter.on_forgotten.append(lambda _id: histories.clear())
        router = Router(self.policy, self.bodies, histories, self._pools)
        store, flush = self.store, self._recorder.flush
        relays = Relays(outbound, store, histories, EvalSaver(store, flush), Standing(store.reports, flush))
        return Pipeline(self.entrance, self.admission, router, relays, revocations)

    async def _add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        cors.add_headers(self.policy.current, request, response)

    def _adopt(self, policy: Policy) -> None:
        self.store.artifacts.retention = policy.retention
        self.metrics.expect(policy.upstreams)
        if self._membership and self.policy.content:
            self._membership.mailbox.policy.post(self.policy.content)

    def _open_storage(self) -> None:
        store = self.store
        try:
            if not self.is_successor:  # a replacement worker must start even while the servers are down
                store.check_servers()
            store.start()
            with contextlib.suppress(LedgerError):
                store.check_where_files_are()
        except (LedgerError, StoreError) as error:
            raise StartError(str(error)) from error
        with contextlib.suppress(LedgerError):
            store.note_where_files_are()
            today = store.reports.traffic(time.time())
            spent = {(edge["caller"], edge["upstream"]): edge["charged_tokens"] for edge in today}
            self._route_counts.brakes.resume(spent)

    async def _listen(self, runner: web.AppRunner) -> None:
        host = self._settings.host
        sockets = self._membership.sockets if self._membership else bind(host, self._settings.port)
        self._sites = [web.SockSite(runner, listener, backlog=BACKLOG) for listener in sockets]
        for site in self._sites:
            await site.start()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"

    async def _keep_up(self) -> None:
        while True:
            await self._do_upkeep(self.store.recover)
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _sweep_often(self) -> None:
        """Apart from other upkeep, since the first sweep of a large store takes minutes."""
        last_sweep = -math.inf
        while True:
            interval = min(_SWEEP_SECONDS, self.policy.current.retention.seconds or _SWEEP_SECONDS)
            if time.monotonic() >= last_sweep + interval:
                last_sweep = time.monotonic()
                await self._do_upkeep(self.store.sweep)
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _do_upkeep(self, work: Callable[[], None]) -> None:
        try:
            await self._pools.upkeep.run(work)
        except Exception:
            log.exception("upkeep failed")

    async def _flush(self) -> None:
        await self._pools.retrieval.run(self._recorder.flush)

    async def _flush_often(self) -> None:
        while True:
            await asyncio.sleep(_SHARED_FLUSH_SECONDS if self.store.ledger.is_shared else _UPKEEP_SECONDS)
            if self._recorder.has_waiting:
                await self._do_upkeep(self._recorder.flush)

    async def _close_storage(self) -> None:
        self.store.ledger.is_stopping = True
        await self._pools.close()
        await asyncio.to_thread(self._recorder.flush)
        await asyncio.to_thread(self.store.close)
        if self._recorder.collector:
            await asyncio.to_thread(self._recorder.collector.close)


def _objection(settings: Settings, policy: Policy) -> str | None:
    if not (policy.callers or is_loopback(settings.host)):
        return (
            f"--host {settings.host} is not a loopback address, and anyone who reached it would be trusted; "
            "use a --policy with callers"
        )
    for upstream in policy.upstreams.values():
        target = urlsplit(upstream.origin)
        is_here = is_loopback(target.hostname or "") or target.hostname == settings.host
        if is_here and target.port == settings.port:
            return f"the upstream {upstream.label} is Toolweir's own address; name the server behind it"
    return None
