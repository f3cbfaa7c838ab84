"""The log: one line for each call, to read or as JSON."""

import json
import logging
from dataclasses import asdict
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError

from proxy.core.account import Account, Outcome
from proxy.core.control_codes import printable
from proxy.core.units import counted
from storage.tables.records import CallRecord, CallRecords

log = logging.getLogger("toolweir.calls")

# Left out of the JSON log: each line has its own time, and a task's text is private.
_NOT_LOGGED = ("started", "task")


def configure(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Plain("%(asctime)s %(levelname)s %(message)s", "%X"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    # aiohttp logs a malformed request by quoting it, headers and keys included.
    logging.getLogger("aiohttp.server").addFilter(_without_request_text)


def log_call(account: Account, records: CallRecords) -> None:
    record = records.call
    # Hermes sends a dozen discovery probes that are meant to miss.
    level = logging.DEBUG if record.is_probe and 400 <= record.status < 500 else logging.INFO
    if not log.isEnabledFor(level):
        return
    has_edge = account.call.policy.callers and record.upstream
    notes = [f"{record.caller} -> {record.upstream}"] if has_edge else []
    notes += [f"{record.rpc_method} {record.tool}"[:200].strip()] if record.rpc_method else []
    notes += [record.outcome] if record.outcome != Outcome.OK else []
    notes += [f"fallback for {record.fallback_from}"] if record.fallback_from else []
    notes += [f"waited {record.wait_seconds:.2f} s for a slot"] if record.wait_seconds >= 0.01 else []
    notes += [f"{counted(record.masks, 'secret')} masked"] if record.masks else []
    if record.input_tokens:
        cached = f" ({record.cached_tokens:,} cached)" * bool(record.cache_reported_tokens)
        notes.append(f"{record.input_tokens:,} tokens in{cached}, {record.output_tokens:,} out")
    digests = (each for each in records.results if each.handler)
    notes += [f"digest {each.size:,} -> {each.shown_size:,} bytes" for each in digests]
    notes += [f"{each.tool} {each.outcome}" for each in account.work.tally.retrievals]
    notes += _ageing_notes(records)
    notes += [f"prefix break ({reason})" for reason in account.work.tally.prefix_breaks]
    request = "warm-up" if record.is_warm_up else f"{record.method} {record.path[:200]}"
    line = f"{request} {record.status} in {record.seconds:.2f} s"
    line = ", ".join([line, *notes, f"trace {record.trace_id}"])
    line += f": {record.error[:500]}" if record.error else ""
    log.log(level, "%s", printable(line.replace("\n", " ")), extra={"call": record})


def _ageing_notes(records: CallRecords) -> list[str]:
    notes = [
        f"batch {each.id} ({each.occasion}): {counted(each.results, 'result')} aged, "
        f"{each.freed_tokens:,} tokens freed, {each.prefill_tokens:,} to prefill"
        for each in records.batches
    ]
    if records.call.is_warm_up:
        notes += [f"for batch {name}" for name in records.warmed] or ["for a promotion"]
    return notes + ([counted(records.call.rereads, "re-read")] if records.call.rereads else [])


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Any message may quote a caller. Its later lines are indented, so that none passes for ours."""
        return printable(super().format(record)).replace("\n", "\n  ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if isinstance(call := getattr(record, "call", None), CallRecord):
            fields |= {key: value for key, value in asdict(call).items() if value and key not in _NOT_LOGGED}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def _without_request_text(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "a client sent malformed HTTP (%s)", (type(record.exc_info[1]).__name__,)
        record.exc_info = None
    return True
