"""Writing to the client: relayed responses, and our own errors."""

import contextlib
from typing import Any

from aiohttp import web

from interceptors import dialects
from interceptors.dialects.base import ErrorShape
from interceptors.dialects.usage import UsageWatcher
from interceptors.policy.operations import Operation
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.core.call import Call, Outcome
from proxy.transport.upstream import UpstreamResponse


class _HeadersWithFirstWrite(web.StreamResponse):
    _send_headers_immediately = False  # as in aiohttp's own Response. A packet costs more than all else here


async def begin(call: Call, upstream: UpstreamResponse, *, writes_next: bool = False) -> web.StreamResponse:
    """Send the upstream's status and headers on. With `writes_next` they wait for any write."""
    kind = _HeadersWithFirstWrite if writes_next else web.StreamResponse
    response = kind(status=upstream.status, reason=upstream.reason, headers=upstream.headers)
    call.response, call.status = response, upstream.status
    await response.prepare(call.request)
    return response


async def relay_untouched(call: Call, upstream: UpstreamResponse) -> None:
    response = await begin(call, upstream)
    streams = upstream.content_type in ("text/event-stream", "application/x-ndjson")
    watcher = UsageWatcher() if call.ask and call.ask.endpoint.operation is Operation.INFER else None
    async for chunk in upstream.chunks:
        if watcher:
            watcher.feed(chunk)
            call.usage = watcher.usage
        if streams and call.first_chunk_seconds is None and not chunk.startswith(b":"):
            call.first_chunk_seconds = call.rounds[-1].first_output = call.elapsed
        await response.write(chunk)
    call.outcome = Outcome.OK if upstream.status < 400 else Outcome.UPSTREAM_ERROR


def answer(call: Call, response: web.Response) -> web.Response:
    """For a call that we answer ourselves."""
    call.status, call.outcome = response.status, Outcome.OK
    return response


async def fail(call: Call, error: ProxyError) -> web.StreamResponse:
    """Tell the client. A response that has begun must not end as if it were complete."""
    # Its tracebacks lead back to the call, and that cycle would hold the request until the collector ran.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    call.outcome, call.error = error.code, error
    if call.response is None:
        call.status = error.status
        return error_response(error, call.errors)
    if call.framed:
        with contextlib.suppress(ConnectionError):
            await call.response.write(call.errors.error_event(error))
    elif not isinstance(call.response, web.WebSocketResponse):  # that has had its close code
        abort(call.request)
    return call.response


def abort(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()


def json_response(value: Any, status: int = 200) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(
        status=status, body=exact_json.dump(value), content_type="application/json", headers=headers
    )


def error_response(error: ProxyError, shape: ErrorShape = dialects.FALLBACK) -> web.Response:
    body = shape.error_body(error)
    response = web.Response(
        status=error.status, body=body, content_type="application/json", headers=error.headers
    )
    response.headers["X-Content-Type-Options"] = "nosniff"
    if not error.retryable:
        response.headers["x-should-retry"] = "false"  # read by the OpenAI and Anthropic SDKs
    return response
