"""The last phase of every call: metrics, a log line and a ledger row. It never fails a call."""

import logging
import threading
from collections import deque

from interceptors.errors import DenialError
from interceptors.policy.ask import Ask
from interceptors.policy.brakes import Brakes
from interceptors.policy.operations import Operation
from interceptors.tally import Decision
from proxy import credentials
from proxy.call import SESSION_HEADER, Call, Outcome
from proxy.metrics import Metrics
from storage.calls import CallRecord, Calls

log = logging.getLogger(__name__)

# Far more calls than one process serves between two flushes.
_MAX_WAITING = 50_000
_CLIENT_CLOSED = 499
_BYTES_PER_TOKEN = 4


class Recorder:
    def __init__(self, metrics: Metrics, calls: Calls, brakes: Brakes) -> None:
        self._metrics = metrics
        self._brakes = brakes
        self._flushing = threading.Lock()
        self._calls = calls
        self._waiting: deque[CallRecord] = deque(maxlen=_MAX_WAITING)

    def record(self, call: Call) -> None:
        try:
            record = _record_of(call)
            self._waiting.append(record)
            if record.charged_tokens:
                self._brakes.spend((record.caller, record.upstream), record.charged_tokens)
            self._measure(call, record)
            _log(call, record)
        except Exception:
            log.exception("recording a call failed")

    def flush(self) -> None:
        """Write the waiting rows to the ledger. This blocks."""
        with self._flushing:
            if records := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._calls.add(records)

    def _measure(self, call: Call, record: CallRecord) -> None:
        metrics, upstream = self._metrics, record.upstream or "none"
        dialect = call.dialect.name if call.dialect else "none"
        metrics.requests.labels(upstream, dialect, record.status, record.outcome).inc()
        metrics.duration.labels(upstream).observe(record.seconds)
        if record.denied:
            metrics.denials.labels(record.caller or "none", upstream, record.outcome).inc()
        if call.first_chunk_seconds is not None:
            metrics.first_chunk.labels(upstream).observe(call.first_chunk_seconds)
        if call.turn is not None:
            metrics.count(call.turn.tally)
            metrics.hidden_rounds.labels(upstream).inc(max(call.rounds - 1, 0))
        if call.turn is not None or call.usage.input:
            for kind in ("input", "cached", "output", "reasoning"):
                metrics.tokens.labels(upstream, kind).inc(getattr(call.usage, kind))


def _record_of(call: Call) -> CallRecord:
    request, usage = call.request, call.usage
    ask, upstream = call.ask or Ask("", "", ""), call.policy.upstreams.get(call.upstream_name)

    def keyless(text: str) -> str:
        return credentials.masked(text, call.key, call.grant.api_key if call.grant else None)

    hands_over = ask.endpoint.operation in (Operation.CHAT, Operation.START_RUN) and not ask.flaw
    worked = ask.starts_work and call.status < 400
    return CallRecord(
        started=call.started,
        seconds=call.elapsed,
        caller=call.caller_name,
        upstream=call.upstream_name,
        method=request.method,
        path=keyless(request.rel_url.raw_path),  # never the query, where some APIs put a key
        operation=ask.endpoint.operation,
        model=keyless(ask.model),
        resolved_model=keyless(call.resolved_model),
        status=call.status or _CLIENT_CLOSED,
        outcome=call.outcome,
        denied=isinstance(call.error, DenialError),
        error=keyless(call.error.message) if isinstance(call.error, DenialError) else "",
        host=upstream.host if upstream else "",
        left_machine=bool(upstream and upstream.remote and call.rounds),
        rounds=call.rounds,
        received_bytes=len(call.body.sent),
        sent_bytes=call.sent_bytes,
        reply_bytes=call.reply_bytes,
        input_tokens=usage.input,
        cached_tokens=usage.cached,
        output_tokens=usage.output,
        charged_tokens=usage.input + usage.output or worked * call.sent_bytes // _BYTES_PER_TOKEN,
        run=call.run or ask.endpoint.run,
        session=keyless(call.session or request.headers.get(SESSION_HEADER, "")),
        lineage_trace=ask.lineage.trace,
        edge=ask.lineage.edge,
        parent_edge=ask.lineage.parent_edge,
        hop=ask.lineage.hop,
        task=keyless(call.payload.task) if hands_over and call.policy.record_tasks else None,
    )


def _log(call: Call, record: CallRecord) -> None:
    # Hermes sends a dozen discovery probes that are meant to miss.
    unanswered = record.status == 404 and call.dialect is None and record.outcome == Outcome.UPSTREAM_ERROR
    routine_miss = unanswered or record.outcome in ("keyless_probe", "not_described")
    level = logging.DEBUG if routine_miss else logging.INFO
    if not log.isEnabledFor(level):
        return
    notes = [f"{record.caller} -> {record.upstream}"] if call.policy.callers and record.upstream else []
    notes += [record.outcome] if record.outcome != Outcome.OK else []
    notes += [record.error] if record.denied else []
    if call.turn is not None:
        tally = call.turn.tally
        digested = (result for result in tally.results if result.decision is Decision.DIGESTED)
        notes += [f"digest {result.size:,} -> {result.shown_size:,} bytes" for result in digested]
        notes += [f"{tool} {outcome}" for tool, outcome in tally.retrievals]
        notes += [f"prefix break ({reason})" for reason in tally.prefix_breaks]
    path = record.path[:200].encode("unicode_escape").decode()
    details = "".join(f", {note}" for note in notes)
    log.log(level, "%s %s %d in %.2f s%s", record.method, path, record.status, record.seconds, details)
