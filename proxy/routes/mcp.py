"""/mcp: Toolweir's own MCP server."""

from aiohttp import hdrs, web

from interceptors.mcp import server
from interceptors.policy.ask import Ask
from interceptors.policy.operations import Endpoint, Operation
from interceptors.wire import rpc
from interceptors.wire.payload import read_payload
from interceptors.wire.rpc import Rpc, RpcError, Unanswered
from proxy.core.call import Call
from proxy.pipeline.services import Services
from proxy.relays.mcp import reply_with
from proxy.routes.guard import Access, grantee, guarded
from proxy.transport import downstream


class McpRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._threads = services.pools.retrieval

    def table(self) -> list[web.RouteDef]:
        return guarded(self._services, Access.CALLER, post={"/mcp": self._post, "/mcp/": self._post})

    async def _post(self, call: Call) -> web.Response:
        request, unanswered = call.request, call.errors
        assert isinstance(unanswered, Unanswered)
        call.ask = ask = Ask("", request.method, request.path, endpoint=Endpoint(Operation.MCP))
        with self._services.admission.place(call):
            call.body = await self._services.bodies.read(request, self._threads)
            payload = await self._threads.run(
                read_payload, call.body.plain, request.headers.get(hdrs.CONTENT_TYPE, "")
            )
            ask.rpcs = rpc.read_messages(payload)
            unanswered.expect(ask.rpcs, is_batch=payload.batch is not None)
            call.trace.prefer_meta(ask.rpcs[0].meta)
            rpc.check_headers(list(request.headers.items()), ask.rpcs)
            names = frozenset(name.lower() for name in request.headers)
            for message in ask.rpcs:
                server.check(message, names, request.headers.get(rpc.VERSION_HEADER))
            answers = [
                await self._threads.run(self._answer, call, each, unanswered.is_batch)
                for each in ask.rpcs
                if each.id
            ]
        return downstream.answer(call, reply_with(answers, is_batch=unanswered.is_batch))

    def _answer(self, call: Call, request: Rpc, in_batch: bool) -> bytes:
        try:
            return server.answer(request, self._services.store, grantee(call), call.tally)
        except RpcError as error:
            if not in_batch:
                raise
            return rpc.error_message(request.id, error)
