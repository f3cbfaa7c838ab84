"""Hands finished spans to OpenTelemetry's SDK, whose thread exports them from a bounded queue."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from proxy.core.account import Account
from proxy.core.trace_context import TraceContext
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.spans import CallSpans, span_context
from storage.tables.records import CallRecords

log = logging.getLogger(__name__)

# A dead collector must not hold up a restart.
_CLOSING_SECONDS = 3


class Collector(SpanExporter):
    """It stands between the SDK's queue and the real exporter, to learn whether exports work."""

    def __init__(self, protocol: str, metrics: Metrics, *, with_content: bool) -> None:
        # The SDK would log every retry and every dropped span, and quote a malformed header with its key.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        self.problem: str | None = None
        self._metrics = metrics
        self._with_content = with_content
        ours = {"service.name": "toolweir", "service.version": version("toolweir")}
        self._limits = SpanLimits()
        self._readable_span = partial(
            ReadableSpan,
            resource=Resource.create(ours).merge(OTELResourceDetector().detect()),
            instrumentation_scope=InstrumentationScope("toolweir", version("toolweir")),
        )
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._exporter = _exporter(protocol)
        self._processor = BatchSpanProcessor(self)

    def samples(self, context: TraceContext) -> bool:
        """A ratio is applied to the trace's id, so all calls of a turn come out the same."""
        parent = None
        if context.caller_sampled is not None:
            remote = span_context(context.trace_id, context.parent_id, context.caller_sampled, remote=True)
            parent = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        decision = self._sampler.should_sample(parent, int(context.trace_id, 16), "").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def send(self, account: Account, records: CallRecords) -> None:
        for span in CallSpans(account, records, self._new_span).all(with_content=self._with_content):
            self._processor.on_end(span)

    def _new_span(self, *given: Any, attributes: dict[str, Any], **named: Any) -> ReadableSpan:
        """The SDK applies its limits only to the spans that it starts itself."""
        most, longest = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        bounded = BoundedAttributes(most, attributes, max_value_len=longest)
        return self._readable_span(*given, attributes=bounded, **named)

    def close(self) -> None:
        closing = threading.Thread(target=self._processor.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSING_SECONDS)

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
