"""The phases of a proxied call, in order: identify, admit, route, authorise, relay and record."""

import logging
from dataclasses import replace

from aiohttp import web

from interceptors.wire.errors import ProxyError
from proxy.core.account import Account, Ending
from proxy.core.call import Authorised
from proxy.pipeline.admission import Admission
from proxy.pipeline.identity import check_page, identify
from proxy.pipeline.open_call import Entrance, OpenCall
from proxy.pipeline.relaying import Relays
from proxy.pipeline.revocation import Revocations
from proxy.pipeline.routing import Router, authorise_call, route
from proxy.transport import cors
from proxy.transport.downstream import abort, json_response
from proxy.transport.upstream import UNREACHABLE

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        entrance: Entrance,
        admission: Admission,
        router: Router,
        relays: Relays,
        revocations: Revocations,
    ) -> None:
        self._entrance = entrance
        self._admission = admission
        self._router = router
        self._relays = relays
        self._revocations = revocations

    async def handle(self, request: web.Request) -> web.StreamResponse:
        current = self._entrance.open(request)
        try:
            await self._run(current)
        except ProxyError as error:
            await current.refuse(error)
        except ConnectionError:
            abort(request)  # The client has gone.
        except Exception:
            log.exception("a call failed inside Toolweir")
            await current.downstream.fail(ProxyError(500, "internal_error", "Toolweir failed. See its log."))
        finally:
            self._entrance.record(current.account())
        return current.downstream.response

    async def _run(self, current: OpenCall) -> None:
        downstream, request = current.downstream, current.call.request
        if cors.is_preflight(request):
            check_page(current.call)
            downstream.answer(cors.preflight_response(request))
            return
        identified = current.reach(identify(current.call))
        with self._admission.place(current, identified):
            received = current.reach(await self._router.receive(identified))
            if described := await self._relays.discovery.answer(received):
                downstream.answer(json_response(described))
                return
            routed = current.reach(route(received))
            downstream.expect_replies_to(routed)
            await self._relay(current, current.reach(authorise_call(routed)))

    async def _relay(self, current: OpenCall, call: Authorised) -> None:
        current.relay = relay = self._relays.choose(call, current.downstream)
        try:
            async with self._revocations.watching(relay):
                await relay.run()
        except ProxyError as error:
            work = relay.work()
            # Once anything has been sent, a second try could have it done twice.
            was_sent = current.downstream.has_begun or any(each.reached for each in work.rounds)
            may_move = error.code == UNREACHABLE and not was_sent
            if not (may_move and (moved := self._router.to_its_fallback(relay.call))):
                raise
            attempt = replace(relay.call, trace=relay.call.trace.child())
            self._entrance.record(
                Account(attempt, call.elapsed, Ending(error.status, error.code, error), work)
            )
        else:
            return
        await self._relay(current, moved)
