"""Who may call the routes that Toolweir answers itself."""

import enum
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from interceptors.wire.errors import DenialError, ProxyError
from proxy.core import credentials
from proxy.core.call import Call
from proxy.pipeline.admission import check_page, identify
from proxy.pipeline.services import Services
from proxy.transport import cors, downstream
from storage.errors import LedgerError

Handler = Callable[[Call], Awaitable[web.StreamResponse]]


class Access(enum.Enum):
    LOOPBACK_OR_CALLER = enum.auto()
    CALLER = enum.auto()
    ADMIN = enum.auto()
    KEYLESS_OR_ADMIN = enum.auto()
    """For a page, which a browser must fetch before it can ask for a key."""


def guarded(services: Services, access: Access, **handlers: Mapping[str, Handler]) -> list[web.RouteDef]:
    """Routes, given by method and path, that identify the caller, record denials and render errors."""
    by_path: dict[str, dict[str, Handler]] = {}
    for method, table in handlers.items():
        for path, handler in table.items():
            by_path.setdefault(path, {})[method.upper()] = handler
    return [web.route("*", path, _Guard(services, access, table).handle) for path, table in by_path.items()]


class _Guard:
    def __init__(self, services: Services, access: Access, handlers: dict[str, Handler]) -> None:
        self._services = services
        self._access = access
        self._handlers = handlers

    async def handle(self, request: web.Request) -> web.StreamResponse:
        call = Call.begin(request, self._services.policy.current)
        try:
            if cors.is_preflight(request):
                check_page(call)
                return cors.preflight_response(request)
            self._admit(call)
            return await self._handler(call)(call)
        except LedgerError as error:
            return await downstream.fail(call, ProxyError(503, "storage_failed", f"Storage failed: {error}"))
        except ProxyError as error:
            return await downstream.fail(call, error)
        finally:
            if call.ask or isinstance(call.error, DenialError):
                self._services.recorder.record(call)

    def _admit(self, call: Call) -> None:
        if self._access is Access.KEYLESS_OR_ADMIN and not credentials.presented(call.request.headers):
            check_page(call)
            return
        caller = identify(call, keyless_on_loopback=self._access is Access.LOOPBACK_OR_CALLER)
        if self._access in (Access.ADMIN, Access.KEYLESS_OR_ADMIN) and not caller.admin:
            message = f"Only an admin may call this route. See callers.{caller.name}.admin in the policy."
            raise DenialError("not_admin", message)

    def _handler(self, call: Call) -> Handler:
        method = "GET" if call.request.method == "HEAD" else call.request.method
        if handler := self._handlers.get(method) or self._handlers.get("ANY"):
            return handler
        error = ProxyError(405, "no_such_route", f"This route takes {' or '.join(self._handlers)}.")
        error.headers["Allow"] = ", ".join(self._handlers)
        raise error


def no_such_route(advice: str) -> Handler:
    """For the rest of a prefix of ours, which would otherwise go upstream."""

    async def refuse(_call: Call) -> web.StreamResponse:
        raise ProxyError(404, "no_such_route", advice)

    return refuse


def grantee(call: Call) -> str | None:
    """Whose artifacts a call may read. None for an admin, for whom any grant will do."""
    return None if call.policy.callers and call.caller and call.caller.admin else call.caller_name
