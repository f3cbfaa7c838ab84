"""The check of the trace collector that the standard variables name."""

import os
import socket
from urllib.parse import unquote, urlsplit

from proxy.cli.doctor import probe
from proxy.cli.doctor.checks import Check, failed, passed, skipped
from proxy.cli.doctor.service import Running
from proxy.telemetry.tracing import export_protocol

_MEND = "start the collector, or correct OTEL_EXPORTER_OTLP_ENDPOINT and its protocol and headers"
_GRPC_PORT, _HTTP_PORT = 4317, 4318


def check_collector(running: Running) -> Check:
    if running.warns_of("collector"):
        return failed("collector", "it takes none of the proxy's spans", _MEND)
    protocol = export_protocol()
    if protocol is None:
        return skipped("collector", "no OTEL_ variable in this shell names one")
    own, shared = _variable("TRACES_ENDPOINT"), _variable("ENDPOINT")
    try:
        if protocol == "grpc":
            return _check_grpc(own or shared or "localhost")
        return _check_http(own or f"{(shared or f'http://localhost:{_HTTP_PORT}').rstrip('/')}/v1/traces")
    except ValueError:
        return failed("collector", "its endpoint is not a URL", _MEND)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def _check_grpc(endpoint: str) -> Check:
    url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else _GRPC_PORT)
    try:
        socket.create_connection((host, port), probe.SECONDS).close()
    except OSError as error:
        return failed("collector", f"{host}:{port} can't be reached ({probe.reason(error)})", _MEND)
    return passed("collector", f"{host}:{port} takes connections")


def _check_http(url: str) -> Check:
    host = urlsplit(url).netloc.rpartition("@")[2]
    if not host:
        raise ValueError
    pairs = (pair.partition("=") for pair in (_variable("TRACES_HEADERS") or _variable("HEADERS")).split(","))
    headers = {name.strip(): unquote(value.strip()) for name, _, value in pairs if value}
    # An empty message is a valid export, of no spans.
    answer = probe.ask(url, headers | {"Content-Type": "application/x-protobuf"}, "POST", b"")
    if not 200 <= answer.status < 300:
        return failed("collector", f"{host} {answer}", _MEND)
    return passed("collector", f"{host} takes spans")
