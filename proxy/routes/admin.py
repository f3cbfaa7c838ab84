"""/admin: what the console shows. That is calls, conversations, evals, the report and the policy's state."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from typing import TypeVar

from aiohttp import web

from interceptors.wire.errors import ProxyError, quoted
from proxy.config.live import LivePolicy
from proxy.core.call import Identified
from proxy.core.descriptions import with_timestamps
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard, grantee, no_such_route
from proxy.routes.paging import (
    ANY_COUNT,
    listing,
    moment_parameter,
    number_parameter,
    offset_listing,
    page_size,
)
from proxy.routes.status import MAX_OPEN_CALLS, Duty, Workers, problems_in, warnings_in
from proxy.telemetry import forms, report, topology
from proxy.telemetry.recorder import KEYLESS_DENIALS
from proxy.transport.downstream import json_response
from storage.store import Store
from storage.tables.records import Category
from storage.tables.reports import ORDERS

T = TypeVar("T")

_MAX_STEPS, _MAX_PLACES = 2000, 100
_STEPS = ("items", "results", "latest_warm_ups", "latest_batches")
_TEXT_FILTERS = (
    "caller", "upstream", "operation", "model", "outcome", "run", "session", "lineage_trace", "parent_edge",
    "conversation", "trace_id",
)  # fmt: skip
_FLAG_FILTERS = ("denied", "left_machine")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PARAMETERS = (
    *_TEXT_FILTERS,
    *_FLAG_FILTERS,
    "status",
    "since",
    "until",
    "category",
    "order",
    "limit",
    "before",
    "offset",
)
_NO_SUCH_ROUTE = no_such_route("There is no such admin route. The call log is at /admin/calls.")


class AdminRoutes:
    def __init__(self, store: Store, policy: LivePolicy, workers: Workers, threads: ThreadPool) -> None:
        self._store = store
        self._live_policy = policy
        self._workers = workers
        self._threads = threads

    def table(self, guard: Guard) -> list[web.RouteDef]:
        return guard.routes(
            Access.ADMIN,
            get={
                "/admin/calls": self._calls,
                "/admin/keyless": self._keyless,
                "/admin/evals": self._evals,
                "/admin/evals/{id}": self._eval,
                "/admin/topology": self._topology,
                "/admin/policy": self._policy,
                "/admin/live": self._live,
                "/admin/report": self._report,
                "/admin/conversations": self._conversations,
                "/admin/conversations/{id}": self._conversation,
                "/admin/digests/{id}": self._digests,
            },
            post={"/admin/reload": self._reload},
            any={"/admin": _NO_SUCH_ROUTE, "/admin/{rest:.*}": _NO_SUCH_ROUTE},
        )

    async def _calls(self, call: Identified) -> web.Response:
        request, reports = call.request, self._store.reports
        equal, limit = _filters(request), page_size(request)
        if equal.get("caller") == "unknown" and "unknown" not in call.policy.callers:
            equal["caller"] = ""  # the console's name for one without a key
        since, until = moment_parameter(request, "since"), moment_parameter(request, "until")
        before, offset = (number_parameter(request, name, 0, ANY_COUNT) for name in ("before", "offset"))
        order, *_ = _choices(request, "order", ORDERS) or ["newest"]
        query = partial(reports.calls, since=since, until=until, before=before or None, order=order)
        categories = [*map(Category, _choices(request, "category", Category))]
        page = await self._read(partial(query, limit + 1, equal, categories=categories, offset=offset))
        following = {"offset": offset + limit} if page[limit:] else None
        if following and order == "newest" and not offset:
            following = {"before": page[limit - 1]["id"]}
        return listing(request, map(with_timestamps, page[:limit]), following)

    async def _keyless(self, call: Identified) -> web.Response:
        since = moment_parameter(call.request, "since") or 0
        latest = [each for status in await self._workers.statuses() for each in status.keyless_denials]
        latest = sorted((each for each in latest if each.started >= since), key=lambda each: -each.started)
        edges = await self._read(self._store.reports.traffic, since, "")
        items = [with_timestamps(asdict(each)) for each in latest[:KEYLESS_DENIALS]]
        return json_response({"items": items, "denials": sum(edge["denials"] for edge in edges)})

    async def _evals(self, call: Identified) -> web.Response:
        since, caller = moment_parameter(call.request, "since"), call.request.query.get("caller")
        newest = partial(self._store.evals.newest, since=since, caller=caller)
        return await offset_listing(call.request, partial(self._read, newest), with_timestamps)

    async def _eval(self, call: Identified) -> web.Response:
        record = await self._read(self._store.evals.get, call.request.match_info["id"])
        if record is None:
            raise ProxyError(404, "unknown_eval", "There is no such eval. They are listed at /admin/evals.")
        return json_response(with_timestamps(record))

    async def _topology(self, call: Identified) -> web.Response:
        since = moment_parameter(call.request, "since") or 0
        return json_response(
            topology.graph(call.policy, await self._read(self._store.reports.traffic, since))
        )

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

    async def _live(self, call: Identified) -> web.Response:
        statuses = await self._workers.statuses()
        oldest = sorted((each for status in statuses for each in status.oldest_calls), key=itemgetter(0))
        return json_response(
            {
                "items": [described for _, described in oldest[:MAX_OPEN_CALLS]],
                "open": sum(status.open_calls for status in statuses),
                "mode": call.policy.outputs.mode,
                "policy_ok": all(status.policy["ok"] for status in statuses),
                "problems": problems_in(statuses) | warnings_in(statuses),
            }
        )

    async def _report(self, call: Identified) -> web.Response:
        since, caller = moment_parameter(call.request, "since"), call.request.query.get("caller")
        return json_response(await self._read(report.build, self._store.reports, since, caller))

    async def _conversations(self, call: Identified) -> web.Response:
        request = call.request
        limit, caller = page_size(request), request.query.get("caller")
        before = number_parameter(request, "before", 0, range(10**18)) / 1e6 or None
        offset = number_parameter(request, "offset", 0, ANY_COUNT)
        page = await self._read(self._store.reports.conversations, limit + 1, caller, before, offset)
        following = {"before": int(page[limit]["last_call"] * 1e6) + 1, "offset": 0} if page[limit:] else None
        return listing(request, map(with_timestamps, page[:limit]), following)

    async def _conversation(self, call: Identified) -> web.Response:
        name, skipped = call.request.match_info["id"], number_parameter(call.request, "offset", 0, ANY_COUNT)
        found = await self._read(self._store.reports.conversation, name, _MAX_STEPS, skipped)
        if found is None:
            message = "There is no such conversation. It may have been pruned."
            raise ProxyError(404, "conversation_not_found", message)
        steps = {kind: [*map(with_timestamps, found[kind])] for kind in _STEPS}
        return json_response(with_timestamps(found) | steps)

    async def _digests(self, call: Identified) -> web.Response:
        store, artifact, caller = self._store, call.request.match_info["id"], grantee(call)
        if conversation := call.request.query.get("conversation"):
            items = await self._read(forms.shown_in, store, artifact, conversation)
        else:
            items = await self._read(forms.shown_of, store, artifact, caller)
        places = await self._read(store.reports.conversations_with, artifact, caller, _MAX_PLACES)
        return json_response({"items": items, "conversations": [*map(with_timestamps, places)]})

    async def _read(self, query: Callable[..., T], *arguments: object) -> T:
        """The workers write their call records first, so that the query sees every call that has ended."""
        await self._workers.ask(Duty.FLUSH)
        return await self._threads.run(query, *arguments)


def _choices(request: web.Request, name: str, allowed: Iterable[str]) -> list[str]:
    """Several are set apart by commas."""
    given = request.query[name].split(",") if request.query.get(name) else []
    if not {*given} <= {*allowed}:
        raise ProxyError(400, "bad_parameter", f"{name} must be among {', '.join(allowed)}.")
    return given


def _filters(request: web.Request) -> dict[str, object]:
    """A misspelt filter is refused. If it were ignored, the reply would list all calls as matches."""
    query = request.query
    if unknown := next((name for name in query if name not in _PARAMETERS), None):
        message = f"There is no parameter {quoted(unknown)}. There are {', '.join(_PARAMETERS)}."
        raise ProxyError(400, "bad_parameter", message)
    equal: dict[str, object] = {name: query[name] for name in _TEXT_FILTERS if name in query}
    for name in filter(query.__contains__, _FLAG_FILTERS):
        if query[name] not in _FLAGS:
            raise ProxyError(400, "bad_parameter", f"{name} must be true or false.")
        equal[name] = _FLAGS[query[name]]
    if "status" in query:
        equal["status"] = number_parameter(request, "status", 0, range(100, 600))
    return equal
