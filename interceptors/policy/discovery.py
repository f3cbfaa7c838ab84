"""What a caller learns of the models when there are aliases. One upstream's own answers would mislead."""

from dataclasses import dataclass
from typing import Any

from interceptors.policy.ask import Ask
from interceptors.policy.authorise import Grant, authorise
from interceptors.policy.model import Alias, Caller, Policy
from interceptors.policy.operations import Operation, endpoint_of
from interceptors.policy.upstreams import Kind, Lane
from interceptors.wire.errors import ProxyError, quoted

_LISTS = ("/v1/models", "/models")
# Hermes lets these overrule the context length in /v1/models, or tells by them which others to ask.
_PROBES = ("/props", "/v1/props", "/api/show", "/api/tags", "/api/v1/models", "/version")


def is_probe(method: str, path: str) -> bool:
    """On any upstream: Hermes keeps a base URL's prefix for its probes."""
    within = "/" + path.split("/", 3)[-1] if path.startswith("/to/") else path
    return endpoint_of(Kind.MODEL, method, within).operation is Operation.DISCOVER


@dataclass(frozen=True, slots=True)
class Offered:
    alias: Alias
    top: Alias
    """The largest tier to which this caller's conversations can climb from it."""
    grant: Grant


def offered_to(policy: Policy, caller: Caller) -> dict[str, Offered]:
    found = {}
    for name, alias in policy.aliases.items():
        if grant := _grant(policy, caller, alias, name):
            top = alias
            while top.promote_to and _grant(policy, caller, policy.aliases[top.promote_to], name):
                top = policy.aliases[top.promote_to]
            found[name] = Offered(alias, top, grant)
    return found


def hides_probes(policy: Policy) -> bool:
    """Whether an upstream's own answers could contradict a window that the policy gives."""
    return any(each.context for each in policy.aliases.values())


def answer(policy: Policy, caller: Caller, method: str, path: str) -> dict[str, Any] | None:
    """None if the upstream is to answer. `path` is decoded."""
    if not policy.aliases or path.startswith("/to/") or not is_probe(method, path):
        return None
    offered = offered_to(policy, caller)
    lanes = {policy.upstreams[each.upstream].lane for each in policy.aliases.values()}
    if Lane.RUNTIME not in lanes and not (policy.callers and offered):
        return None  # A reviewer's alias must not hide the agent's own models.
    if path in _LISTS:
        return {"object": "list", "data": [*map(_describe, offered.values())]}
    name = path.removeprefix("/v1/models/")
    if name in offered:
        return _describe(offered[name])
    if name in policy.aliases or (path in _PROBES and hides_probes(policy)):
        raise ProxyError(404, "not_described", f"There is no {quoted(path)} here. See /v1/models.")
    return None


def _grant(policy: Policy, caller: Caller, alias: Alias, sent_as: str) -> Grant | None:
    path = "/v1/chat/completions"
    endpoint = endpoint_of(policy.upstreams[alias.upstream].kind, "POST", path)
    try:
        return authorise(policy, caller, Ask(alias.upstream, "POST", path, path, endpoint, [sent_as]))
    except ProxyError:
        return None


def _describe(offered: Offered) -> dict[str, Any]:
    described = {"id": offered.alias.name, "object": "model", "created": 0, "owned_by": "toolweir"}
    return described | ({"context_length": offered.top.context} if offered.top.context else {})
