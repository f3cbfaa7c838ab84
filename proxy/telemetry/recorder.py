"""The last phase of every call. It never fails one."""

import logging
import threading
from collections import deque
from dataclasses import replace

from proxy.core.account import Account
from proxy.telemetry import entries, logs
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.tracing import collector_if_any
from storage.recent import Recent
from storage.tables.calls import TEXT_CHARACTERS, Calls
from storage.tables.records import CallRecord, CallRecords
from storage.text import to_column

log = logging.getLogger(__name__)

# Far more calls than one process serves between two flushes.
_MAX_WAITING = 50_000
_REMEMBERED_TOOL_LISTS = 1024
_TOOL_LIST_SECONDS = 600
_MAX_TOOLS = 1000
KEYLESS_DENIALS = 20


class Recorder:
    def __init__(self, metrics: Metrics, calls: Calls) -> None:
        self.collector = collector_if_any(metrics)
        self._metrics = metrics
        self._calls = calls
        self._tool_lists: Recent[int, float] = Recent(_REMEMBERED_TOOL_LISTS)
        self.keyless_denials: deque[CallRecord] = deque(maxlen=KEYLESS_DENIALS)
        """The latest. Anyone can cause these, so the ledger only counts them."""
        self._flushing = threading.Lock()
        self._waiting: deque[CallRecords] = deque(maxlen=_MAX_WAITING)

    def record(self, account: Account) -> None:
        try:
            for each in (*account.work.refused, account):
                self._record(each)
        except Exception:
            log.exception("recording a call failed")

    def _record(self, account: Account) -> None:
        tally, warm_up = account.work.tally, account.work.warm_up
        records = CallRecords(
            entries.record_of(account),
            [entries.result_record(account, result) for result in tally.results],
            self._offered_tools(account),
            [entries.batch_record(account, batch) for batch in tally.batches],
            warm_up.batches if warm_up else (),
            bool(account.work.context and account.work.context.is_a_turn),
            [entries.result_record(account, result) for result in tally.relayed],
        )
        if records.call.denied and not records.call.caller:
            self.keyless_denials.append(_in_brief(records.call))
        self._waiting.append(records)
        if self.collector and account.call.trace.sampled:
            self.collector.send(account, records)
        self._metrics.count(account, records)
        logs.log_call(account, records)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def flush(self) -> None:
        """Write the waiting rows to the ledger. This blocks."""
        with self._flushing:
            if waiting := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._calls.add(waiting)

    def _offered_tools(self, account: Account) -> dict[str, int]:
        """Every request repeats them, so the same list is written only now and then."""
        request = account.work.request
        if not (account.conversation and request and (names := request.tool_names)):
            return {}
        same = hash((account.caller, *names))
        if account.call.started - (self._tool_lists.get(same) or 0) < _TOOL_LIST_SECONDS:
            return {}
        self._tool_lists.put(same, account.call.started)
        sizes = zip(names[:_MAX_TOOLS], request.tool_sizes, strict=False)
        return {account.call.keyless(name): size for name, size in sizes}


def _in_brief(call: CallRecord) -> CallRecord:
    path, error = (to_column(text, TEXT_CHARACTERS) for text in (call.path, call.error))
    return replace(call, path=path, error=error, session="")
