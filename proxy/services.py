"""The long-lived parts that routes and the pipeline work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from interceptors.policy.brakes import Brakes
from proxy.admission import Admission
from proxy.bodies import Bodies
from proxy.policy.live import LivePolicy
from proxy.settings import Limits
from proxy.telemetry.conversations import Conversations
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.recorder import Recorder
from proxy.telemetry.tracing import Tracing
from proxy.threads import Pools
from proxy.upstream import UpstreamClient
from storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Services:
    limits: Limits
    policy: LivePolicy
    admission: Admission
    bodies: Bodies
    brakes: Brakes
    store: Store
    client: UpstreamClient
    pools: Pools
    metrics: Metrics
    tracing: Tracing
    conversations: Conversations
    recorder: Recorder

    @property
    def warnings(self) -> dict[str, str]:
        """What is wrong, but no reason to send calls elsewhere."""
        found = {
            "collector": self.tracing.problem,
            "policy": next(iter(self.policy.status()["errors"]), None),
        }
        return {part: problem for part, problem in found.items() if problem} | self.store.warnings

    async def from_ledger(self, query: Callable[[], T]) -> T:
        """Runs a query that sees every call that has ended."""
        await self.pools.retrieval.run(self.recorder.flush)
        return await self.pools.retrieval.run(query)
