"""What a caller learns of the models when there are aliases. One upstream's own answers would mislead."""

from typing import Any

from interceptors.policy.ask import Ask
from interceptors.policy.authorise import authorise
from interceptors.policy.model import Alias, Caller, Policy
from interceptors.policy.operations import Operation, endpoint_of
from interceptors.policy.upstreams import Kind
from interceptors.wire.errors import ProxyError, quoted

_LISTS = ("/v1/models", "/models")
# Hermes lets these overrule the context length in /v1/models, or tells by them which others to ask.
_PROBES = ("/props", "/v1/props", "/api/show", "/api/tags", "/api/v1/models", "/version")


def is_probe(method: str, path: str) -> bool:
    """On any upstream: Hermes keeps a base URL's prefix for its probes."""
    within = "/" + path.split("/", 3)[-1] if path.startswith("/to/") else path
    return endpoint_of(Kind.MODEL, method, within).operation is Operation.DISCOVER


def answer(policy: Policy, caller: Caller, method: str, path: str) -> dict[str, Any] | None:
    """None if the upstream is to answer. `path` is decoded."""
    if not policy.aliases or path.startswith("/to/") or not is_probe(method, path):
        return None
    usable = {name: alias for name, alias in policy.aliases.items() if _may_use(policy, caller, alias, name)}
    if path in _LISTS:
        return {"object": "list", "data": [_describe(policy, caller, alias) for alias in usable.values()]}
    name = path.removeprefix("/v1/models/")
    if name in usable:
        return _describe(policy, caller, usable[name])
    if name in policy.aliases or (path in _PROBES and any(each.context for each in policy.aliases.values())):
        raise ProxyError(404, "not_described", f"There is no {quoted(path)} here. See /v1/models.")
    return None


def _may_use(policy: Policy, caller: Caller, alias: Alias, sent_as: str) -> bool:
    path = "/v1/chat/completions"
    endpoint = endpoint_of(policy.upstreams[alias.upstream].kind, "POST", path)
    try:
        authorise(policy, caller, Ask(alias.upstream, "POST", path, path, endpoint, [sent_as]))
    except ProxyError:
        return False
    return True


def _describe(policy: Policy, caller: Caller, alias: Alias) -> dict[str, Any]:
    top = alias
    while top.promote_to and _may_use(policy, caller, policy.aliases[top.promote_to], alias.name):
        top = policy.aliases[top.promote_to]
    described = {"id": alias.name, "object": "model", "created": 0, "owned_by": "toolweir"}
    return described | ({"context_length": top.context} if top.context else {})
