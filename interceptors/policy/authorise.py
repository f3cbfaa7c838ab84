"""The one function that says whether a caller may do what it asks. It needs no network and no storage."""

import contextlib
from dataclasses import dataclass

from interceptors.dialects import dialect_for
from interceptors.policy.ask import Ask, no_websocket
from interceptors.policy.further_models import further_models
from interceptors.policy.model import Caller, Capability, Policy, Route
from interceptors.policy.operations import Operation
from interceptors.policy.patterns import Patterns
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.exact_json import as_object
from interceptors.wire.rpc import Rpc

_DEFAULT_MODELS = ("", "hermes", "hermes-agent")
_MCP_UPKEEP = Patterns(
    ["initialize", "server/discover", "ping", "notifications/*", "logging/setLevel", "subscriptions/listen"]
)
_MCP_METHODS = {
    Capability.TOOLS: Patterns(["tools/list", "tools/call"]),
    Capability.RESOURCES: Patterns(["resources/*", "completion/complete"]),
    Capability.PROMPTS: Patterns(["prompts/*", "completion/complete"]),
}
_DAEMON_LINK = Patterns(["/agent"])
_OPEN = Route()


@dataclass(frozen=True, slots=True)
class Grant:
    upstream: Upstream
    route: Route

    @property
    def api_key(self) -> str | None:
        return self.route.api_key or self.upstream.api_key

    @property
    def secrets(self) -> list[str]:
        """What we add to the call that the caller must not learn. Some APIs take their key in the query."""
        in_query = (part.partition("=")[2] for part in self.upstream.query.split("&"))
        in_env = self.upstream.program.secrets if self.upstream.program else ()
        return [*filter(None, [self.api_key, *in_query, *in_env])]


def authorise(policy: Policy, caller: Caller, ask: Ask) -> Grant:
    """Raises DenialError, which names the caller, the route and what is missing."""
    upstream = policy.upstreams.get(ask.upstream)
    check = _Check(caller, ask)
    if ask.endpoint.operation is Operation.TUNNEL and dialect_for("POST", ask.path):
        granted = caller.routes.get(ask.upstream, _OPEN).websockets
        if granted is None or ask.path not in granted:
            raise no_websocket()
    if not policy.callers:
        if upstream is None:
            known = ", ".join(f"/to/{name}" for name in policy.upstreams)
            raise ProxyError(404, "unknown_upstream", f"Toolweir has no such upstream. It has {known}.")
        route = _OPEN
    elif upstream is None or upstream.name not in caller.routes:
        raise check.denial("no_route", "it has no route there", "routes")
    else:
        route = caller.routes[upstream.name]
        check.lane_and_self(upstream, policy.upstreams.get(caller.name))
        if ask.endpoint.operation is Operation.TUNNEL:
            check.tunnel(upstream, route)
        else:
            check.capability(route)
        check.readable()
        check.models(upstream, route)
        for rpc in ask.rpcs:
            check.rpc(route, rpc)
    if upstream.program and ask.endpoint.operation is not Operation.MCP:
        raise ProxyError(404, "no_such_route", f"A stdio server has one address: /to/{upstream.name}.")
    check.approval()
    check.hops()
    return Grant(upstream, route)


def authorise_tiers(policy: Policy, caller: Caller, ask: Ask) -> dict[str, Grant]:
    """A grant for each alias that the call may be moved to, its own included. Empty if it has no tiers."""
    grants: dict[str, Grant] = {}
    waiting = [ask.alias] if ask.alias and (ask.alias.promote_to or ask.alias.reasoning) else []
    while waiting:
        alias = waiting.pop()
        with contextlib.suppress(DenialError):
            grant = authorise(policy, caller, ask.at(alias))
            if grant.upstream.kind is Kind.MODEL and alias.name not in grants:
                grants[alias.name] = grant
                waiting += [policy.aliases[name] for name in (alias.promote_to, alias.reasoning) if name]
    return grants


def means_default(upstream: Upstream, model: str) -> bool:
    """Whether an agent takes this name for its own default model."""
    return model in _DEFAULT_MODELS or model == upstream.name


