"""/admin: the calls, the evals, the graph of who may call whom and who did, and the policy's state."""

from dataclasses import asdict
from typing import Any

from aiohttp import web

from interceptors.errors import ProxyError, quoted
from interceptors.policy.model import LOCAL_USER, Policy
from proxy.call import Call
from proxy.descriptions import with_timestamps
from proxy.downstream import json_response
from proxy.routes import ANY_COUNT, PAGE_SIZES, Access, guarded, moment_parameter, number_parameter
from proxy.services import Services
from storage.history import Facts

_TEXT_FILTERS = (
    "caller", "upstream", "operation", "model", "outcome", "run", "session", "lineage_trace", "parent_edge",
    "conversation", "trace_id",
)  # fmt: skip
_OBSERVED = ("calls", "denials", "errors", "sent_bytes", "bytes_that_left", "charged_tokens", "last_call")
_FLAG_FILTERS = ("denied", "left_machine")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PARAMETERS = (*_TEXT_FILTERS, *_FLAG_FILTERS, "status", "since", "until", "limit", "before")


class AdminRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services

    def table(self) -> list[web.RouteDef]:
        return guarded(
            self._services,
            Access.ADMIN,
            get={
                "/admin/calls": self._calls,
                "/admin/evals": self._evals,
                "/admin/evals/{id}": self._eval,
                "/admin/topology": self._topology,
                "/admin/policy": self._policy,
            },
            post={"/admin/reload": self._reload},
            any={"/admin": self._no_such_route, "/admin/{rest:.*}": self._no_such_route},
        )

    async def _calls(self, call: Call) -> web.Response:
        request, history = call.request, self._services.store.history
        equal, limit = _filters(request), number_parameter(request, "limit", 100, PAGE_SIZES)
        since, until = moment_parameter(request, "since"), moment_parameter(request, "until")
        before = number_parameter(request, "before", 0, ANY_COUNT) or None
        page = await self._services.from_ledger(
            lambda: history.calls(limit + 1, equal, since=since, until=until, before=before)
        )
        items = [with_timestamps(row) for row in page[:limit]]
        following = request.rel_url.update_query(before=items[-1]["id"]) if len(page) > limit else None
        return json_response({"items": items, "next": following and str(following)})

    async def _evals(self, call: Call) -> web.Response:
        request, evals = call.request, self._services.store.evals
        limit, skip = (
            number_parameter(request, "limit", 100, PAGE_SIZES),
            number_parameter(request, "offset", 0, ANY_COUNT),
        )
        since, caller = moment_parameter(request, "since"), request.query.get("caller")
        page = await self._services.from_ledger(
            lambda: evals.newest(limit + 1, skip, since=since, caller=caller)
        )
        following = request.rel_url.update_query(offset=skip + limit) if len(page) > limit else None
        return json_response(
            {"items": [*map(with_timestamps, page[:limit])], "next": following and str(following)}
        )

    async def _eval(self, call: Call) -> web.Response:
        record = await self._services.from_ledger(
            lambda: self._services.store.evals.get(call.request.match_info["id"])
        )
        if record is None:
            raise ProxyError(404, "unknown_eval", "There is no such eval. They are listed at /admin/evals.")
        return json_response(with_timestamps(record))

    async def _topology(self, call: Call) -> web.Response:
        since = moment_parameter(call.request, "since") or 0
        traffic = await self._services.from_ledger(lambda: self._services.store.history.traffic(since))
        return json_response(_graph(call.policy, traffic))

    async def _policy(self, _call: Call) -> web.Response:
        return json_response(self._services.policy.status())

    async def _reload(self, _call: Call) -> web.Response:
        await self._services.policy.reload()
        status = self._services.policy.status()
        if not status["ok"]:
            message = f"The last good policy stays in force. {'; '.join(status['errors'])}"
            raise ProxyError(422, "invalid_policy", message)
        return json_response(status)

    async def _no_such_route(self, _call: Call) -> web.Response:
        raise ProxyError(
            404, "no_such_route", "There is no such admin route. The call log is at /admin/calls."
        )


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


def _graph(policy: Policy, traffic: list[Facts]) -> dict[str, Any]:
    edges: dict[tuple[str, str], dict[str, Any]] = {}
    if not policy.callers:
        edges = {(LOCAL_USER.name, name): {"configured": {}} for name in policy.upstreams}
    for caller in policy.callers.values():
        for name, route in caller.routes.items():
            lists = {"models": route.models, "tools": route.tools, "websockets": route.websockets}
            lists |= {
                key: names
                for key, names in (("deny_tools", route.deny_tools), ("methods", route.methods))
                if names.texts
            }
            granted = {"capabilities": sorted(route.capabilities), "limits": asdict(route.limits)}
            granted |= {key: list(names.texts) for key, names in lists.items() if names is not None}
            edges[caller.name, name] = {
                "configured": granted | ({"read_only": True} if route.read_only else {})
            }
    for seen in traffic:
        if seen["upstream"]:
            totals = with_timestamps({name: seen[name] for name in _OBSERVED})
            edges.setdefault((seen["caller"], seen["upstream"]), {})["observed"] = totals
    return {
        "callers": [
            {"name": each.name, "admin": each.admin, "lanes": sorted(each.lanes), "max_hops": each.max_hops}
            for each in policy.callers.values() or [LOCAL_USER]
        ],
        # Not the whole URL: some services put the key in the path.
        "upstreams": [
            {
                "name": each.name,
                "kind": each.kind,
                "host": each.host,
                "lane": each.lane,
                "remote": each.remote,
            }
            for each in policy.upstreams.values()
        ],
        "items": [
            {"caller": caller, "upstream": upstream, "configured": None, "observed": None} | edge
            for (caller, upstream), edge in sorted(edges.items())
        ],
    }
