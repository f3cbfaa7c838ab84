"""Warnings: settings that are valid, but unsafe or of no use."""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from interceptors.policy.model import Caller, OtherHosts, Policy
from interceptors.policy.operations import capabilities_for
from interceptors.policy.upstreams import Kind, Lane, Upstream
from proxy.config.document import PolicyDocument
from proxy.config.findings import Finding, Key
from proxy.config.schema import PolicyFile

Advice = Iterator[tuple[Key, str]]

# Hermes demands as much of its own API key, and refuses to start with a smaller window.
_SHORTEST_KEY, _HERMES_LEAST_CONTEXT = 16, 64_000
_PRIVATE_SUFFIXES = (".local", ".internal", ".lan", ".ts.net", ".home.arpa")


def warnings(document: PolicyDocument, entries: PolicyFile, policy: Policy) -> list[Finding]:
    advice = [*_keys(document, entries), *_upstreams(policy), *_aliases(policy), *_settings(entries, policy)]
    for caller in policy.callers.values():
        advice += _caller(policy, caller)
    found = [document.finding(key, message, "warning") for key, message in advice]
    return sorted(found, key=lambda finding: finding.line or 0)


def _keys(document: PolicyDocument, entries: PolicyFile) -> Advice:
    held: dict[Key, str | None]
    held = {("upstreams", name, "api_key"): each.api_key for name, each in entries.upstreams.items()}
    for name, caller in entries.callers.items():
        held |= {("callers", name, "routes", to, "api_key"): r.api_key for to, r in caller.routes.items()}
    targets = set(held.values())
    for name, caller in entries.callers.items():
        key = ("callers", name, "key")
        held[key] = caller.key
        if caller.key in targets:
            yield key, "this is also an upstream's key, with which the caller can go around Toolweir"
        elif len(caller.key) < _SHORTEST_KEY:
            yield key, "it is short enough to guess; make one with `openssl rand -hex 24`"
    if re.search(r"//[^@/]*:[^@/]+@|[?&]password=", entries.storage.ledger or ""):
        held["storage", "ledger"] = entries.storage.ledger
    for place in (place for place, secret in held.items() if secret):
        written = document.value
        for part in place:
            written = written[part]
        if "${" not in written:
            yield place, "a key is written in the file; use ${VARIABLE}, so that the file can be shared"


def _upstreams(policy: Policy) -> Advice:
    routed = {name for caller in policy.callers.values() for name in caller.routes}
    in_runtime = {each.address: each.name for each in policy.upstreams.values() if each.lane is Lane.RUNTIME}
    for name, upstream in policy.upstreams.items():
        key = ("upstreams", name)
        if _crosses_the_internet_in_the_clear(upstream):
            yield (*key, "url"), "keys and conversations would cross the network unencrypted; use https"
        if upstream.program and not upstream.program.is_installed:
            yield (
                (*key, "command"),
                "its program is not found; give its whole path, and each argument by itself",
            )
        if policy.callers and name not in routed and upstream.lane is Lane.RUNTIME:
            yield key, "no caller has a route to it"
        if upstream.lane is Lane.IMPROVEMENT and not policy.callers:
            yield (*key, "lane"), "with no callers every route is open, so the lane only marks it for reviews"
        elif upstream.lane is Lane.IMPROVEMENT and upstream.address in in_runtime:
            yield (*key, "lane"), f"{in_runtime[upstream.address]} has the same URL, in the runtime lane"


def _crosses_the_internet_in_the_clear(upstream: Upstream) -> bool:
    url = urlsplit(upstream.origin)
    host = url.hostname or ""
    try:
        public = ipaddress.ip_address(host).is_global
    except ValueError:
        public = "." in host.rstrip(".") and not host.endswith(_PRIVATE_SUFFIXES)
    return public and url.scheme == "http"


