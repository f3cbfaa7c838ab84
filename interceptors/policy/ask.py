"""What a request asks for, reduced to what policy decides on. Every entrance makes one of these."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote

from interceptors.policy.lineage import Lineage, read_lineage
from interceptors.policy.model import Alias, Policy
from interceptors.policy.operations import Endpoint, Operation, endpoint_of
from interceptors.policy.upstreams import Kind, split_target
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.exact_json import as_list
from interceptors.wire.payload import Payload
from interceptors.wire.rpc import Rpc, read_messages

_LONGEST_NAME = 500
# Each of these is one path to us and may be another to the upstream.
_AMBIGUOUS_PATH = re.compile(r"%(?:2f|5c|25|[01][0-9a-f])|\\|//", re.IGNORECASE)


@dataclass(slots=True)
class Ask:
    upstream: str
    """A name, which the policy may not know."""
    method: str
    path: str
    """Within the upstream, decoded."""
    raw_path: str = ""
    endpoint: Endpoint = field(default_factory=lambda: Endpoint(Operation.OTHER))
    models: Sequence[str] = ()
    """Every model that it names, as the caller spelt it. The first is the one asked for."""
    payload: Payload = field(default_factory=Payload)
    alias: Alias | None = None
    task: str = ""
    resumes: Mapping[str, object] = field(default_factory=dict)
    """The fields by which a run takes up an earlier history."""
    lineage: Lineage = field(default_factory=Lineage)
    choice: object = None
    rpcs: Sequence[Rpc] = ()
    flaw: str | None = None
    """Why the body can't be trusted to mean to the upstream what it means to us."""

    def at(self, alias: Alias) -> "Ask":
        """The same, on another tier."""
        return replace(self, upstream=alias.upstream, alias=alias)

    def sent_to(self, upstream: str) -> "Ask":
        """The same model and fields at another upstream, which has its own window and no tiers."""
        alias = self.alias and Alias(self.alias.name, upstream, self.alias.model, fields=self.alias.fields)
        return replace(self, upstream=upstream, alias=alias)

    @property
    def model(self) -> str:
        return self.models[0] if self.models else ""

    @property
    def jobs(self) -> int:
        """How many pieces of work it starts. Only those are limited, so a caller can always stop its own."""
        working = self.endpoint.operation in (Operation.INFER, Operation.CHAT, Operation.START_RUN)
        return working + sum(rpc.tool is not None and not rpc.is_retrieval for rpc in self.rpcs)

    @property
    def starts_work(self) -> bool:
        return self.jobs > 0

    @property
    def is_endless(self) -> bool:
        """It waits for news, so silence is no stall and a drain need not wait for it."""
        if self.endpoint.operation is Operation.MCP:
            return self.method == "GET" or any(rpc.method == "subscriptions/listen" for rpc in self.rpcs)
        return self.endpoint.operation is Operation.TUNNEL


def read_ask(
    policy: Policy, method: str, raw_path: str, query: str, payload: Payload, *, upgrade: bool = False
) -> Ask:
    """`upgrade` says that it opens a WebSocket."""
    named, within = split_target(raw_path)
    if policy.callers and _AMBIGUOUS_PATH.search(raw_path):
        message = "The path has a doubled or encoded slash, or an encoded % or control code. Send it plain."
        raise DenialError("bad_path", message, status=400)
    path = unquote(within).rstrip("/")
    models, flaw = _models(payload, path, query)
    alias = policy.aliases.get(models[0]) if models else None
    if named is not None and alias and alias.upstream != named:
        alias = None
    if upgrade and named is None:
        raise no_websocket()
    name = named if named is not None else _upstream_for(policy, alias, models)
    if (upstream := policy.upstreams.get(name)) is None:
        return Ask(name, method, path, within, models=models)

    if upgrade:
        return Ask(name, method, path, within, Endpoint(Operation.TUNNEL), models)
    if upstream.kind is Kind.MCP and path == upstream.endpoint_name:
        path = within = ""
    endpoint = endpoint_of(upstream.kind, method, path)
    ask = Ask(name, method, path, within, endpoint, models, payload, alias, flaw=payload.flaw or flaw)
    if upstream.kind is Kind.MCP:
        if endpoint.operation is Operation.MCP and (method == "POST" or payload.fields or payload.batch):
            ask.rpcs = read_messages(payload)
        return ask
    try:
        if payload.batch is not None:
            ask.flaw = "is not a JSON object"
        elif endpoint.operation is not Operation.INFER:
            _read_agents_fields(ask, payload)
    except ValueError:
        ask.flaw = "has a part that can't be read"
    return ask


def _upstream_for(policy: Policy, alias: Alias | None, models: Sequence[str]) -> str:
    if (name := alias.upstream if alias else policy.default_upstream) is None:
        raise ProxyError(
            404,
            "unknown_upstream",
            f"No upstream serves the model {quoted(models[0] if models else '')}, and the policy has no "
            "default_upstream. Name an alias from /v1/models, or call /to/NAME.",
        )
    return name


def no_websocket() -> ProxyError:
    """Codex tries a WebSocket first, and only this status makes it fall back at once."""
    message = "Toolweir can't read a conversation in a WebSocket. Send the call over HTTP."
    return ProxyError(426, "no_websocket", message, retryable=False)


def _read_agents_fields(ask: Ask, payload: Payload) -> None:
    """Raises ValueError."""
    of_run = ask.endpoint.operation is Operation.START_RUN
    if of_run or ask.endpoint.operation is Operation.CHAT:
        ask.task = payload.task(of_run=of_run)
        ask.lineage = read_lineage(ask.task)
        names = ("session_id", "previous_response_id") if of_run else ()
        ask.resumes = {name: value for name in names if (value := payload.get(name))}
    else:
        ask.choice = payload.get("choice")


def _models(payload: Payload, path: str, query: str) -> tuple[list[str], str | None]:
    """Ollama also takes `name`, OpenRouter a list of fallbacks, and llama.cpp's router a query parameter."""
    try:
        given = [payload.get("model"), *as_list(payload.get("models"))]
        given += [payload.get("name")] if path == "/api/show" else []
    except ValueError:
        return [], "has a model that can't be read"
    given += [value for name, value in parse_qsl(query) if name == "model"] if query else []
    names = [name for name in given if isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME]
    if len(names) < sum(name not in (None, "") for name in given):
        return names, f"names a model by something other than a text of up to {_LONGEST_NAME} characters"
    if names and not given[0] and path != "/api/show" and payload.fields:
        return names, 'names a model, but not under "model"'
    return names, None
