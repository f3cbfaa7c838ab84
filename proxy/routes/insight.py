"""The /admin routes behind the console's pages: open calls, conversations, digests and the report."""

from operator import itemgetter

from aiohttp import web

from interceptors.formats.envelope import digest_in
from interceptors.wire.errors import ProxyError
from proxy.core.call import Identified
from proxy.core.descriptions import with_timestamps
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard
from proxy.routes.paging import listing, moment_parameter, number_parameter, page_size
from proxy.routes.status import MAX_OPEN_CALLS, SettledReads, Workers, problems_in, warnings_in
from proxy.telemetry import report
from proxy.transport.downstream import json_response
from storage.store import Store
from storage.text import to_text

_MAX_STEPS = 2000


class InsightRoutes:
    def __init__(self, store: Store, workers: Workers, threads: ThreadPool) -> None:
        self._store = store
        self._reports = store.reports
        self._workers = workers
        self._threads = threads
        self._settled = SettledReads(workers, threads)

    def table(self, guard: Guard) -> list[web.RouteDef]:
        handlers = {
            "/admin/live": self._live,
            "/admin/report": self._report,
            "/admin/conversations": self._conversations,
            "/admin/conversations/{id}": self._conversation,
            "/admin/digests/{id}": self._digests,
        }
        return guard.routes(Access.ADMIN, get=handlers)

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
        return json_response(await self._settled.read(lambda: report.build(self._reports, since, caller)))

    async def _conversations(self, call: Identified) -> web.Response:
        request = call.request
        limit, caller = page_size(request), request.query.get("caller")
        before = number_parameter(request, "before", 0, range(10**18)) / 1e6 or None
        page = await self._settled.read(lambda: self._reports.conversations(limit + 1, caller, before))
        following = {"before": int(page[limit]["last_call"] * 1e6) + 1} if page[limit:] else None
        return listing(request, [*map(with_timestamps, page[:limit])], following)

    async def _conversation(self, call: Identified) -> web.Response:
        name = call.request.match_info["id"]
        found = await self._settled.read(lambda: self._reports.conversation(name, _MAX_STEPS))
        if found is None:
            raise ProxyError(
                404, "conversation_not_found", "There is no such conversation. It may have been pruned."
            )
        return json_response(
            with_timestamps(found) | {k: [*map(with_timestamps, found[k])] for k in ("items", "results")}
        )

    async def _digests(self, call: Identified) -> web.Response:
        pins = await self._threads.run(self._store.pins.digests_of, call.request.match_info["id"])
        shown = {to_text(pin.value): pin.handler for pin in pins}
        return json_response(
            {"items": [{"handler": by, "shown": text, "text": digest_in(text)} for text, by in shown.items()]}
        )
