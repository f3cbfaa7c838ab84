"""Follows the runs that callers have dispatched, since a run outlives the call that began it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from interceptors.policy.authorise import Grant
from interceptors.policy.model import Capability, Policy
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.core.threads import ThreadPool
from proxy.transport.upstream import NotFoundError, UpstreamClient
from storage.errors import LedgerError
from storage.tables.holds import Edge, Holds

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_ENDINGS = ("completed", "failed", "cancelled")


def says_it_ended(report: Mapping[str, Any]) -> bool:
    """For a run's status, or for one of its events."""
    return report.get("status") in _ENDINGS or report.get("event") in [f"run.{each}" for each in _ENDINGS]


class RunWatcher:
    def __init__(
        self, policy: Callable[[], Policy], holds: Holds, client: UpstreamClient, threads: ThreadPool
    ) -> None:
        self._policy = policy
        self._holds = holds
        self._client = client
        self._threads = threads

    async def watch(self) -> None:
        """A caller need not ask how its run ended, so we ask wherever the answer frees a place."""
        before = _dispatch_grants(self._policy())
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = _dispatch_grants(self._policy())
            revoked = {edge: grant for edge, grant in before.items() if edge not in now}
            limited = {edge: grant for edge, grant in now.items() if grant.route.limits.concurrent_calls}
            with contextlib.suppress(LedgerError):
                runs = await self._threads.run(self._holds.runs) if revoked or limited else []
                await asyncio.gather(
                    *(self._stop(edge, run, revoked[edge]) for edge, run in runs if edge in revoked),
                    *(self._ask(edge, run, limited[edge]) for edge, run in runs if edge in limited),
                )
                before = now

    async def _ask(self, edge: Edge, run: str, grant: Grant) -> None:
        try:
            status = await self._client.fetch(grant.upstream, f"/v1/runs/{quote(run)}", grant.api_key or "")
            has_ended = says_it_ended(exact_json.load_object(status))
        except ProxyError as error:
            has_ended = isinstance(error, NotFoundError)  # An agent forgets its runs when it restarts.
        if has_ended:
            await self._threads.run(self._holds.end_run, edge, run)

    async def _stop(self, edge: Edge, run: str, grant: Grant) -> None:
        path, why = f"/v1/runs/{quote(run)}/stop", {"reason": "route_revoked"}
        try:
            await self._client.fetch(grant.upstream, path, grant.api_key or "", why)
            log.info("stopped the run %s, since %s may no longer dispatch to %s", run, *edge)
        except NotFoundError:
            pass
        except ProxyError as error:
            log.warning("the run %s has lost its route, but could not be stopped: %s", run, error.message)
        await self._threads.run(self._holds.end_run, edge, run)


def _dispatch_grants(policy: Policy) -> dict[Edge, Grant]:
    return {
        (caller.name, name): Grant(policy.upstreams[name], route)
        for caller in policy.callers.values()
        for name, route in caller.routes.items()
        if Capability.DISPATCH in route.capabilities and policy.upstreams[name].lane in caller.lanes
    }
