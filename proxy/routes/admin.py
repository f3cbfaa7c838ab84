"""/admin: the calls, the evals, the graph of who may call whom and who did, and the policy's state."""

from aiohttp import web

from interceptors.wire.errors import ProxyError, quoted
from proxy.config.live import LivePolicy
from proxy.core.call import Identified
from proxy.core.descriptions import with_timestamps
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard, no_such_route
from proxy.routes.paging import ANY_COUNT, listing, moment_parameter, number_parameter, page_size
from proxy.routes.status import Duty, SettledReads, Workers
from proxy.telemetry import topology
from proxy.transport.downstream import json_response
from storage.store import Store

_TEXT_FILTERS = (
    "caller", "upstream", "operation", "model", "outcome", "run", "session", "lineage_trace", "parent_edge",
    "conversation", "trace_id",
)  # fmt: skip
_FLAG_FILTERS = ("denied", "left_machine")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PARAMETERS = (*_TEXT_FILTERS, *_FLAG_FILTERS, "status", "since", "until", "limit", "before")
_NO_SUCH_ROUTE = no_such_route("There is no such admin route. The call log is at /admin/calls.")


class AdminRoutes:
    def __init__(self, store: Store, policy: LivePolicy, workers: Workers, threads: ThreadPool) -> None:
        self._store = store
        self._live_policy = policy
        self._workers = workers
        self._settled = SettledReads(workers, threads)

    def table(self, guard: Guard) -> list[web.RouteDef]:
        return guard.routes(
            Access.ADMIN,
            get={
                "/admin/calls": self._calls,
                "/admin/evals": self._evals,
                "/admin/evals/{id}": self._eval,
                "/admin/topology": self._topology,
                "/admin/policy": self._policy,
            },
            post={"/admin/reload": self._reload},
            any={"/admin": _NO_SUCH_ROUTE, "/admin/{rest:.*}": _NO_SUCH_ROUTE},
        )

    async def _calls(self, call: Identified) -> web.Response:
        request, reports = call.request, self._store.reports
        equal, limit = _filters(request), page_size(request)
        since, until = moment_parameter(request, "since"), moment_parameter(request, "until")
        before = number_parameter(request, "before", 0, ANY_COUNT) or None
        page = await self._settled.read(
            lambda: reports.calls(limit + 1, equal, since=since, until=until, before=before)
        )
        following = {"before": page[limit - 1]["id"]} if page[limit:] else None
        return listing(request, [*map(with_timestamps, page[:limit])], following)

    async def _evals(self, call: Identified) -> web.Response:
        request, evals = call.request, self._store.evals
        limit, skip = page_size(request), number_parameter(request, "offset", 0, ANY_COUNT)
        since, caller = moment_parameter(request, "since"), request.query.get("caller")
        page = await self._settled.read(lambda: evals.newest(limit + 1, skip, since=since, caller=caller))
        following = {"offset": skip + limit} if page[limit:] else None
        return listing(request, [*map(with_timestamps, page[:limit])], following)

    async def _eval(self, call: Identified) -> web.Response:
        record = await self._settled.read(lambda: self._store.evals.get(call.request.match_info["id"]))
        if record is None:
            raise ProxyError(404, "unknown_eval", "There is no such eval. They are listed at /admin/evals.")
        return json_response(with_timestamps(record))

    async def _topology(self, call: Identified) -> web.Response:
        since = moment_parameter(call.request, "since") or 0
        traffic = await self._settled.read(lambda: self._store.reports.traffic(since))
        return json_response(topology.graph(call.policy, traffic))

    async def _policy(self, _call: Identified) -> web.Response:
        return json_response(self._live_policy.status())

    async def _reload(self, _call: Identified) -> web.Response:
        late = await self._workers.ask(Duty.RELOAD)
        policies = [status.policy for status in await self._workers.statuses()]
        status = next((policy for policy in policies if not policy["ok"]), policies[0])
        if late and status["ok"]:
            message = f"{late} of the workers did not answer in time. Each reloads when it can."
            raise ProxyError(503, "workers_late", message)
        if not status["ok"]:
            message = f"The last good policy stays in force. {'; '.join(status['errors'])}"
            raise ProxyError(422, "invalid_policy", message)
        return json_response(status)


def _filters(request: web.Request) -> dict[str, object]:
    """A misspelt filter is refused: ignored, it would pass all calls off as the ones asked for."""
    query = request.query
    if unknown := next((name for name in query if name not in _PARAMETERS), None):
        message = f"There is no parameter {quoted(unknown)}. There are {', '.join(_PARAMETERS)}."
        raise ProxyError(400, "bad_parameter", message)
    equal: dict[str, object] = {name: query[name] for name in _TEXT_FILTERS if name in query}
    for name in filter(query.__contains__, _FLAG_FILTERS):
        if query[name] not in _FLAGS:
            raise ProxyError(400, "bad_parameter", f"{name} must be true or false.")
        equal[name] = _FLAGS[query[name]]
    return equal | (
        {"status": number_parameter(request, "status", 0, range(100, 600))} if "status" in query else {}
    )
