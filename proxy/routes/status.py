"""How one process is doing, for /readyz, /metrics and the console."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric

from proxy.config.live import LivePolicy
from proxy.core.call import Call
from proxy.core.descriptions import timestamp
from proxy.pipeline.admission import Admission
from proxy.telemetry.entries import keyless
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.tracing import Tracing
from storage.store import Store

MAX_OPEN_CALLS = 200


@dataclass(frozen=True, slots=True)
class Status:
    problems: dict[str, str]
    warnings: dict[str, str]
    """What is wrong, but no reason to send calls elsewhere."""
    policy: dict[str, Any]
    open_calls: int
    oldest_calls: list[tuple[float, dict[str, Any]]]
    """Each with its start."""
    metrics: list[Metric]


class StatusTaker:
    """It asks nothing of storage, so it answers while that hangs."""

    def __init__(
        self, store: Store, admission: Admission, policy: LivePolicy, tracing: Tracing, metrics: Metrics
    ) -> None:
        self._store = store
        self._admission = admission
        self._policy = policy
        self._tracing = tracing
        self._metrics = metrics
        self._counted_failures: Counter[str] = Counter()

    async def take(self) -> Status:
        store, admission, policy = self._store, self._admission, self._policy.status()
        self._set_gauges()
        warnings = {"collector": self._tracing.problem, "policy": next(iter(policy["errors"]), None)}
        oldest = sorted(admission.open_calls, key=lambda call: call.started)[:MAX_OPEN_CALLS]
        return Status(
            store.problems | ({"server": "shutting down"} if admission.draining else {}),
            {part: warning for part, warning in warnings.items() if warning} | store.warnings,
            policy,
            admission.in_flight,
            [(call.started, _describe_open(call)) for call in oldest],
            await asyncio.to_thread(lambda: list(self._metrics.registry.collect())),
        )

    def _set_gauges(self) -> None:
        metrics, store = self._metrics, self._store
        metrics.damaged_artifacts.set(store.damaged_artifacts)
        metrics.damaged_ledgers.set(len(store.ledger.set_aside))
        metrics.in_flight.set(self._admission.in_flight)
        metrics.tasks.set(len(asyncio.all_tasks()))
        for part, failures in (("store", store.artifacts.failures), ("ledger", store.ledger.failures)):
            metrics.storage_up.labels(part).set(part not in store.problems)
            metrics.storage_failures.labels(part).inc(failures - self._counted_failures[part])
            self._counted_failures[part] = failures


def problems_in(statuses: list[Status]) -> dict[str, str]:
    return {part: problem for status in statuses for part, problem in status.problems.items()}


def warnings_in(statuses: list[Status]) -> dict[str, str]:
    return {part: warning for status in statuses for part, warning in status.warnings.items()}


def _describe_open(call: Call) -> dict[str, object]:
    return {
        "started": timestamp(call.started),
        "seconds": call.elapsed,
        "caller": call.caller_name,
        "upstream": call.upstream_name,
        "method": call.request.method,
        "path": keyless(call, call.request.rel_url.raw_path),
        "model": keyless(call, call.ask.model) if call.ask else "",
        "rounds": len(call.rounds),
        "first_chunk_seconds": call.first_chunk_seconds,
        "conversation": call.conversation,
        "trace_id": call.trace.trace_id,
    }
