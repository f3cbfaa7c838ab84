"""The phases of a proxied call, in order."""

import logging

from aiohttp import web

from interceptors import dialects
from interceptors.errors import ProxyError
from interceptors.routing import split_target
from interceptors.turn import Turn
from proxy import downstream
from proxy.admission import Admission
from proxy.bodies import read_body
from proxy.call import Call
from proxy.exchange import Exchange
from proxy.recorder import Recorder
from proxy.settings import Settings
from proxy.threads import Pools
from proxy.upstream import UpstreamClient
from storage.store import Store

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        admission: Admission,
        store: Store,
        client: UpstreamClient,
        pools: Pools,
        recorder: Recorder,
    ) -> None:
        self._settings = settings
        self._admission = admission
        self._store = store
        self._client = client
        self._pools = pools
        self._recorder = recorder

    async def handle(self, request: web.Request) -> web.StreamResponse:
        call = Call(request)
        try:
            call.caller = self._admission.identify(request)
            with self._admission.place():
                await self._route(call)
                await self._rewrite(call)
                await self._forward_and_relay(call)
        except ProxyError as error:
            return await downstream.fail(call, error)
        except ConnectionError:
            downstream.abort(request)  # the client has gone
        except Exception:
            log.exception("a call failed inside Toolweir")
            return await downstream.fail(
                call, ProxyError(500, "internal_error", "Toolweir failed. See its log.")
            )
        finally:
            self._recorder.record(call)
        return call.response or web.Response(status=499)

    async def _route(self, call: Call) -> None:
        name, call.path = split_target(call.request.rel_url.raw_path)
        call.dialect = dialects.dialect_for(call.request.method, call.path)
        upstream = self._settings.upstream
        if name not in (None, upstream.name):
            raise ProxyError(404, "unknown_upstream", f"Toolweir has one upstream, at /to/{upstream.name}.")
        call.body = await read_body(call.request, self._settings.limits.max_body, self._pools.calls)
        call.upstream = upstream

    async def _rewrite(self, call: Call) -> None:
        if call.dialect is not None:
            call.turn, call.edited_body = await self._pools.calls.run(self._rewritten, call)

    def _rewritten(self, call: Call) -> tuple[Turn | None, bytes | None]:
        assert call.dialect is not None
        try:
            request = call.dialect.parse_request(call.body.plain or b"")
        except (ValueError, RecursionError):
            return None, None  # the upstream will say what is wrong with it
        try:
            turn = Turn(request, call.caller, self._settings.outputs, self._store)
            turn.rewrite()
            return turn, request.edited_body()
        except Exception:
            log.exception("rewriting failed, so the request goes upstream as it came")
            self._recorder.metrics.prefix_breaks.labels("rewrite_failed").inc()
            return None, None

    async def _forward_and_relay(self, call: Call) -> None:
        if call.turn is not None:
            await Exchange(call, self._client, self._pools, self._settings.limits).run()
        else:
            async with self._client.send(call) as upstream:
                await downstream.relay_untouched(call, upstream)
