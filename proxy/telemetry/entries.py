"""A finished call as the ledger's records. Metrics, the log and spans are all made from these."""

from typing import Any

from interceptors.conversation.offer import OUR_TOOLS_BYTES
from interceptors.outputs.tally import Decision, NewResult, Tally
from interceptors.policy.ask import Ask
from interceptors.wire.errors import DenialError
from proxy.core import credentials
from proxy.core.call import SESSION_HEADER, Call
from proxy.telemetry import durations
from proxy.telemetry.estimates import Scale
from storage.tables.records import CallRecord, ResultRecord

_CLIENT_CLOSED = 499


def keyless(call: Call, text: str) -> str:
    """For any text that the client chose."""
    return credentials.masked(text, call.key, *(call.grant.secrets if call.grant else ()))


def record_of(call: Call, scale: Scale) -> CallRecord:
    request, usage, reached = call.request, call.usage, sum(each.reached for each in call.rounds)
    ask, upstream = call.ask or Ask("", "", ""), call.policy.upstreams.get(call.upstream_name)
    worked = ask.starts_work and call.status < 400 and not ask.rpcs
    said = sum(len(each.reply.delivered_text) for each in call.rounds[-1:] if each.reply)
    return CallRecord(
        started=call.started,
        seconds=call.elapsed,
        caller=call.caller_name,
        upstream=call.upstream_name,
        method=request.method,
        path=keyless(call, request.rel_url.raw_path),  # never the query, where some APIs put a key
        operation=ask.endpoint.operation,
        model=keyless(call, ask.model),
        resolved_model=keyless(call, call.resolved_model),
        status=call.status or _CLIENT_CLOSED,
        outcome=call.outcome,
        denied=isinstance(call.error, DenialError),
        error=keyless(call, call.error.message) if isinstance(call.error, DenialError) else "",
        host=upstream.host if upstream else "",
        left_machine=bool(upstream and upstream.remote and reached),
        rounds=reached,
        received_bytes=len(call.body.sent),
        sent_bytes=call.sent_bytes,
        reply_bytes=call.reply_bytes,
        input_tokens=usage.input,
        cached_tokens=usage.cached,
        output_tokens=usage.output,
        charged_tokens=usage.input + usage.output or scale.of_text((call.sent_bytes + said) * worked),
        run=call.run or keyless(call, ask.endpoint.run),
        session=keyless(call, call.session or request.headers.get(SESSION_HEADER, "")),
        lineage_trace=keyless(call, ask.lineage.trace),
        edge=keyless(call, ask.lineage.edge),
        parent_edge=keyless(call, ask.lineage.parent_edge),
        hop=ask.lineage.hop,
        task=keyless(call, ask.task) if ask.task and call.policy.record_tasks else None,
        trace_id=call.trace.trace_id,
        conversation=call.conversation,
        first_chunk_seconds=call.first_chunk_seconds,
        proxy_seconds=call.proxy_seconds,
        tool_seconds=tool_seconds(call),
        **(_context(call, call.tally, scale) if call.conversation else _relayed(call, ask, scale)),
    )


def _relayed(call: Call, ask: Ask, scale: Scale) -> dict[str, Any]:
    if not ask.rpcs:
        return {}
    first, tally = ask.rpcs[0], call.tally
    return {
        "rpc_method": "batch" if len(ask.rpcs) > 1 else keyless(call, first.method) or "reply",
        "tool": keyless(call, first.tool or "") if len(ask.rpcs) == 1 else "",
        "saved_tokens": scale.of_tool_output(tally.net_saved_bytes),
        "digests": len(tally.results),
        "retrievals": len(tally.retrievals),
    }


def tool_seconds(call: Call) -> float | None:
    """The gap between the reply that called tools and this request, which has their results."""
    if call.previous and any(result.just_ran for result in call.tally.results):
        return max(call.started - call.previous.replied, 0)
    return None


def measured_seconds(call: Call, result: NewResult) -> float | None:
    """The tool's own time. The gap also holds the client's work, and any tools that ran beside it."""
    return durations.reported_in(call.request.headers).get(result.call_id) if result.just_ran else None


def result_record(call: Call, result: NewResult, scale: Scale) -> ResultRecord:
    seconds = measured_seconds(call, result)
    if seconds is None and result.just_ran:
        seconds = tool_seconds(call)
    return ResultRecord(
        started=call.started,
        conversation=call.conversation,
        tool=keyless(call, result.tool),
        decision=result.decision,
        handler=result.handler or "",
        artifact=result.artifact_id or "",
        size=result.size,
        shown_size=result.shown_size,
        tokens=scale.of_tool_output(result.size),
        shown_tokens=scale.of_tool_output(result.shown_size),
        possible_tokens=scale.of_tool_output(result.shown_size - result.possible_size),
        seconds=seconds,
    )


def _kept_out(call: Call, size: int, scale: Scale) -> int:
    before = call.previous
    known_size, known_tokens = (before.kept_out_bytes, before.kept_out_tokens) if before else (0, 0)
    tokens = known_tokens + scale.of_tool_output(size - known_size)
    if call.thread:
        call.thread.kept_out_bytes, call.thread.kept_out_tokens = size, tokens
    return tokens


def _context(call: Call, tally: Tally, scale: Scale) -> dict[str, Any]:
    prompt = tally.prompt
    total = (call.thread.prompt_tokens if call.thread else 0) or scale.of_text(prompt.total)
    others = {
        "system_tokens": prompt.system,
        "schema_tokens": prompt.schemas,
        "dialogue_tokens": prompt.dialogue,
    }
    rest = sum(others.values())
    tool_output = min(scale.of_tool_output(prompt.tool_output), total) if rest else total
    parts = {name: (total - tool_output) * size // max(rest, 1) for name, size in others.items()}
    possible = scale.of_tool_output(sum(result.shown_size - result.possible_size for result in tally.results))
    if call.turn and not call.policy.outputs.mode.digests and not call.turn.last_reply and prompt.schemas:
        possible -= scale.of_text(OUR_TOOLS_BYTES)
    return parts | {
        "context_tokens": total,
        "tool_output_tokens": tool_output,
        "unshortened_tokens": max(total + _kept_out(call, prompt.unshortened - prompt.total, scale), 0),
        "saved_tokens": scale.of_tool_output(tally.net_saved_bytes),
        "possible_tokens": possible,
        "digests": sum(result.decision is Decision.DIGESTED for result in tally.results),
        "retrievals": len(tally.retrievals),
        "prefix_breaks": len(tally.prefix_breaks),
    }
