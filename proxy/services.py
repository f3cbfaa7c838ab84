"""The long-lived parts that routes and the pipeline work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from proxy.admission import Admission
from proxy.bodies import Bodies
from proxy.policy.live import LivePolicy
from proxy.route_limits import RouteCounts
from proxy.settings import Limits
from proxy.telemetry.conversations import Conversations
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.recorder import Recorder
from proxy.telemetry.tracing import Tracing
from proxy.threads import Pools
from proxy.upstream import UpstreamClient
from proxy.workers.board import Request
from proxy.workers.crew import Alone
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
