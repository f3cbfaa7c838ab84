"""An OTLP receiver on real sockets, for both transports."""

import contextlib
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.support.proxy import until


@dataclass
class Span:
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    started: int
    ended: int
    failed: bool
    attributes: dict
    resource: dict


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


def _attributes(holder):
    return {each.key: _value(each.value) for each in holder.attributes}


class Collector(service.TraceServiceServicer):
    def __init__(self):
        self.spans = []
        self.raw = b""

    async def Export(self, request, _context):  # noqa: N802
        self.raw += request.SerializeToString()
        for group in request.resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                kind = span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_")
                times, failed = (span.start_time_unix_nano, span.end_time_unix_nano), span.status.code == 2
                self.spans.append(
                    Span(
                        span.name, kind, *ids, *times, failed, _attributes(span), _attributes(group.resource)
                    )
                )
        return messages.ExportTraceServiceResponse()

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda span: span.started)

    async def wait_for_calls(self, count):
        await until(lambda: sum(span.kind == "SERVER" for span in self.spans) >= count)

    @contextlib.asynccontextmanager
    async def running(self, protocol="http/protobuf"):
        """Gives the variables that lead to it."""
        async with self._grpc() if protocol == "grpc" else self._http() as port:
            yield {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
                "OTEL_BSP_SCHEDULE_DELAY": "50",
                "no_proxy": "127.0.0.1",
            }

    @contextlib.asynccontextmanager
    async def _grpc(self):
        server = grpc.aio.server()
        service.add_TraceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            yield port
        finally:
            await server.stop(0)

    @contextlib.asynccontextmanager
    async def _http(self):
        async def export(request):
            reply = await self.Export(
                messages.ExportTraceServiceRequest.FromString(await request.read()), None
            )
            return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/traces", export)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()
