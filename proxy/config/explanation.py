"""Why a call would be allowed or refused. It asks the same function as a real call does."""

from dataclasses import asdict, dataclass, replace

from interceptors.policy.ask import Ask, read_ask
from interceptors.policy.authorise import Grant, authorise, means_default
from interceptors.policy.model import Caller
from interceptors.policy.upstreams import Kind
from interceptors.wire import exact_json
from interceptors.wire.errors import DenialError, ProxyError
from interceptors.wire.payload import Payload, read_object
from proxy.config.loading import Loaded


@dataclass(frozen=True, slots=True)
class Question:
    to: str | None
    model: str | None
    method: str
    path: str | None
    tool: str | None
    hop: int | None
    body: str

    def payload(self) -> Payload:
        """Raises ValueError."""
        fields: dict[str, object] = {"model": self.model} if self.model else {}
        if self.tool:
            fields |= {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": self.tool}}
        if self.hop is not None:
            task = f"[HERALD ROUTING CONTEXT]\nhop_count: {self.hop}\n[/HERALD ROUTING CONTEXT]"
            fields |= {"input": task, "messages": [{"role": "user", "content": task}]}
        given = read_object(self.body.encode())
        return Payload(given.fields | {k: exact_json.dump(v) for k, v in fields.items()}, flaw=given.flaw)


def explain_call(loaded: Loaded, caller: Caller, question: Question) -> tuple[bool, list[str]]:
    policy, target = loaded.policy, loaded.policy.upstreams.get(question.to or "")
    path = question.path or ("" if target and target.kind is Kind.MCP else "/v1/chat/completions")
    path, _, query = f"{f'/to/{question.to}' if question.to else ''}/{path.lstrip('/')}".partition("?")
    if target and target.kind is Kind.MCP and not question.tool and question.body.strip() == "{}":
        question = replace(question, body='{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')
    try:
        ask = read_ask(policy, question.method.upper(), path, query, question.payload())
        grant = authorise(policy, caller, ask)
    except ProxyError as error:
        rule = error.rule if isinstance(error, DenialError) else ()
        place = [_rule(loaded, rule, "decides")] if rule else []
        return False, [f"DENIED with {error.status} ({error.code})", f"  {error.message}", *place]
    verdict = f"ALLOWED: {caller.name} -> {ask.upstream}, {ask.method} {ask.path or '/'}"
    return True, [verdict, *_reasons(loaded, caller, ask, grant), *_conditions(loaded, ask, grant)]


def _reasons(loaded: Loaded, caller: Caller, ask: Ask, grant: Grant) -> list[str]:
    reasons = []
    if ask.alias:
        reasons.append(_rule(loaded, ("models", ask.alias.name), f"sends it as {ask.alias.model}"))
    if not loaded.policy.callers:
        return [*reasons, "  The policy has no callers, so every route is open."]
    entry, route = ("callers", caller.name, "routes", ask.upstream), grant.route
    granted = " and ".join(sorted(route.capabilities.intersection(ask.endpoint.capabilities)))
    reasons.append(_rule(loaded, (*entry, "capabilities"), f"grants {granted}"))
    for name, patterns in (("models", route.models), ("tools", route.tools)):
        reasons += [_rule(loaded, (*entry, name), f"allows {patterns}")] if patterns else []
    if limits := ", ".join(f"{name} {value:,}" for name, value in asdict(route.limits).items() if value):
        reasons.append(_rule(loaded, (*entry, "limits"), f"allows {limits}"))
    return reasons


def _conditions(loaded: Loaded, ask: Ask, grant: Grant) -> list[str]:
    """What only the running proxy can tell."""
    upstream, model = grant.upstream, ask.alias.model if ask.alias else ask.model
    notes = {
        f"The agent's /v1/models must list {model}.": upstream.kind is Kind.AGENT
        and not means_default(upstream, model),
        "The run must be one that this caller began.": bool(ask.endpoint.run and loaded.policy.callers),
        "The server must list the tool with readOnlyHint.": grant.route.read_only and ask.starts_work,
        "The call leaves this machine.": upstream.remote,
    }
    return [f"  {note}" for note, applies in notes.items() if applies]


def _rule(loaded: Loaded, key: tuple[str, ...], effect: str) -> str:
    return f"  {loaded.document.file}:{loaded.document.line(key)}: {'.'.join(key)} {effect}"
