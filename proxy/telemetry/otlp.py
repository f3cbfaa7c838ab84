"""Hands finished spans to OpenTelemetry's SDK, whose thread exports them from a bounded queue."""

import logging
import threading
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from proxy.core.trace_context import TraceContext
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.spans import Span

log = logging.getLogger(__name__)

# A dead collector must not hold up a restart.
_CLOSING_SECONDS = 3


class Collector:
    def __init__(self, protocol: str, metrics: Metrics) -> None:
        # The SDK would log every retry and every dropped span, and quote a malformed header with its key.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        self._scope = InstrumentationScope("toolweir", version("toolweir"))
        ours = {"service.name": "toolweir", "service.version": version("toolweir")}
        self._resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._exporter = _Watched(_exporter(protocol), metrics)
        self._processor = BatchSpanProcessor(self._exporter)

    @property
    def problem(self) -> str | None:
        return self._exporter.problem

    def samples(self, context: TraceContext) -> bool:
        """A ratio is applied to the trace's id, so all calls of a turn come out the same."""
        parent = None
        if context.caller_sampled is not None:
            remote = _span_context(context.trace_id, context.parent_id, context.caller_sampled, remote=True)
            parent = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        decision = self._sampler.should_sample(parent, int(context.trace_id, 16), "").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def send(self, context: TraceContext, spans: Iterable[Span]) -> None:
        for span in spans:
            remote = context.caller_sampled is not None and span.parent_id == context.parent_id
            self._processor.on_end(
                ReadableSpan(
                    span.name,
                    _span_context(context.trace_id, span.id),
                    _span_context(context.trace_id, span.parent_id, remote=remote)
                    if span.parent_id
                    else None,
                    self._resource,
                    span.attributes,
                    links=[trace.Link(_span_context(*context.link, remote=True))]
                    if context.link and span.id == context.span_id
                    else (),
                    kind=trace.SpanKind[span.kind],
                    status=trace.Status(trace.StatusCode.ERROR if span.failed else trace.StatusCode.UNSET),
                    start_time=int(span.started * 1e9),
                    end_time=int(span.ended * 1e9),
                    instrumentation_scope=self._scope,
                )
            )

    def close(self) -> None:
        closing = threading.Thread(target=self._processor.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSING_SECONDS)


class _Watched(SpanExporter):
    def __init__(self, exporter: SpanExporter, metrics: Metrics) -> None:
        self.problem: str | None = None
        self._exporter = exporter
        self._metrics = metrics

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = self._exporter.export(spans)
        except Exception:
            result = SpanExportResult.FAILURE
        worked = result is SpanExportResult.SUCCESS
        self._metrics.spans.labels("ok" if worked else "failed").inc(len(spans))
        if worked and self.problem:
            log.info("the trace collector works again")
        elif not worked and not self.problem:
            log.warning("the trace collector takes no spans; check its endpoint and protocol. Calls go on")
        self.problem = None if worked else "the trace collector takes no spans"
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


def _span_context(
    trace_id: str, span_id: str, sampled: bool = True, *, remote: bool = False
) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), remote, trace.TraceFlags(int(sampled)))