@dataclass(frozen=True, slots=True)
class _Check:
    caller: Caller
    ask: Ask

    def denial(self, code: str, reason: str, *rule: str, status: int = 403) -> DenialError:
        """`rule` is the key in the caller's entry that would have to change."""
        place = ("callers", self.caller.name, *rule) if rule else ()
        mend = f" See {'.'.join(place)} in the policy." if place else ""
        message = f"Toolweir refused a call from {self.caller.name} to {quoted(self.ask.upstream)}: {reason}."
        return DenialError(code, message + mend, status=status, rule=place)

    def lane_and_self(self, upstream: Upstream, own: Upstream | None) -> None:
        if upstream.lane not in self.caller.lanes:
            raise self.denial("lane", f"that is in the {upstream.lane} lane, which the caller lacks", "lanes")
        if own and own.address == upstream.address and not self.caller.allow_self:
            raise self.denial("self_call", "that is the caller itself, which needs allow_self", "allow_self")

    def capability(self, route: Route) -> None:
        ask = self.ask
        if route.capabilities.isdisjoint(ask.endpoint.capabilities):
            what = f"{ask.method} {quoted(ask.path or '/')}"
            if not ask.endpoint.capabilities:
                raise self.denial("path", f"no capability grants {what} at that kind of upstream")
            needed = " or ".join(ask.endpoint.capabilities)
            reason = f"{what} needs the capability {needed}"
            raise self.denial("capability", reason, "routes", ask.upstream, "capabilities")

    def readable(self) -> None:
        if self.ask.flaw:
            raise self.denial("unreadable_body", f"the body {self.ask.flaw}", status=400)

    def models(self, upstream: Upstream, route: Route) -> None:
        if route.models is None:
            return
        rule = ("routes", upstream.name, "models")
        if upstream.kind is Kind.MODEL and self.ask.starts_work and not self.ask.models:
            raise self.denial("model", f"it names no model, and the route allows {route.models}", *rule)
        try:
            further = further_models(self.ask.payload.fields) if upstream.kind is Kind.MODEL else []
        except (ValueError, RecursionError):
            raise self.denial(
                "unreadable_body", "the body has a part that can't be read", status=400
            ) from None
        for name in (*self.ask.models, *further):
            default = upstream.kind is Kind.AGENT and not self.ask.alias and means_default(upstream, name)
            if name not in route.models and not default:
                raise self.denial("model", f"the model {quoted(name)} is not among {route.models}", *rule)

    def tunnel(self, upstream: Upstream, route: Route) -> None:
        """We can't see into a tunnel, so a route that hides tools gets none by default."""
        all_tools = Capability.TOOLS in route.capabilities and not route.hides_tools
        by_default = _DAEMON_LINK if upstream.kind is Kind.MCP and all_tools else Patterns()
        paths = by_default if route.websockets is None else route.websockets
        if (path := self.ask.path or "/") not in paths:
            reason = f"the route allows no WebSocket at {quoted(path)}"
            raise self.denial("websocket", reason, "routes", upstream.name, "websockets")

    def rpc(self, route: Route, rpc: Rpc) -> None:
        rule = ("routes", self.ask.upstream)
        needed = [capability for capability, methods in _MCP_METHODS.items() if rpc.method in methods]
        if as_object(rpc.params.get("notifications")).get("resourceSubscriptions"):
            needed = needed or [Capability.RESOURCES]
        # A message without a method is a client's reply to the server's own request.
        upkeep = not needed and (not rpc.method or rpc.method in _MCP_UPKEEP)
        if route.capabilities.isdisjoint(needed) and not (upkeep or rpc.method in route.methods):
            grant = f"the capability {' or '.join(needed)}" if needed else "a grant of its own"
            reason = f"the method {quoted(rpc.method)} needs {grant}"
            raise self.denial("mcp_method", reason, *rule, "capabilities" if needed else "methods")
        if rpc.tool is None:
            return
        if rpc.tool in route.deny_tools:
            raise self.denial("tool", f"the tool {quoted(rpc.tool)} is denied", *rule, "deny_tools")
        if not (route.allows_tool(rpc.tool) or rpc.is_retrieval):
            reason = f"the tool {quoted(rpc.tool)} is not among {route.tools}"
            raise self.denial("tool", reason, *rule, "tools")

    def approval(self) -> None:
        """Hermes settles approvals by their place in a queue, so a yes may reach another command."""
        choice = self.ask.choice
        denies = isinstance(choice, str) and choice.strip().lower() == "deny" and not self.ask.flaw
        if self.ask.endpoint.operation is Operation.ANSWER_APPROVAL and not denies:
            reason = 'an approval can only be denied through the proxy, with {"choice": "deny"}'
            raise self.denial("approval", reason)

    def hops(self) -> None:
        lineage, own_limit = self.ask.lineage, self.caller.max_hops
        if lineage.hop is None:
            return
        if own_limit is not None and lineage.hop > own_limit:
            reason = f"this is hop {lineage.hop}, and its max_hops is {own_limit}"
            raise self.denial("hops", reason, "max_hops")
        if lineage.max_hops is not None and lineage.hop > lineage.max_hops:
            reason = f"this is hop {lineage.hop}, and the task's own max_hops is {lineage.max_hops}"
            raise self.denial("hops", reason)
