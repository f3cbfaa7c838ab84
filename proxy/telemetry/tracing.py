"""Decides from the standard variables whether spans are exported. With none set, the SDK is not imported."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `toolweir doctor` needs this module, and none of the server
    from proxy.telemetry.metrics import Metrics
    from proxy.telemetry.otlp import Collector

log = logging.getLogger(__name__)


def collector_if_any(metrics: "Metrics") -> "Collector | None":
    if not (protocol := export_protocol()):
        return None
    capture = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    try:
        from proxy.telemetry.otlp import Collector

        return Collector(protocol, metrics, with_content=capture in ("span_only", "span_and_event", "true"))
    except Exception as error:  # its message may quote a header, and so a key
        log.warning("no spans are exported: check the OTEL_ variables (%s)", type(error).__name__)
        return None


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def export_protocol() -> str | None:
    exporters = {name.strip() for name in _variable("OTEL_TRACES_EXPORTER").split(",")} - {""}
    has_endpoint = _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    if exporters - {"otlp", "none"}:
        log.warning("OTEL_TRACES_EXPORTER: Toolweir has only the otlp exporter")
    if _variable("OTEL_SDK_DISABLED") == "true" or not ("otlp" in exporters if exporters else has_endpoint):
        return None
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "grpc", "http/protobuf"):
        log.warning("OTEL_EXPORTER_OTLP_PROTOCOL is neither grpc nor http/protobuf, so the latter is used")
    return protocol or "http/protobuf"
