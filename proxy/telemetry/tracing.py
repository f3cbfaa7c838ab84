"""Decides from the standard variables whether spans are exported. With none set, nothing is even imported."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `toolweir doctor` needs this module, and none of the server
    from proxy.core.account import Account
    from proxy.core.trace_context import Sampler
    from proxy.telemetry.metrics import Metrics
    from proxy.telemetry.otlp import Collector
    from storage.tables.records import CallRecords

log = logging.getLogger(__name__)

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Tracing:
    def __init__(self, metrics: Metrics) -> None:
        self._collector: Collector | None = None
        self._with_content = _variable(_CAPTURE) in ("span_only", "span_and_event", "true")
        if protocol := export_protocol():
            try:
                from proxy.telemetry.otlp import Collector as Otlp

                self._collector = Otlp(protocol, metrics)
            except Exception as error:  # its message may quote a header, and so a key
                log.warning("no spans are exported: check the OTEL_ variables (%s)", type(error).__name__)

    @property
    def problem(self) -> str | None:
        return self._collector.problem if self._collector else None

    @property
    def sampler(self) -> Sampler | None:
        return self._collector.samples if self._collector else None

    def export(self, account: Account, records: CallRecords) -> None:
        if self._collector and account.call.trace.sampled:
            from proxy.telemetry.spans import spans_of

            self._collector.send(
                account.call.trace, spans_of(account, records, with_content=self._with_content)
            )

    def close(self) -> None:
        """This blocks, but not for long."""
        if self._collector:
            self._collector.close()


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def export_protocol() -> str | None:
    exporters = {name.strip() for name in _variable("OTEL_TRACES_EXPORTER").split(",")} - {""}
    has_endpoint = _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    if exporters - {"otlp", "none"}:
        log.warning("OTEL_TRACES_EXPORTER: Toolweir has only the otlp exporter")
    if _variable("OTEL_SDK_DISABLED") == "true" or not ("otlp" in exporters if exporters else has_endpoint):
        return None
    protocol = (
        _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    )
    if protocol not in ("grpc", "http/protobuf"):
        log.warning("OTEL_EXPORTER_OTLP_PROTOCOL is neither grpc nor http/protobuf, so the latter is used")
    return protocol
