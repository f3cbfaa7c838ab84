"""Who may call the routes that Toolweir answers itself."""

import contextlib
import enum
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from aiohttp import web

from interceptors.wire.errors import DenialError, ProxyError
from proxy.core.call import Identified
from proxy.pipeline.admission import Admission
from proxy.pipeline.identity import ANYONE, check_page, identify
from proxy.pipeline.open_call import Entrance, OpenCall
from proxy.transport import cors
from storage.errors import LedgerError

Handler = Callable[[Identified], Awaitable[web.StreamResponse]]
RecordedHandler = Callable[[Identified, OpenCall], Awaitable[web.StreamResponse]]
"""For a route whose calls are recorded, as proxied ones are: /mcp."""


class Access(enum.Enum):
    LOOPBACK_OR_CALLER = enum.auto()
    CALLER = enum.auto()
    ADMIN = enum.auto()
    KEYLESS_OR_ADMIN = enum.auto()
    """For a page, which a browser must fetch before it can ask for a key."""


class Guard:
    """Makes routes that identify the caller, record denials and render errors."""

    def __init__(self, entrance: Entrance, admission: Admission) -> None:
        self._entrance = entrance
        self._admission = admission

    def routes(self, access: Access, **handlers: Mapping[str, Handler]) -> list[web.RouteDef]:
        """Each keyword is a method, or `any`, and maps paths to their handlers."""
        by_path: dict[str, dict[str, RecordedHandler]] = {}
        for method, table in handlers.items():
            for path, handler in table.items():
                by_path.setdefault(path, {})[method.upper()] = partial(_unrecorded, handler)
        return [self.route(access, path, by_method) for path, by_method in by_path.items()]

    def route(self, access: Access, path: str, by_method: Mapping[str, RecordedHandler]) -> web.RouteDef:
        return web.route("*", path, partial(self._handle, access, by_method))

    async def _handle(
        self, access: Access, by_method: Mapping[str, RecordedHandler], request: web.Request
    ) -> web.StreamResponse:
        current = self._entrance.open(request)
        try:
            if cors.is_preflight(request):
                check_page(current.call)
                return cors.preflight_response(request)
            call, handler = _allowed(access, current), _handler_for(request, by_method)
            brings_work = access is Access.CALLER and request.method == "POST"
            with self._admission.place(current, call) if brings_work else contextlib.nullcontext():
                current.downstream.answer(await handler(call, current))
        except LedgerError as error:
            await current.downstream.fail(ProxyError(503, "storage_failed", f"Storage failed: {error}"))
        except ProxyError as error:
            await current.refuse(error)
        finally:
            is_rpc = current.call.is_mcp and request.method == "POST"
            if is_rpc or isinstance(current.downstream.ending.error, DenialError):
                self._entrance.record(current.account())
        return current.downstream.response


async def _unrecorded(handler: Handler, call: Identified, _current: OpenCall) -> web.StreamResponse:
    return await handler(call)


def _allowed(access: Access, current: OpenCall) -> Identified:
    if access is Access.KEYLESS_OR_ADMIN and not current.call.presented_key:
        check_page(current.call)
        return Identified(**vars(current.call), caller=ANYONE)
    call = current.reach(identify(current.call, keyless_on_loopback=access is Access.LOOPBACK_OR_CALLER))
    if access in (Access.ADMIN, Access.KEYLESS_OR_ADMIN) and not call.caller.admin:
        message = f"Only an admin may call this route. See callers.{call.caller.name}.admin in the policy."
        raise DenialError("not_admin", message)
    return call


def _handler_for(request: web.Request, by_method: Mapping[str, RecordedHandler]) -> RecordedHandler:
    method = "GET" if request.method == "HEAD" else request.method
    if handler := by_method.get(method) or by_method.get("ANY"):
        return handler
    error = ProxyError(405, "no_such_route", f"This route takes {' or '.join(by_method)}.")
    error.headers["Allow"] = ", ".join(by_method)
    raise error


def no_such_route(advice: str) -> Handler:
    """For the rest of a prefix of ours, which would otherwise go upstream."""

    async def refuse(_call: Identified) -> web.StreamResponse:
        raise ProxyError(404, "no_such_route", advice)

    return refuse


def grantee(call: Identified) -> str | None:
    """Whose artifacts a call may read. None for an admin, for whom any grant will do."""
    return None if call.policy.callers and call.caller.admin else call.caller.name
