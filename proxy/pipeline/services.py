"""The long-lived parts that routes and the pipeline work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from proxy.config.live import LivePolicy
from proxy.config.settings import Limits
from proxy.core.threads import Pools
from proxy.pipeline.admission import Admission
from proxy.relays.route_limits import RouteCounts
from proxy.server.workers.board import Request
from proxy.server.workers.crew import Alone
from proxy.telemetry.conversations import Conversations
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.recorder import Recorder
from proxy.telemetry.tracing import Tracing
from proxy.transport.bodies import Bodies
from proxy.transport.upstream import UpstreamClient
from storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Services:
    limits: Limits
    policy: LivePolicy
    admission: Admission
    bodies: Bodies
    route_counts: RouteCounts
    store: Store
    shares_ledger: bool
    """With other workers or replicas."""
    client: UpstreamClient
    pools: Pools
    metrics: Metrics
    tracing: Tracing
    conversations: Conversations
    recorder: Recorder
    crew: Alone

    async def from_ledger(self, query: Callable[[], T]) -> T:
        """Runs a query that sees every call that has ended."""
        await self.crew.ask(Request.FLUSH)
        return await self.pools.retrieval.run(query)
