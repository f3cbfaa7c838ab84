"""How one process is doing, for /readyz, /metrics and the console."""

import asyncio
import enum
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric

from proxy.config.live import LivePolicy
from proxy.core.account import Account
from proxy.core.descriptions import timestamp
from proxy.pipeline.admission import Admission
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.recorder import Recorder
from storage.store import Store
from storage.tables.records import CallRecord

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
    keyless_denials: list[CallRecord]


class Duty(enum.IntEnum):
    """What one worker can ask of all."""

    STATUS = 0
    FLUSH = 1
    RELOAD = 2


@dataclass
class Workers:
    """This process alone. With several, `WorkerGroup` lets whichever gets a request answer for all."""

    status: Callable[[], Awaitable[Status]]
    duties: Mapping[Duty, Callable[[], Awaitable[None]]]

    async def ask(self, duty: Duty) -> int:
        """Has every worker do it. Returns how many did not in time."""
        await self.duties[duty]()
        return 0

    async def statuses(self) -> list[Status]:
        """This worker's comes first."""
        return [await self.status()]


class StatusTaker:
    """It makes no call to storage, so it answers even while storage hangs."""

    def __init__(
        self, store: Store, admission: Admission, policy: LivePolicy, recorder: Recorder, metrics: Metrics
    ) -> None:
        self._store = store
        self._admission = admission
        self._policy = policy
        self._collector = recorder.collector
        self._keyless_denials = recorder.keyless_denials
        self._metrics = metrics
        self._counted_failures: Counter[str] = Counter()

    async def take(self) -> Status:
        store, admission, policy = self._store, self._admission, self._policy.status()
        self._set_gauges()
        tracing = self._collector.problem if self._collector else None
        warnings = {"collector": tracing, "policy": next(iter(policy["errors"]), None)}
        oldest = sorted(admission.open_calls, key=lambda each: each.call.started)[:MAX_OPEN_CALLS]
        return Status(
            store.problems | ({"server": "shutting down"} if admission.draining else {}),
            {part: warning for part, warning in warnings.items() if warning} | store.warnings,
            policy,
            admission.in_flight,
            [(each.call.started, _describe_open(each.account())) for each in oldest],
            await asyncio.to_thread(lambda: list(self._metrics.registry.collect())),
            [*self._keyless_denials],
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


def _describe_open(account: Account) -> dict[str, object]:
    call = account.call
    return {
        "started": timestamp(call.started),
        "seconds": account.seconds,
        "caller": account.caller,
        "upstream": account.upstream_name,
        "method": call.request.method,
        "path": call.keyless(call.raw_path),
        "model": call.keyless(account.ask.model),
        "rounds": len(account.work.rounds),
        "first_chunk_seconds": account.ending.first_chunk_seconds,
        "conversation": account.conversation,
        "trace_id": call.trace.trace_id,
    }
