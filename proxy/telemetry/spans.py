"""A finished call as spans, by OpenTelemetry's GenAI and MCP conventions, whose names are unstable.

They are made afterwards from what the pipeline noted, so a route needs no tracing code of its own.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from interceptors.dialects.base import Message, Role
from interceptors.outputs.tally import Batch, Decision, Interval, NewResult
from interceptors.policy.model import hash_key
from interceptors.policy.operations import Operation
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire import exact_json, rpc
from proxy.core.account import Account, Outcome, Round
from proxy.core.trace_context import new_span_id
from proxy.telemetry.entries import measured_seconds
from storage.tables.records import WARM_UP, CallRecord, CallRecords, ResultRecord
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


def span_context(trace_id: str, span_id: str, sampled: bool = True, *, remote: bool = False) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), remote, TraceFlags(int(sampled)))


class CallSpans:
    def __init__(self, account: Account, records: CallRecords, new_span: Callable[..., ReadableSpan]) -> None:
        self._account = account
        self._records = records
        self._new_span = new_span
        self._trace = account.call.trace
        self._failed = records.call.outcome not in (Outcome.OK, Outcome.CANCELLED)
        self._mcp_name = f"{records.call.rpc_method} {records.call.tool}".strip()
        self._mcp_attributes = _mcp_attributes(account, records.call) if account.ask.rpcs else {}

    def all(self, *, with_content: bool) -> Iterator[ReadableSpan]:
        work = self._account.work
        if not work.warm_up:  # No client asked for one, so it has only its round.
            yield self._server_span()
        if upstream := self._account.upstream:
            yield from (self._round_span(upstream, each, with_content) for each in work.rounds)
        for began, ended in work.waits:
            started = self._records.call.started
            yield self._span("wait_for_slot", Interval(started + began, started + ended), {})
        for batch in work.tally.batches:
            yield self._span("age_results", batch.took, _batch_attributes(batch))
        results = list(zip(work.tally.results, self._records.results, strict=True))
        for result, record in results[-_MAX_RESULT_SPANS:]:
            yield from self._result_spans(result, record)
        for read in work.tally.retrievals:
            if read.answered:
                attributes = _tool_attributes(read.tool, read.call_id) | {
                    "toolweir.artifact.id": read.artifact_id,
                    "toolweir.digest.handler": work.tally.handlers.get(read.artifact_id or ""),
                    "error.type": None if read.outcome == "ok" else read.outcome,
                }
                yield self._span(f"execute_tool {read.tool}", read.answered, attributes)

    def _span(
        self,
        name: str,
        interval: Interval,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
        own_id: str = "",
        *,
        beside_call: bool = False,
    ) -> ReadableSpan:
        """A child of the call's span, or with `beside_call` of that span's parent.

        A warm-up has no such span, so its parent is the call that it followed.
        """
        trace = self._trace
        kept = {key: self._safe(value, key) for key, value in attributes.items() if value not in (None, "")}
        parent = trace.parent_id if beside_call or self._account.work.warm_up else trace.span_id
        remote = beside_call and trace.caller_sampled is not None
        link = trace.link if kind is SpanKind.SERVER else None
        # By HTTP's conventions a 4xx is the client's error, and none of the server's.
        is_error = "error.type" in kept and not (
            kind is SpanKind.SERVER and 400 <= self._records.call.status < 500
        )
        return self._new_span(
            self._safe(name).strip(),
            span_context(trace.trace_id, own_id or new_span_id()),
            span_context(trace.trace_id, parent, remote=remote) if parent else None,
            attributes=kept,
            links=[Link(span_context(*link, remote=True))] if link else (),
            kind=kind,
            status=Status(StatusCode.ERROR if is_error else StatusCode.UNSET),
            start_time=int(interval.started * 1e9),
            end_time=int(max(interval.ended, interval.started) * 1e9),
        )

    def _safe(self, value: Any, key: str = "") -> Any:
        limit = 10 * _CONTENT_CHARACTERS if key.endswith(".messages") else _TEXT_CHARACTERS
        return to_column(self._account.call.keyless(value), limit) if isinstance(value, str) else value

    def _server_span(self) -> ReadableSpan:
        ask, record = self._account.ask, self._records.call
        # Only known endpoints name a span. Other paths, and the ids in these, are the client's to choose.
        listed = ask.endpoint.capabilities and record.upstream and "/models/" not in record.path
        route = ask.path.replace(ask.endpoint.run or "\0", "{run}") if listed else ""
        route = f"/to/{record.upstream}{route}" if listed and record.path.startswith("/to/") else route
        attributes = {
            "http.request.method": record.method,
            "http.route": route,
            "http.response.status_code": record.status,
            "url.path": record.path,
            "url.scheme": self._account.call.request.scheme,
            "error.type": record.outcome if record.denied or (self._failed and not record.is_probe) else None,
            "gen_ai.conversation.id": record.session,
            "toolweir.conversation.id": record.conversation,
            "toolweir.caller": record.caller,
            "toolweir.upstream": record.upstream,
            "toolweir.outcome": record.outcome,
            "toolweir.policy.denied": record.denied,
            "toolweir.left_machine": record.left_machine,
            "toolweir.masks": record.masks or None,
            "toolweir.fallback_from": record.fallback_from,
            "toolweir.model.requested": record.model,
            "toolweir.prefix_breaks": record.prefix_breaks or None,
            "toolweir.rereads": record.rereads or None,
            "toolweir.run.id": record.run,
            "toolweir.lineage.trace_id": record.lineage_trace,
            "toolweir.lineage.hop": record.hop,
        } | self._mcp_attributes
        name = self._mcp_name or f"{record.method} {route}"
        interval = Interval(record.started, record.started + record.seconds)
        return self._span(name, interval, attributes, SpanKind.SERVER, self._trace.span_id, beside_call=True)

    def _round_span(self, upstream: Upstream, this: Round, with_content: bool) -> ReadableSpan:
        account, record, address = self._account, self._records.call, urlsplit(upstream.origin)
        is_last = this is account.work.rounds[-1]
        error = str(this.status) if this.status >= 400 else record.outcome if is_last and self._failed else ""
        name = self._mcp_name or record.method
        attributes = {
            "server.address": address.hostname,
            "server.port": address.port or {"http": 80, "https": 443}.get(address.scheme),
            "network.transport": "pipe" if upstream.program else None,
            "http.request.method": record.method,
            "http.response.status_code": this.status or None,
            "error.type": error,
            "toolweir.round": this.number,
        } | self._mcp_attributes
        if operation := _operation(account, upstream):
            name = f"{operation} {upstream.name if upstream.kind is Kind.AGENT else record.resolved_model}"
            attributes["gen_ai.operation.name"] = operation
            attributes |= _request_attributes(account, record, upstream) | _reply_attributes(this, error)
            attributes |= _content(account, this) if with_content and is_last else {}
        if record.is_warm_up:
            attributes |= _warm_up_attributes(self._records)
        interval = Interval(record.started + this.started, record.started + (this.ended or record.seconds))
        return self._span(name, interval, attributes, SpanKind.CLIENT, this.span_id)

    def _result_spans(self, result: NewResult, record: ResultRecord) -> Iterator[ReadableSpan]:
        shared = {
            "gen_ai.tool.name": result.tool,
            "toolweir.result.bytes": result.size,
            "toolweir.result.shown_bytes": result.shown_size,
            "toolweir.result.estimated_tokens": record.tokens,
            "toolweir.result.decision": result.decision,
            "toolweir.artifact.id": result.artifact_id,
        }
        if record.seconds is not None:  # the tool ran between two calls, so its span stands beside theirs
            derived = {"toolweir.derived": measured_seconds(self._account, result) is None}
            attributes = _tool_attributes(result.tool, result.call_id) | shared | derived
            ran = Interval(record.started - record.seconds, record.started)
            yield self._span(f"execute_tool {result.tool}", ran, attributes, beside_call=True)
        if result.decision is not Decision.SMALL:
            failed = result.decision in (Decision.STORE_FAILED, Decision.DIGEST_FAILED)
            own = {"toolweir.digest.handler": result.handler, "error.type": result.decision if failed else ""}
            yield self._span(f"digest {result.tool}", result.judged, shared | own)


def _mcp_attributes(account: Account, record: CallRecord) -> dict[str, Any]:
    first, headers = account.ask.rpcs[0], account.call.request.headers
    session, failure = headers.get(rpc.SESSION_HEADER), account.work.tally.rpc_failure
    attributes = {
        "mcp.method.name": record.rpc_method,
        "mcp.protocol.version": headers.get(rpc.VERSION_HEADER),
        "mcp.session.id": session and hash_key(session).hex()[:16],  # the id itself is a credential
        "jsonrpc.request.id": first.id and to_text(first.id).strip('"'),
        "gen_ai.operation.name": "execute_tool" if record.tool else None,
        "gen_ai.tool.name": record.tool,
        "gen_ai.prompt.name": first.name if first.method == "prompts/get" else None,
        "rpc.response.status_code": failure if failure != "tool_error" else None,
    }
    return attributes | ({"error.type": failure} if failure and not record.is_probe else {})


def _batch_attributes(batch: Batch) -> dict[str, Any]:
    return {
        "toolweir.batch.id": batch.id,
        "toolweir.batch.occasion": batch.occasion,
        "toolweir.batch.results": batch.results,
        "toolweir.batch.freed_tokens": batch.freed_tokens,
        "toolweir.batch.prefill_tokens": batch.prefill_tokens,
    }


def _warm_up_attributes(records: CallRecords) -> dict[str, Any]:
    return {
        "toolweir.warm_up.batches": tuple(records.warmed) or None,
        "toolweir.conversation.id": records.call.conversation,
        "toolweir.caller": records.call.caller,
        "toolweir.upstream": records.call.upstream,
        "toolweir.outcome": records.call.outcome,
    }


def _operation(account: Account, upstream: Upstream) -> str | None:
    if account.work.warm_up:
        return WARM_UP
    if upstream.kind is Kind.AGENT:
        return "invoke_agent" if account.ask.starts_work else None
    if account.call.dialect is None and account.ask.endpoint.operation is not Operation.INFER:
        return None
    path = account.ask.path
    if "embed" in path or "rerank" in path:
        return "embeddings" if "embed" in path else "rerank"
    is_chat = account.call.dialect or path.endswith(("chat", "messages", "responses"))
    return "chat" if is_chat else "text_completion"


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


def _reply_attributes(this: Round, error: str) -> dict[str, Any]:
    reply, usage = this.reply, this.usage
    finish = "error" if error and this.status == 200 else reply and reply.finish_reason
    counts = {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.cache_read.input_tokens": usage.cached if usage.reports_cache else None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_writes or None,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
    }
    return {
        "gen_ai.response.finish_reasons": (to_column(finish, 50),) if finish else None,
        "gen_ai.response.time_to_first_chunk": this.first_output and this.first_output - this.started,
        "gen_ai.response.id": reply and reply.id,
        "gen_ai.response.model": reply and reply.model,
    } | (counts if usage.input or usage.output else {})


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
    for call in message.calls:
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments[:room]}
        )
    for result in message.results:
        parts.append({"type": "tool_call_response", "id": result.call_id, "response": result.text[:room]})
    return {"role": message.role, "parts": parts}
