"""The last phase of every call: metrics, a log line and a ledger row. It never fails a call."""

import logging
from collections import deque

from interceptors.tally import Decision
from proxy.call import Call, Outcome
from proxy.metrics import Metrics
from storage.calls import CallRecord, Calls

log = logging.getLogger(__name__)

# Far more calls than one process serves between two flushes.
_MAX_WAITING = 50_000
_CLIENT_CLOSED = 499


class Recorder:
    def __init__(self, metrics: Metrics, calls: Calls) -> None:
        self.metrics = metrics
        self._calls = calls
        self._waiting: deque[CallRecord] = deque(maxlen=_MAX_WAITING)

    def record(self, call: Call) -> None:
        try:
            record = _record_of(call)
            self._waiting.append(record)
            self._measure(call, record)
            _log(call, record)
        except Exception:
            log.exception("recording a call failed")

    def flush(self) -> None:
        """Write the waiting rows to the ledger. This blocks."""
        if records := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            self._calls.add(records)

    def _measure(self, call: Call, record: CallRecord) -> None:
        metrics, upstream = self.metrics, record.upstream or "none"
        dialect = call.dialect.name if call.dialect else "none"
        metrics.requests.labels(upstream, dialect, record.status, record.outcome).inc()
        metrics.duration.labels(upstream).observe(record.seconds)
        if call.first_chunk_seconds is not None:
            metrics.first_chunk.labels(upstream).observe(call.first_chunk_seconds)
        if call.turn is not None:
            metrics.count(call.turn.tally)
            metrics.hidden_rounds.labels(upstream).inc(max(call.rounds - 1, 0))
            for kind in ("input", "cached", "output", "reasoning"):
                metrics.tokens.labels(upstream, kind).inc(getattr(call.usage, kind))


def _record_of(call: Call) -> CallRecord:
    return CallRecord(
        started=call.started,
        seconds=call.elapsed,
        caller=call.caller,
        upstream=call.upstream.name if call.upstream else "",
        method=call.request.method,
        path=call.request.rel_url.raw_path,  # never the query, where some APIs put a key
        model=call.turn.request.model if call.turn else "",
        status=call.status or _CLIENT_CLOSED,
        outcome=call.outcome,
        rounds=call.rounds,
        received_bytes=len(call.body.sent),
        sent_bytes=call.sent_bytes,
        input_tokens=call.usage.input,
        cached_tokens=call.usage.cached,
        output_tokens=call.usage.output,
    )


def _log(call: Call, record: CallRecord) -> None:
    # Hermes sends a dozen discovery probes that are meant to miss.
    routine_miss = record.status == 404 and call.dialect is None and record.outcome == Outcome.UPSTREAM_ERROR
    level = logging.DEBUG if routine_miss else logging.INFO
    if not log.isEnabledFor(level):
        return
    notes = [record.outcome] if record.outcome != Outcome.OK else []
    if call.turn is not None:
        tally = call.turn.tally
        digested = (result for result in tally.results if result.decision is Decision.DIGESTED)
        notes += [f"digest {result.size:,} -> {result.shown_size:,} bytes" for result in digested]
        notes += [f"{tool} {outcome}" for tool, outcome in tally.retrievals]
        notes += [f"prefix break ({reason})" for reason in tally.prefix_breaks]
    path = record.path[:200].encode("unicode_escape").decode()
    details = "".join(f", {note}" for note in notes)
    log.log(level, "%s %s %d in %.2f s%s", record.method, path, record.status, record.seconds, details)
