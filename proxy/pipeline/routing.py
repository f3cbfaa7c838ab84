"""Finds what a call asks of whom, and whether it may. No upstream is contacted before these have passed."""

from dataclasses import replace

from aiohttp import hdrs

from interceptors.dialects.resent import ResentHistories
from interceptors.policy.ask import read_ask
from interceptors.policy.authorise import authorise, authorise_tiers
from interceptors.wire import rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import read_payload
from proxy.config.live import LivePolicy
from proxy.core.call import Authorised, Identified, Received, Routed, opens_a_socket
from proxy.core.threads import Pools
from proxy.pipeline.identity import caller_of
from proxy.transport.bodies import Bodies

# Splitting a larger body would hold up the event loop for longer than a thread takes to start on it.
_SPLIT_IN_PLACE_BYTES = 256 * 1024


class Router:
    def __init__(self, policy: LivePolicy, bodies: Bodies, histories: ResentHistories, pools: Pools) -> None:
        self._policy = policy
        self._bodies = bodies
        self._histories = histories
        self._pools = pools

    async def receive(self, call: Identified) -> Received:
        body = await self._bodies.read(call, self._pools.calls)
        elapsed, found = call.elapsed, None
        if call.dialect and body.plain:
            found = self._histories.recognise(call.caller.name, call.dialect, body.plain)
        received = Received(**vars(call), body=body, received=elapsed, recognised=found)
        received = await self._with_payload(received)
        if received.payload.too_deep:
            message = "The request's JSON is nested too deeply to be read. Keep it under 900 levels."
            raise ProxyError(400, "nested_too_deeply", message)
        if received.policy is self._policy.current:
            return received
        received = replace(
            received, policy=self._policy.current
        )  # A slow upload must not keep an old one alive.
        return replace(received, caller=caller_of(received))

    def to_its_fallback(self, call: Authorised) -> Authorised | None:
        """None if its upstream has none, or the caller may not make this call there.

        The policy in force decides, since the call may have waited long for a slot.
        """
        policy, first = self._policy.current, call.ask.upstream
        if first not in policy.upstreams or (name := policy.upstreams[first].fallback) is None:
            return None
        call = replace(call, policy=policy, ask=call.ask.sent_to(name), tiers={})
        try:
            grant = authorise(policy, caller := caller_of(call), call.ask)
        except ProxyError:
            return None
        return replace(call, caller=caller, grant=grant, fallback_from=first, received=call.elapsed)

    async def _with_payload(self, call: Received) -> Received:
        plain, content_type = call.body.plain, ", ".join(call.request.headers.getall(hdrs.CONTENT_TYPE, ()))
        found = call.recognised

        def read() -> Received:
            payload, history = (
                found.read(content_type) if found else (read_payload(plain, content_type), None)
            )
            return replace(call, payload=payload, history=history)

        pool = self._pools.for_reading(call.unknown_bytes)
        return await pool.run(read) if call.unknown_bytes > _SPLIT_IN_PLACE_BYTES else read()


def route(call: Received) -> Routed:
    request, url = call.request, call.request.rel_url
    path, query = url.raw_path, url.raw_query_string
    ask = read_ask(call.policy, request.method, path, query, call.payload, upgrade=opens_a_socket(request))
    routed = Routed(**vars(call), ask=ask)
    return replace(routed, trace=call.trace.preferring(ask.rpcs[0].meta)) if ask.rpcs else routed


def authorise_call(call: Routed) -> Authorised:
    """Every tier is authorised now, so that a relay can move the call without asking policy again."""
    if call.ask.rpcs:
        rpc.check_headers(list(call.request.headers.items()), call.ask.rpcs)
    grant = authorise(call.policy, call.caller, call.ask)
    stays = call.request.path.startswith("/to/")  # It has named its upstream.
    tiers = {} if stays else authorise_tiers(call.policy, call.caller, call.ask)
    return Authorised(**vars(call), grant=grant, tiers=tiers)
