"""Writing to the client: relayed responses, and our own errors."""

import contextlib

from aiohttp import web

from interceptors import dialects
from interceptors.dialects.base import Dialect
from interceptors.errors import ProxyError
from proxy.call import Call, Outcome
from proxy.upstream import UpstreamResponse


async def begin(call: Call, upstream: UpstreamResponse) -> web.StreamResponse:
    """Send the upstream's status and headers on."""
    response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=upstream.headers)
    call.response, call.status = response, upstream.status
    await response.prepare(call.request)
    return response


async def relay_untouched(call: Call, upstream: UpstreamResponse) -> None:
    response = await begin(call, upstream)
    async for chunk in upstream.chunks:
        await response.write(chunk)
    call.outcome = Outcome.OK if upstream.status < 400 else Outcome.UPSTREAM_ERROR


async def fail(call: Call, error: ProxyError) -> web.StreamResponse:
    """Tell the client. A response that has begun must not end as if it were complete."""
    call.outcome = error.code
    if call.response is None:
        call.status = error.status
        return error_response(error, call.dialect)
    if call.framed and call.dialect:
        with contextlib.suppress(ConnectionError):
            await call.response.write(call.dialect.error_event(error))
    else:
        abort(call.request)
    return call.response


def abort(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()


def error_response(error: ProxyError, dialect: Dialect | None = None) -> web.Response:
    body = (dialect or dialects.FALLBACK).error_body(error)
    response = web.Response(status=error.status, body=body, content_type="application/json")
    response.headers["X-Content-Type-Options"] = "nosniff"
    if not error.retryable:
        response.headers["x-should-retry"] = "false"  # read by the OpenAI and Anthropic SDKs
    return response
