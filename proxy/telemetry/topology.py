"""The graph of who may call whom, and who did."""

from dataclasses import asdict
from typing import Any

from interceptors.policy.model import LOCAL_USER, Policy, Route
from proxy.core.descriptions import with_timestamps
from storage.tables.reports import Facts

_OBSERVED = ("calls", "denials", "errors", "sent_bytes", "bytes_that_left", "charged_tokens", "last_call")
_SHOWN = ("name", "kind", "host", "lane", "remote")  # not the URL: some services put the key in its path


def graph(policy: Policy, traffic: list[Facts]) -> dict[str, Any]:
    edges: dict[tuple[str, str], dict[str, Any]] = {}
    if not policy.callers:
        edges = {(LOCAL_USER.name, name): {"configured": {}} for name in policy.upstreams}
    for caller in policy.callers.values():
        for name, route in caller.routes.items():
            edges[caller.name, name] = {"configured": _granted(route)}
    for seen in traffic:
        if seen["calls"] or seen["denials"] or seen["upstream"]:  # All, so that they add up to the report's.
            totals = with_timestamps({name: seen[name] for name in _OBSERVED})
            edges.setdefault((seen["caller"], seen["upstream"]), {})["observed"] = totals
    return {
        "callers": [
            {"name": each.name, "admin": each.admin, "lanes": sorted(each.lanes), "max_hops": each.max_hops}
            for each in policy.callers.values() or [LOCAL_USER]
        ],
        "upstreams": [{key: getattr(each, key) for key in _SHOWN} for each in policy.upstreams.values()],
        "items": [
            {"caller": caller, "upstream": upstream, "configured": None, "observed": None} | edge
            for (caller, upstream), edge in sorted(edges.items())
        ],
    }


def _granted(route: Route) -> dict[str, Any]:
    """An empty allow-list is shown, since it allows nothing. An empty list of exceptions is left out."""
    allowed = {"models": route.models, "tools": route.tools, "websockets": route.websockets}
    exceptions = {"deny_tools": route.deny_tools, "methods": route.methods}
    return (
        {"capabilities": sorted(route.capabilities), "limits": asdict(route.limits)}
        | {key: list(names.texts) for key, names in allowed.items() if names is not None}
        | {key: list(names.texts) for key, names in exceptions.items() if names.texts}
        | ({"read_only": True} if route.read_only else {})
    )
