"""A call's account as the ledger's records. Metrics, the log and spans are all made from these."""

from typing import Any

from interceptors.conversation.goals import Occasion
from interceptors.conversation.offer import OUR_TOOLS_BYTES
from interceptors.outputs.tally import Batch, Decision, NewResult
from interceptors.wire.errors import DenialError
from proxy.core import durations
from proxy.core.account import CLIENT_CLOSED, Account, Context
from proxy.core.call import Routed
from proxy.telemetry import endings, savings
from storage.tables.records import WARM_UP, BatchRecord, CallRecord, ResultRecord


def record_of(account: Account) -> CallRecord:
    call, ask, work = account.call, account.ask, account.work
    ending, upstream = account.ending, account.upstream
    usage, reached, keyless = work.usage, sum(each.reached for each in work.rounds), call.keyless
    denial = ending.error if isinstance(ending.error, DenialError) else None
    return CallRecord(
        started=call.started,
        seconds=account.seconds,
        caller=account.caller,
        upstream=account.upstream_name,
        method=call.request.method,
        path=keyless(call.raw_path),
        operation=WARM_UP if work.warm_up else ask.endpoint.operation,
        model=keyless(ask.model),
        resolved_model=keyless(work.resolved_model),
        status=ending.status or CLIENT_CLOSED,
        outcome=ending.outcome,
        denied=bool(denial),
        category=endings.category_of(account),
        error=endings.error_of(account),
        host=upstream.host if upstream else "",
        left_machine=bool(upstream and upstream.remote and reached),
        rounds=reached,
        received_bytes=0 if work.warm_up else account.received_bytes,
        sent_bytes=work.sent_bytes,
        reply_bytes=sum(each.reply_bytes for each in work.rounds),
        input_tokens=usage.input,
        cached_tokens=usage.cached,
        cache_reported_tokens=sum(each.usage.input for each in work.rounds if each.usage.reports_cache),
        output_tokens=usage.output,
        charged_tokens=account.charged_tokens,
        run=work.run or keyless(ask.endpoint.run),
        session=keyless(work.session or call.session),
        lineage_trace=keyless(ask.lineage.trace),
        edge=keyless(ask.lineage.edge),
        parent_edge=keyless(ask.lineage.parent_edge),
        hop=ask.lineage.hop,
        task=keyless(ask.task) if ask.task and call.policy.record_tasks else None,
        trace_id=call.trace.trace_id,
        conversation=work.warm_up.conversation if work.warm_up else account.conversation,
        first_chunk_seconds=ending.first_chunk_seconds,
        proxy_seconds=account.proxy_seconds,
        wait_seconds=work.wait_seconds,
        fallback_from=call.fallback_from if isinstance(call, Routed) else "",
        masks=max((each.masks for each in work.rounds if each.reached), default=0),
        tool_seconds=_tool_seconds(account),
        **savings.of_call(account),
        **(_of_prompt(account, work.context) if work.context else _of_rpcs(account)),
    )


def measured_seconds(account: Account, result: NewResult) -> float | None:
    """The tool's own time, where the plugin reported it."""
    headers = account.call.request.headers
    return durations.reported_in(headers).get(result.call_id) if result.just_ran else None


def result_record(account: Account, result: NewResult) -> ResultRecord:
    seconds, scale = measured_seconds(account, result), account.work.scale
    if seconds is None and result.just_ran:
        seconds = _tool_seconds(account)
    return ResultRecord(
        started=account.call.started,
        conversation=account.conversation,
        tool=account.call.keyless(result.tool),
        decision=result.decision,
        handler=result.handler or "",
        artifact=result.artifact_id or "",
        size=result.size,
        shown_size=result.shown_size,
        tokens=scale.of_tool_output(result.size),
        shown_tokens=scale.of_tool_output(result.shown_size),
        possible_tokens=scale.of_tool_output(result.shown_size - result.possible_size),
        seconds=seconds,
        pin=result.pin,
    )


def batch_record(account: Account, batch: Batch) -> BatchRecord:
    return BatchRecord(
        id=batch.id,
        created=batch.took.started,
        occasion=batch.occasion,
        follows_prompt=_follows_prompt(account, batch),
        results=batch.results,
        freed_tokens=batch.freed_tokens,
        prefill_tokens=batch.prefill_tokens,
    )


def _follows_prompt(account: Account, batch: Batch) -> bool:
    """Whether it was made after the first round went: when the turn had ended, or between hidden rounds."""
    rounds, made = account.work.rounds, batch.took.started - account.call.started
    return batch.occasion == Occasion.IDLE or bool(rounds and made > rounds[0].started)


def _tool_seconds(account: Account) -> float | None:
    """The gap between the reply that called tools and this request. It also holds the client's own work."""
    if account.parent and any(result.just_ran for result in account.work.tally.results):
        return max(account.call.started - account.parent.created, 0)
    return None


def _of_rpcs(account: Account) -> dict[str, Any]:
    rpcs, tally, keyless = account.ask.rpcs, account.work.tally, account.call.keyless
    if not rpcs:
        return {}
    return {
        "rpc_method": "batch" if len(rpcs) > 1 else keyless(rpcs[0].method) or "reply",
        "tool": keyless(rpcs[0].tool or "") if len(rpcs) == 1 else "",
        "digests": len(tally.results),
        "retrievals": len(tally.retrievals),
    }


def _of_prompt(account: Account, context: Context) -> dict[str, Any]:
    tally, scale = account.work.tally, account.work.scale
    prompt = tally.prompt
    # The tally has the prompt as the last batch left it, but the record is of the one that was sent first.
    freed_later = sum(batch.freed_bytes for batch in tally.batches if _follows_prompt(account, batch))
    total = context.prompt_tokens or scale.of_text(prompt.total + freed_later)
    others = {"system": prompt.system, "schema": prompt.schemas, "dialogue": prompt.dialogue}
    rest = sum(others.values())
    tool_output = min(scale.of_tool_output(prompt.tool_output + freed_later), total) if rest else total
    parts = {f"{name}_tokens": (total - tool_output) * size // max(rest, 1) for name, size in others.items()}
    possible = scale.of_tool_output(sum(result.shown_size - result.possible_size for result in tally.results))
    if (
        context.is_opening
        and context.is_a_turn
        and prompt.schemas
        and not account.call.policy.outputs.mode.digests
    ):
        possible -= scale.of_text(OUR_TOOLS_BYTES)
    return parts | {
        "context_tokens": total,
        "tool_output_tokens": tool_output,
        "unshortened_tokens": max(total + context.kept_out_tokens - scale.of_tool_output(freed_later), 0),
        "possible_tokens": possible,
        "digests": sum(result.decision is Decision.DIGESTED for result in tally.results),
        "retrievals": len(tally.retrievals),
        "prefix_breaks": len(tally.prefix_breaks),
        "batches": len(tally.batches),
        "rereads": tally.rereads,
    }
