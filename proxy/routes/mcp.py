"""/mcp: Toolweir's own MCP server."""

from dataclasses import replace

from aiohttp import web

from interceptors.mcp import server
from interceptors.outputs.tally import Tally
from interceptors.policy.ask import Ask
from interceptors.policy.operations import Endpoint, Operation
from interceptors.wire import rpc
from interceptors.wire.payload import read_payload
from interceptors.wire.rpc import Rpc, RpcError
from proxy.core.call import Identified, Routed
from proxy.core.threads import ThreadPool
from proxy.pipeline.open_call import OpenCall
from proxy.routes.guard import Access, Guard, grantee
from proxy.transport.bodies import Bodies
from proxy.transport.downstream import rpc_response
from storage.store import Store


class McpRoutes:
    def __init__(self, store: Store, bodies: Bodies, threads: ThreadPool) -> None:
        self._store = store
        self._bodies = bodies
        self._threads = threads

    def table(self, guard: Guard) -> list[web.RouteDef]:
        return [guard.route(Access.CALLER, path, {"POST": self._post}) for path in ("/mcp", "/mcp/")]

    async def _post(self, identified: Identified, current: OpenCall) -> web.Response:
        call = current.reach(await self._route(identified))
        current.downstream.expect_replies_to(call)
        headers, messages, is_batch = call.request.headers, call.ask.rpcs, call.payload.batch is not None
        rpc.check_headers(list(headers.items()), messages)
        for message in messages:
            server.check(message, frozenset(map(str.lower, headers)), headers.get(rpc.VERSION_HEADER))
        tally = current.own_work.tally
        answers = [await self._threads.run(self._answer, call, each, tally) for each in messages if each.id]
        return rpc_response(answers, is_batch=is_batch)

    async def _route(self, call: Identified) -> Routed:
        request = call.request
        body = await self._bodies.read(call, self._threads)
        payload = await self._threads.run(read_payload, body.plain, request.headers.get("Content-Type", ""))
        rpcs = rpc.read_messages(payload)
        ask = Ask("", request.method, request.path, endpoint=Endpoint(Operation.MCP), rpcs=rpcs)
        routed = Routed(**vars(call), body=body, received=call.elapsed, payload=payload, ask=ask)
        return replace(routed, trace=call.trace.preferring(rpcs[0].meta))

    def _answer(self, call: Routed, request: Rpc, tally: Tally) -> bytes:
        try:
            return server.answer(request, self._store, grantee(call), tally)
        except RpcError as error:
            if call.payload.batch is None:
                raise
            return rpc.error_message(request.id, error)
