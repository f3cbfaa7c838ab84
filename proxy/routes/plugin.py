"""/plugin: what the Hermes plugin calls, with the key that Hermes sends to models."""

from dataclasses import asdict
from typing import Any

from aiohttp import web

from interceptors.dialects.base import ToolCall
from interceptors.outputs import handover
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.verdicts import Output
from interceptors.policy.outputs import Mode
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.tool_names import READ, SEARCH
from proxy.core.call import Identified
from proxy.core.threads import Pools
from proxy.routes.guard import Access, Guard, grantee, no_such_route
from proxy.transport.bodies import Bodies
from proxy.transport.downstream import json_response
from storage.store import Store

_NO_SUCH_ROUTE = no_such_route("There is no such plugin route. Run toolweir setup hermes.")
# Each result may be a durable write, and all of them hold one thread.
_MOST_RESULTS = 100


class PluginRoutes:
    def __init__(self, store: Store, bodies: Bodies, pools: Pools) -> None:
        self._store = store
        self._bodies = bodies
        self._pools = pools

    def table(self, guard: Guard) -> list[web.RouteDef]:
        return guard.routes(
            Access.CALLER,
            get={"/plugin": self._greet},
            post={
                "/plugin/results": self._take,
                "/plugin/index": self._index,
                "/plugin/retrieve": self._retrieve,
            },
            any={"/plugin/{rest:.*}": _NO_SUCH_ROUTE},  # a later plugin's output must not go upstream
        )

    async def _greet(self, call: Identified) -> web.Response:
        policy, outputs = call.policy, call.policy.outputs
        least = min(each.threshold for each in outputs.for_each_tool)
        names = call.caller.routes if policy.callers else policy.upstreams
        return json_response(
            {
                "protocol": handover.PROTOCOL,
                "mode": outputs.mode,
                "ageing": policy.ageing.enabled and outputs.mode is Mode.HANDLERS,
                "threshold": least if outputs.mode.stores else None,
                "upstreams": {name: each.kind for name, each in policy.upstreams.items() if name in names},
            }
        )

    async def _take(self, call: Identified) -> web.Response:
        output = _output(await self._read(call))
        handled = await self._pools.for_reading(len(output.text)).run(
            handover.hand_over, output, self._shortener(call)
        )
        return json_response(asdict(handled))

    async def _index(self, call: Identified) -> web.Response:
        results = (await self._read(call)).get("results")
        if not isinstance(results, list) or len(results) > _MOST_RESULTS:
            raise ProxyError(400, "bad_body", f"Send results, a list of at most {_MOST_RESULTS}.")
        outputs = [_output(exact_json.as_object(each)) for each in results]
        entries = await self._pools.calls.run(handover.index, outputs, self._shortener(call))
        return json_response({"entries": [entry and asdict(entry) for entry in entries]})

    async def _retrieve(self, call: Identified) -> web.Response:
        fields = _strings(await self._read(call), "tool", "arguments")
        if fields["tool"] not in (READ, SEARCH):
            raise ProxyError(400, "bad_body", f"tool must be {READ} or {SEARCH}.")
        made = ToolCall("", fields["tool"], fields["arguments"])
        text = await self._pools.retrieval.run(handover.retrieve, made, self._shortener(call), grantee(call))
        return json_response({"text": text})

    def _shortener(self, call: Identified) -> Shortener:
        return Shortener(self._store, call.caller.name, call.policy.outputs)

    async def _read(self, call: Identified) -> dict[str, Any]:
        body = await self._bodies.read(call, self._pools.calls)
        return await self._pools.calls.run(exact_json.load_object, body.plain or b"")


def _output(given: dict[str, Any]) -> Output:
    fields = _strings(given, "tool", "result")
    made = ToolCall(fields.get("call_id", ""), fields["tool"], fields.get("arguments", ""))
    return Output(fields["result"], made, fields.get("request", ""))


def _strings(given: dict[str, Any], *required: str) -> dict[str, str]:
    fields = {name: value for name, value in given.items() if isinstance(value, str)}
    if not all(name in fields for name in required):
        raise ProxyError(400, "bad_body", f"Send a JSON object with {' and '.join(required)} as strings.")
    return fields
