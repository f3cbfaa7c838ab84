"""Checks of the models, agents and MCP relays behind the proxy."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Kind, Upstream
from proxy.cli.doctor import probe
from proxy.cli.doctor.checks import Check, failed, passed, skipped
from proxy.cli.doctor.service import Running

_AT_ONCE = 16
_INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "toolweir-doctor", "version": "1"},
    },
}


def check_upstreams(policy: Policy | None, given: Upstream | None, running: Running) -> Iterator[Check]:
    """Directly where their addresses are given, and otherwise through the proxy."""
    if policy:
        upstreams = [_with_a_key(each, policy) for each in policy.upstreams.values()]
    else:
        upstreams = [given] if given else list(_through(running))
    labels = [each.label if policy or given else f"{each.name}, through the proxy," for each in upstreams]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        yield from threads.map(_check, upstreams, labels)
    if not any(each.kind is not Kind.MCP for each in upstreams):
        yield skipped("upstreams", "none is known; give --policy or --upstream")
    if not any(each.kind is Kind.MCP for each in upstreams):
        yield skipped("relays", "no MCP relay is known")


def _with_a_key(upstream: Upstream, policy: Policy) -> Upstream:
    routes = (caller.routes.get(upstream.name) for caller in policy.callers.values())
    keys = (route.api_key for route in routes if route and route.api_key)
    return replace(upstream, api_key=upstream.api_key or next(keys, None))


def _through(running: Running) -> Iterator[Upstream]:
    listed = running.greeting.fields.get("upstreams") if running.is_up else None
    for name, kind in listed.items() if isinstance(listed, dict) else ():
        if kind in list(Kind):
            yield replace(Upstream.parse(name, f"{running.url}/to/{name}", Kind(kind)), api_key=running.key)


def _check(upstream: Upstream, label: str) -> Check:
    is_relay = upstream.kind is Kind.MCP
    name = "relay" if is_relay else "upstream"
    if upstream.program and upstream.program.is_installed:
        return passed(name, f"{label} is installed, and starts with each session")
    if upstream.program:
        return failed(
            name, f"{label} is not installed", f"install it, or correct upstreams.{upstream.name}.command"
        )
    headers = probe.bearer(upstream.api_key)
    answer = _greet(upstream) if is_relay else probe.ask(upstream.url_for("/v1/models"), headers)
    finding = f"{label} {answer}"
    if not answer.status or answer.status >= 500:
        return failed(name, finding, "start that server, or correct its URL")
    if answer.status in (401, 403):
        if upstream.api_key or upstream.kind is not Kind.MODEL:
            return failed(name, finding, f"correct the key, which is upstreams.{upstream.name}.api_key")
        return passed(name, f"{label} is up, and wants the client's own key")
    if 300 <= answer.status < 400:
        return failed(name, finding, "give the URL that it redirects to, since Toolweir follows none")
    speaks_mcp = "jsonrpc" in answer.fields or "event-stream" in answer.headers.get("content-type", "")
    if is_relay and not speaks_mcp:
        return failed(name, f"{finding}, and not as MCP", "give its endpoint's URL, which often ends in /mcp")
    if answer.status >= 400 and not is_relay:
        return passed(name, f"{label} is up, though it lists no models (HTTP {answer.status})")
    return passed(name, f"{label} answers")


def _greet(relay: Upstream) -> probe.Probed:
    url, key = relay.url_for(""), probe.bearer(relay.api_key)
    headers = key | {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    answer = probe.ask(url, headers, "POST", json.dumps(_INITIALIZE).encode())
    if session := answer.headers.get("mcp-session-id"):
        probe.ask(url, key | {"Mcp-Session-Id": session}, "DELETE")
    return answer
