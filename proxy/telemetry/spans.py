"""A finished call as spans, by OpenTelemetry's GenAI and MCP conventions, whose names are unstable.

They are made afterwards from what the pipeline noted, so a route needs no tracing code of its own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from interceptors.dialects.base import Message, Role, Usage
from interceptors.outputs.tally import Decision, Interval
from interceptors.policy.model import hash_key
from interceptors.policy.operations import Operation
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire import exact_json, rpc
from proxy.core.account import Account, Outcome, Round
from proxy.core.trace_context import new_span_id
from proxy.telemetry.entries import measured_seconds
from storage.tables.records import CallRecord, CallRecords
from storage.text import to_column, to_text

# With these, the SDK's full queue of 2,048 spans stays within tens of megabytes.
_TEXT_CHARACTERS, _CONTENT_CHARACTERS, _CONTENT_MESSAGES = 200, 4000, 4
# A history that is new to us may hold thousands of results.
_MAX_RESULT_SPANS = 64
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral_ai",
    "api.groq.com": "groq",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
}


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    kind: str
    id: str
    parent_id: str
    started: float
    ended: float
    attributes: Mapping[str, Any]
    failed: bool


def spans_of(account: Account, records: CallRecords, *, with_content: bool) -> Iterator[Span]:
    yield _server_span(account, records.call)
    if upstream := account.upstream:
        for each in account.work.rounds:
            content = _content(account, each) if with_content and each is account.work.rounds[-1] else {}
            yield _round_span(account, records.call, upstream, each, content)
    yield from _result_spans(account, records)
    for read in account.work.tally.retrievals:
        if read.answered:
            attributes = _tool_attributes(read.tool, read.call_id) | {
                "toolweir.artifact.id": read.artifact_id,
                "toolweir.digest.handler": account.work.tally.handlers.get(read.artifact_id or ""),
                "error.type": None if read.outcome == "ok" else read.outcome,
            }
            yield _span(account, f"execute_tool {read.tool}", read.answered, attributes)


def _span(
    account: Account,
    name: str,
    interval: Interval,
    attributes: Mapping[str, Any],
    kind: str = "INTERNAL",
    ids: tuple[str, str] | None = None,
) -> Span:
    """`ids` are its own and its parent's. By default it is a child of the call."""

    def safe(key: str, value: Any) -> Any:
        limit = 10 * _CONTENT_CHARACTERS if key.endswith(".messages") else _TEXT_CHARACTERS
        return to_column(account.call.keyless(value), limit) if isinstance(value, str) else value

    kept = {key: safe(key, value) for key, value in attributes.items() if value is not None and value != ""}
    own, parent = ids or (new_span_id(), account.call.trace.span_id)
    ended = max(interval.ended, interval.started)
    return Span(
        safe("", name).strip(), kind, own, parent, interval.started, ended, kept, "error.type" in kept
    )


def _server_span(account: Account, record: CallRecord) -> Span:
    # Any other path, and the ids in some of these, are the client's to choose.
    listed = account.ask.endpoint.capabilities and record.upstream and "/models/" not in record.path
    route = account.ask.path.replace(account.ask.endpoint.run or "\0", "{run}") if listed else ""
    route = f"/to/{record.upstream}{route}" if listed and record.path.startswith("/to/") else route
    failed = record.outcome not in (Outcome.OK, Outcome.CANCELLED) and not record.is_probe
    attributes = {
        "http.request.method": record.method,
        "http.route": route,
        "http.response.status_code": record.status,
        "url.path": record.path,
        "url.scheme": account.call.request.scheme,
        "error.type": record.outcome if failed or record.denied else None,
        "gen_ai.conversation.id": record.session,
        "toolweir.conversation.id": record.conversation,
        "toolweir.caller": record.caller,
        "toolweir.upstream": record.upstream,
        "toolweir.outcome": record.outcome,
        "toolweir.policy.denied": record.denied,
        "toolweir.left_machine": record.left_machine,
        "toolweir.model.requested": record.model,
        "toolweir.prefix_breaks": record.prefix_breaks or None,
        "toolweir.run.id": record.run,
        "toolweir.lineage.trace_id": record.lineage_trace,
        "toolweir.lineage.hop": record.hop,
    }
    interval = Interval(record.started, record.started + record.seconds)
    return _span(
        account,
        _mcp_name(record) or f"{record.method} {route}",
        interval,
        attributes | _mcp_attributes(account, record),
        "SERVER",
        (account.call.trace.span_id, account.call.trace.parent_id),
    )


def _round_span(
    account: Account, record: CallRecord, upstream: Upstream, this: Round, content: Mapping[str, str]
) -> Span:
    address = urlsplit(upstream.origin)
    error = str(this.status) if this.status >= 400 else None
    if this is account.work.rounds[-1] and record.outcome not in (Outcome.OK, Outcome.CANCELLED):
        error = error or record.outcome
    attributes: dict[str, Any] = {
        "server.address": address.hostname,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
        "http.request.method": record.method,
        "http.response.status_code": this.status or None,
        "error.type": error,
        "toolweir.round": this.number,
    }
    name = _mcp_name(record) or record.method
    attributes |= _mcp_attributes(account, record)
    if operation := _operation(account, upstream):
        name = f"{operation} {upstream.name if upstream.kind is Kind.AGENT else record.resolved_model}"
        attributes |= (
            _request_attributes(account, record, upstream) | _reply_attributes(this, error) | dict(content)
        )
        attributes["gen_ai.operation.name"] = operation
        attributes |= _usage_attributes(this.usage)
    interval = Interval(record.started + this.started, record.started + (this.ended or record.seconds))
    return _span(account, name, interval, attributes, "CLIENT", (this.span_id, account.call.trace.span_id))


