"""CORS for the origins that the policy lists. We answer for the upstream, which never sees an Origin."""

from aiohttp import hdrs, web

from interceptors.policy.model import Policy

_METHODS = "GET, HEAD, POST, PUT, PATCH, DELETE"


def is_preflight(request: web.BaseRequest) -> bool:
    """A browser sends it without a key."""
    has_headers = hdrs.ORIGIN in request.headers and hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers
    return request.method == hdrs.METH_OPTIONS and has_headers


def preflight_response(request: web.BaseRequest) -> web.Response:
    headers = {
        "Access-Control-Allow-Methods": _METHODS,
        "Access-Control-Allow-Headers": request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, ""),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=headers)


def add_headers(policy: Policy, request: web.BaseRequest, response: web.StreamResponse) -> None:
    origin = request.headers.get(hdrs.ORIGIN, "")
    if origin.lower() in policy.origins:
        response.headers.popall(hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS, None)
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
        response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = ", ".join(dict.fromkeys(response.headers))
        response.headers.add(hdrs.VARY, "Origin")
