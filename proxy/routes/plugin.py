"""/plugin: what the Hermes plugin, `toolweir run` and its hooks call, as the agent's caller."""

import contextlib
from dataclasses import asdict
from typing import Any

from aiohttp import web

from interceptors.dialects.base import ToolCall
from interceptors.outputs import handover
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.verdicts import Output
from interceptors.policy.outputs import Mode
from interceptors.policy.upstreams import Kind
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
                "/plugin/upstreams": self._match,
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
        given = await self._read(call)
        output = _output(given)
        limit, stock_size = (exact_json.as_count(given.get(name)) for name in ("limit", "stock_size"))
        handled = await self._pools.for_reading(len(output.text)).run(
            handover.hand_over, output, self._shortener(call), limit, stock_size
        )
        return json_response(asdict(handled))

    async def _match(self, call: Identified) -> web.Response:
        """For each of an agent's base URLs, the path that leads to the same place."""
        policy, paths = call.policy, {}
        if policy.callers:
            raise ProxyError(
                403, "has_callers", "With callers, a client needs our address and a caller's key."
            )
        models = [each for each in policy.upstreams.values() if each.kind is Kind.MODEL]
        models.sort(key=lambda each: each.name == policy.default_upstream)  # Only there do tiers apply.
        for url in exact_json.as_list((await self._read(call)).get("urls"))[:_MOST_RESULTS]:
            for upstream in models:
                with contextlib.suppress(ValueError):
                    if (prefix := upstream.prefix_for(str(url))) is not None:
                        paths[url] = (
                            f"/to/{upstream.name}" * (upstream.name != policy.default_upstream) + prefix
                        )
        return json_response({"paths": paths})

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
    exit_code = code if type(code := given.get("exit_code")) is int else None
    return Output(
        fields["result"], made, fields.get("request", ""), exit_code, given.get("may_lack_ends") is True
    )


def _strings(given: dict[str, Any], *required: str) -> dict[str, str]:
    fields = {name: value for name, value in given.items() if isinstance(value, str)}
    if not all(name in fields for name in required):
        raise ProxyError(400, "bad_body", f"Send a JSON object with {' and '.join(required)} as strings.")
    return fields
