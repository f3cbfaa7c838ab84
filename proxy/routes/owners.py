"""/admin/owners: an admin says whose a session is, where Toolweir never saw it begin or has lost track."""

from aiohttp import web

from interceptors.policy.handles import Handle, Handles
from interceptors.policy.model import Policy
from interceptors.policy.ownership import Ownership, Resource
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.core.call import Identified
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard
from proxy.transport.bodies import Bodies
from proxy.transport.downstream import json_response
from storage.store import Store
from storage.tables import facts

_KINDS: dict[str, Resource | Handle] = {
    "session": Resource.SESSION,
    "session_key": Resource.MEMORY_SCOPE,
    "run": Resource.RUN,
    "response": Handle.RESPONSE,
}


class OwnerRoutes:
    def __init__(self, store: Store, bodies: Bodies, threads: ThreadPool) -> None:
        self._store = store
        self._bodies = bodies
        self._threads = threads

    def table(self, guard: Guard) -> list[web.RouteDef]:
        handlers = {"/admin/owners": self._give, "/admin/owners/complete": self._complete}
        return guard.routes(Access.ADMIN, post=handlers)

    async def _give(self, call: Identified) -> web.Response:
        given = exact_json.load_object((await self._bodies.read(call, self._threads)).plain or b"")
        caller, upstream = str(given.pop("caller", "")), str(given.pop("upstream", ""))
        if_unowned = given.pop("if_unowned", False)
        if caller not in call.policy.callers or upstream not in call.policy.callers[caller].routes:
            raise ProxyError(400, "bad_parameter", "Name a caller, and an upstream that it has a route to.")
        if not given or not all(kind in _KINDS and isinstance(name, str) for kind, name in given.items()):
            message = f"Beside caller and upstream, give one of {', '.join(_KINDS)}, as a string."
            raise ProxyError(400, "bad_parameter", message)
        if if_unowned is False:
            await self._threads.run(self._assign, call.policy, caller, upstream, given)
        else:
            (field, name), *others = given.items()
            if if_unowned is not True or others or not isinstance(kind := _KINDS[field], Resource):
                message = "if_unowned is true or false, and goes with one session, session_key or run."
                raise ProxyError(400, "bad_parameter", message)
            await self._threads.run(Ownership(self._store, call.policy, caller, upstream).adopt, kind, name)
        return json_response({"caller": caller, "upstream": upstream} | given)

    def _assign(self, policy: Policy, caller: str, upstream: str, given: dict[str, str]) -> None:
        for field, name in given.items():
            if isinstance(kind := _KINDS[field], Handle):
                Handles(self._store, policy, caller, upstream).receive(kind, [name])
            else:
                Ownership(self._store, policy, caller, upstream).assign(kind, name)

    async def _complete(self, _call: Identified) -> web.Response:
        await self._threads.run(self._store.ledger.write, [facts.setting(facts.OWNERS_LOST, None)])
        return json_response({"complete": True})
