"""What a user needs to know first: where to point each client, and where to look."""

from collections.abc import Iterator

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Kind

_KINDS = {Kind.MODEL: "model", Kind.AGENT: "agent", Kind.MCP: "MCP server"}


def addresses(url: str, policy: Policy) -> Iterator[str]:
    default = policy.upstreams.get(policy.default_upstream or "")
    has_models = (default and default.kind is not Kind.MCP) or policy.aliases
    labels = ", ".join(upstream.label for upstream in policy.upstreams.values())
    yield f"Toolweir is at {url}{'/v1' if has_models else ''}, in front of {labels}"
    rows = {"OpenAI clients": f"{url}/v1", "Anthropic and Ollama clients": url} if has_models else {}
    for name, upstream in policy.upstreams.items():
        if upstream is not default or upstream.kind is not Kind.MODEL:
            rows[f"The {_KINDS[upstream.kind]} {name}"] = f"{url}/to/{name}" + "/v1" * (
                upstream.kind is Kind.MODEL
            )
    if not policy.callers or any(caller.admin for caller in policy.callers.values()):
        rows["Console, with an admin's key" if policy.callers else "Console"] = f"{url}/console"
    else:
        rows["Console, once a caller has admin: true"] = f"{url}/console"
    width = max(map(len, rows)) + 1
    yield from (f"  {name + ':':<{width}} {address}" for name, address in rows.items())
