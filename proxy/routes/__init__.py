"""The routes that Toolweir answers itself."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from interceptors import exact_json
from interceptors.errors import ProxyError
from proxy.admission import Admission
from proxy.downstream import error_response

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
CallerHandler = Callable[[web.Request, str], Awaitable[web.StreamResponse]]


def guarded(admission: Admission, handler: CallerHandler) -> Handler:
    """Identifies the caller for `handler`, and renders its errors."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request, admission.identify(request))
        except ProxyError as error:
            return error_response(error)

    return handle


def json_response(value: Any, status: int = 200) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(
        status=status, body=exact_json.dump(value), content_type="application/json", headers=headers
    )


def number_parameter(request: web.Request, name: str, default: int, allowed: range) -> int:
    text = request.query.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) in allowed):
        raise ProxyError(
            400, "bad_parameter", f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}."
        )
    return int(text)