def _mcp_name(record: CallRecord) -> str:
    return f"{record.rpc_method} {record.tool}".strip()


def _mcp_attributes(account: Account, record: CallRecord) -> dict[str, Any]:
    if not account.ask.rpcs:
        return {}
    first, headers, failure = (
        account.ask.rpcs[0],
        account.call.request.headers,
        account.work.tally.rpc_failure,
    )
    session = headers.get(rpc.SESSION_HEADER)
    attributes = {
        "mcp.method.name": record.rpc_method,
        "mcp.protocol.version": headers.get(rpc.VERSION_HEADER),
        "mcp.session.id": session and hash_key(session).hex()[:16],  # the id itself is enough to use it
        "jsonrpc.request.id": first.id and to_text(first.id).strip('"'),
        "gen_ai.operation.name": "execute_tool" if record.tool else None,
        "gen_ai.tool.name": record.tool,
        "gen_ai.prompt.name": first.name if first.method == "prompts/get" else None,
        "rpc.response.status_code": failure if failure != "tool_error" else None,
    }
    return attributes | ({"error.type": failure} if failure and not record.is_probe else {})


def _operation(account: Account, upstream: Upstream) -> str | None:
    if upstream.kind is Kind.AGENT:
        return "invoke_agent" if account.ask.starts_work else None
    if account.call.dialect is None and account.ask.endpoint.operation is not Operation.INFER:
        return None
    path = account.ask.path
    if "embed" in path or "rerank" in path:
        return "embeddings" if "embed" in path else "rerank"
    return (
        "chat"
        if account.call.dialect or path.endswith(("chat", "messages", "responses"))
        else "text_completion"
    )


def _request_attributes(account: Account, record: CallRecord, upstream: Upstream) -> dict[str, Any]:
    """The conventions have no name for a local server, so it goes by the name that the policy gives it."""
    request = account.work.request
    return {
        "gen_ai.provider.name": _PROVIDERS.get(upstream.host, upstream.name),
        "gen_ai.agent.name": upstream.name if upstream.kind is Kind.AGENT else None,
        "gen_ai.conversation.id": record.session,
        "gen_ai.request.model": record.resolved_model,
        "gen_ai.request.stream": request.streamed if request else None,
        "gen_ai.request.max_tokens": request.max_tokens if request else None,
    }


def _reply_attributes(this: Round, error: str | None) -> dict[str, Any]:
    reply = this.reply
    finish = "error" if error and this.status == 200 else reply.finish_reason if reply else ""
    attributes: dict[str, Any] = {
        "gen_ai.response.finish_reasons": (to_column(finish, 50),) if finish else None,
        "gen_ai.response.time_to_first_chunk": this.first_output and this.first_output - this.started,
    }
    if reply:
        attributes |= {"gen_ai.response.id": reply.id, "gen_ai.response.model": reply.model}
    return attributes


def _usage_attributes(usage: Usage) -> dict[str, Any]:
    attributes = {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.cache_read.input_tokens": usage.cached,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
    }
    return attributes if usage.input or usage.output else {}


def _result_spans(account: Account, records: CallRecords) -> Iterator[Span]:
    for result, record in list(zip(account.work.tally.results, records.results, strict=True))[
        -_MAX_RESULT_SPANS:
    ]:
        sizes = {
            "toolweir.result.bytes": result.size,
            "toolweir.result.shown_bytes": result.shown_size,
            "toolweir.result.estimated_tokens": record.tokens,
            "toolweir.result.decision": result.decision,
            "toolweir.artifact.id": result.artifact_id,
        }
        if record.seconds is not None:  # it ran between two calls, so it stands beside them
            derived = {"toolweir.derived": measured_seconds(account, result) is None}
            attributes = _tool_attributes(result.tool, result.call_id) | sizes | derived
            ran, ids = (
                Interval(account.call.started - record.seconds, account.call.started),
                (new_span_id(), account.call.trace.parent_id),
            )
            yield _span(account, f"execute_tool {result.tool}", ran, attributes, ids=ids)
        if result.decision is not Decision.SMALL:
            failure = (
                result.decision
                if result.decision in (Decision.STORE_FAILED, Decision.DIGEST_FAILED)
                else None
            )
            attributes = {
                "gen_ai.tool.name": result.tool,
                "toolweir.digest.handler": result.handler,
                "error.type": failure,
            }
            yield _span(account, f"digest {result.tool}", result.judged, attributes | sizes)


def _tool_attributes(tool: str, call_id: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.type": "function",
    }


def _content(account: Account, this: Round) -> dict[str, str]:
    """The start of the last few messages, as the client sent them, and of the reply."""
    if (request := account.work.request) is None:
        return {}
    said_something = [each for each in request.messages if each.text or each.role is not Role.SYSTEM]
    content = {"gen_ai.input.messages": [*map(_message, said_something[-_CONTENT_MESSAGES:])]}
    if reply := this.reply:
        said = _message(Message(Role.ASSISTANT, reply.delivered_text, reply.client_calls))
        content["gen_ai.output.messages"] = [said | {"finish_reason": reply.finish_reason}]
    return {name: to_text(exact_json.dump(messages)) for name, messages in content.items()}


def _message(message: Message) -> dict[str, Any]:
    room = _CONTENT_CHARACTERS // max(bool(message.text) + len(message.calls) + len(message.results), 1)
    parts = [{"type": "text", "content": message.text[:room]}] if message.text else []
    parts += [
        {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments[:room]}
        for c in message.calls
    ]
    parts += [
        {"type": "tool_call_response", "id": r.call_id, "response": r.text[:room]} for r in message.results
    ]
    return {"role": message.role, "parts": parts}
