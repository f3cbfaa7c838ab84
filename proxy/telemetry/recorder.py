"""The last phase of every call. It never fails one."""

import logging
import threading
from collections import deque

from interceptors.policy.brakes import Brakes
from proxy.core.call import Call
from proxy.telemetry import entries, logs
from proxy.telemetry.estimates import Calibration
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.tracing import Tracing
from storage.recent import Recent
from storage.tables.calls import Calls
from storage.tables.records import CallRecords

log = logging.getLogger(__name__)

# Far more calls than one process serves between two flushes.
_MAX_WAITING = 50_000
_REMEMBERED_TOOL_LISTS = 1024
_TOOL_LIST_SECONDS = 600
_MAX_TOOLS = 1000


class Recorder:
    def __init__(self, metrics: Metrics, tracing: Tracing, calls: Calls, brakes: Brakes) -> None:
        self._metrics = metrics
        self._tracing = tracing
        self._calls = calls
        self._brakes = brakes
        self.calibration = Calibration()
        self._tool_lists: Recent[int, float] = Recent(_REMEMBERED_TOOL_LISTS)
        self._flushing = threading.Lock()
        self._waiting: deque[CallRecords] = deque(maxlen=_MAX_WAITING)

    def record(self, call: Call) -> None:
        try:
            scale = self.calibration.scale_after(call)
            record = entries.record_of(call, scale)
            results = [entries.result_record(call, result, scale) for result in call.tally.results]
            entry = CallRecords(record, results, call.thread, self._offered_tools(call))
            self._waiting.append(entry)
            if record.charged_tokens:
                self._brakes.spend((record.caller, record.upstream), record.charged_tokens)
            self._tracing.export(call, entry)
            self._metrics.count(call, entry)
            logs.log_call(call, entry)
        except Exception:
            log.exception("recording a call failed")

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def flush(self) -> None:
        """Write the waiting rows to the ledger. This blocks."""
        with self._flushing:
            if waiting := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._calls.add(waiting)

    def _offered_tools(self, call: Call) -> dict[str, int]:
        """Every request repeats them, so the same list is written only now and then."""
        if not (call.conversation and call.turn and (names := call.turn.request.tool_names)):
            return {}
        same = hash((call.caller_name, *names))
        if call.started - (self._tool_lists.get(same) or 0) < _TOOL_LIST_SECONDS:
            return {}
        self._tool_lists.put(same, call.started)
        sizes = zip(names[:_MAX_TOOLS], call.turn.request.tool_sizes, strict=False)
        return {entries.keyless(call, name): size for name, size in sizes}