def _aliases(policy: Policy) -> Advice:
    for name, alias in policy.aliases.items():
        key, larger = ("models", name), policy.aliases.get(alias.promote_to or "")
        if policy.upstreams[alias.upstream].kind is Kind.MCP:
            yield (*key, "upstream"), "that is an MCP server, which runs no model"
        if larger and not alias.context:
            yield key, "with no context, a conversation is promoted only after an overflow error"
        elif larger and {policy.upstreams[each.upstream].kind for each in (alias, larger)} != {Kind.MODEL}:
            yield (*key, "promote_to"), "conversations move only between models, not agents"
        elif larger and larger.context and alias.context and larger.context <= alias.context:
            yield (*key, "promote_to"), "that alias has no larger context than this one"
        elif not larger and alias.context and alias.context < _HERMES_LEAST_CONTEXT:
            yield (*key, "context"), f"Hermes refuses to start with a window under {_HERMES_LEAST_CONTEXT:,}"


def _settings(entries: PolicyFile, policy: Policy) -> Advice:
    for name, caller in entries.callers.items():
        if not (caller.admin or caller.metrics or caller.routes):
            yield ("callers", name), "it has no routes; write metrics: true if it is to read /metrics"
    if "*" in entries.hosts:
        yield ("hosts",), "with *, any web page can reach Toolweir by DNS rebinding; list the names"
    if entries.origins and not policy.callers:
        yield ("origins",), "with no callers, these pages need no key and may read every artifact"
    if entries.hosts and not policy.callers:
        yield ("hosts",), "with no callers, whoever can call Toolweir by these names needs no key"
    if policy.outputs.budget >= policy.outputs.threshold:
        yield ("outputs",), "the budget is not below the threshold, so the smaller results will go whole"
    lazy = {("callers", name): each.lazy_tools for name, each in entries.callers.items()}
    for place, entry in [((), entries.lazy_tools), *lazy.items()]:
        if entry and entry.enabled and not (mode := policy.outputs.mode).digests:
            yield (
                (*place, "lazy_tools", "enabled"),
                f"it has no effect in {mode} mode, which changes no request",
            )
    if policy.other_hosts is OtherHosts.TUNNEL and policy.callers:
        yield ("capture", "other_hosts"), "every caller can reach other hosts, with no route and no record"
    if entries.storage.ledger and not policy.servers.artifacts:
        yield ("storage", "ledger"), "artifacts stay in this data folder; replicas need storage.artifacts too"


def _caller(policy: Policy, caller: Caller) -> Advice:
    key = ("callers", caller.name)
    if caller.admin and caller.routes:
        risk = "an agent with this key could read every artifact"
        yield (*key, "admin"), f"{risk}; give the admin its own entry"
    if caller.allow_self and caller.name not in caller.routes:
        yield (*key, "allow_self"), f"it does nothing without a route to an upstream named {caller.name}"
    for name in caller.routes:
        for place, message in _route(caller, policy.upstreams[name]):
            yield (*key, "routes", name, *place), message


def _route(caller: Caller, upstream: Upstream) -> Advice:
    route, fitting = caller.routes[upstream.name], capabilities_for(upstream.kind)
    if not (route.capabilities or route.websockets) or route.capabilities - fitting:
        yield ("capabilities",), f"only {' and '.join(sorted(fitting))} can open an upstream of this kind"
    if upstream.lane not in caller.lanes:
        yield (), f"this route is closed, as the caller lacks the {upstream.lane} lane"
    if upstream.name == caller.name and not caller.allow_self:
        yield (), "this route is closed, as it leads to the caller itself; add allow_self: true"
    of_mcp = {
        "tools": route.tools is not None,
        "deny_tools": route.deny_tools.texts,
        "read_only": route.read_only,
        "methods": route.methods.texts,
    }
    for name in (name for name, given in of_mcp.items() if given and upstream.kind is not Kind.MCP):
        yield (name,), "it only applies to MCP servers, and restricts nothing here"
    if route.hides_tools and route.websockets and route.websockets.texts:
        yield ("websockets",), "Toolweir can't see into a WebSocket, so no tool is hidden there"
    if route.models is not None and upstream.kind is Kind.MCP:
        yield ("models",), "it restricts nothing at an MCP server"
    if upstream.kind is Kind.AGENT and not (route.api_key or upstream.api_key):
        yield (), "neither it nor the upstream has an api_key, and Hermes's API server demands one"
