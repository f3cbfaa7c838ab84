"""The long-lived parts that routes and the pipeline work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from interceptors.policy.brakes import Brakes
from proxy.admission import Admission
from proxy.metrics import Metrics
from proxy.policy.live import LivePolicy
from proxy.recorder import Recorder
from proxy.settings import Limits
from proxy.threads import Pools
from proxy.upstream import UpstreamClient
from storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Services:
    limits: Limits
    policy: LivePolicy
    admission: Admission
    brakes: Brakes
    store: Store
    client: UpstreamClient
    pools: Pools
    metrics: Metrics
    recorder: Recorder

    async def from_ledger(self, query: Callable[[], T]) -> T:
        """Runs a query that sees every call that has ended."""
        await self.pools.retrieval.run(self.recorder.flush)
        return await self.pools.retrieval.run(query)
