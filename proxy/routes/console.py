"""/console: a static page. It holds no data, and asks for an admin's key before it fetches any."""

from importlib.resources import files

from aiohttp import web

from interceptors.wire.errors import ProxyError
from proxy.core.call import Identified
from proxy.routes.guard import Access, Guard
from proxy.transport.downstream import json_response

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # The page shows tool output. Trusted Types make the browser refuse any text that is assigned as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def table(guard: Guard) -> list[web.RouteDef]:
    contents = {file.name: file.read_bytes() for file in (files("dashboards") / "console").iterdir()}

    async def serve(call: Identified) -> web.Response:
        name = call.request.match_info.get("name") or "index.html"
        if name not in contents:
            raise ProxyError(404, "no_such_route", "The console is at /console.")
        content_type = _TYPES.get(name.rpartition(".")[2], "text/plain")
        return web.Response(body=contents[name], content_type=content_type, charset="utf-8", headers=_HEADERS)

    async def access(call: Identified) -> web.Response:
        """So that the page need not try a call without a key, which would count as a denial."""
        return json_response({"needs_key": bool(call.policy.callers)})

    paths = {"/console/access": access, "/console": serve, "/console/{name:.*}": serve}
    return guard.routes(Access.KEYLESS_OR_ADMIN, get=paths)
