"""Writes calls to the ledger, with the running totals that keep reports quick however many there are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from functools import cache
from operator import attrgetter

from storage.ledger.backlog import Statement
from storage.ledger.base import Ledger
from storage.tables.records import (
    CALLS,
    BatchRecord,
    CallRecord,
    CallRecords,
    Category,
    Hiding,
    ResultRecord,
    day_of,
)
from storage.text import to_column

TEXT_CHARACTERS = 500
_TASK_CHARACTERS = 20_000

CALL_COLUMNS = tuple(field.name for field in fields(CallRecord))
RESULT_COLUMNS = tuple(field.name for field in fields(ResultRecord))
SUMMED = (
    "sent_bytes", "input_tokens", "cached_tokens", "output_tokens", "charged_tokens",
    "system_tokens", "schema_tokens", "tool_output_tokens", "dialogue_tokens", "saved_tokens",
    "possible_tokens", "digests", "retrievals", "prefix_breaks", "batches", "rereads",
    "kept_out_tokens", "injected_tokens", "retrieved_tokens", "batch_tokens", "timed_tokens", "timed_seconds",
    "cache_reported_tokens",
)  # fmt: skip
_BATCH_ORIGIN = ("started", "conversation", "caller", "upstream", "trace_id")
_CALL_VALUES, _RESULT_VALUES = attrgetter(*CALL_COLUMNS), attrgetter(*RESULT_COLUMNS)
_MERGES = {
    "sum": "{old} + {new}",
    "most": "CASE WHEN {old} > {new} THEN {old} ELSE {new} END",
    "latest": "{new}",
    "first": "{old}",
}


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, entries: Sequence[CallRecords]) -> None:
        self._ledger.record([statement for entry in entries for statement in _statements(entry)])


def _statements(entry: CallRecords) -> Iterator[Statement]:
    call = entry.call
    day, left = day_of(call.started + call.seconds), call.left_machine
    if call.caller:  # Anyone can send the others, without end, so they are only counted.
        row = _storable(_CALL_VALUES(call))
        if call.task:
            row[CALL_COLUMNS.index("task")] = to_column(call.task, _TASK_CHARACTERS)
        yield _insert("calls", CALL_COLUMNS), row
    is_warm_up = call.is_warm_up
    counts = {
        "calls": call.category in CALLS,
        "denials": call.denied,
        "errors": call.category == Category.FAILED,
        "probes": call.is_probe,
        "seconds": 0 if is_warm_up else call.seconds,
        "warm_ups": is_warm_up,
        "warm_up_seconds": call.seconds if is_warm_up else 0,
        "bytes_that_left": call.sent_bytes * left,
        "tokens_that_left": (call.input_tokens or call.charged_tokens) * left,
    }
    yield merge(
        "traffic",
        {"day": day, "caller": call.caller, "upstream": call.upstream},
        sum=counts | {name: getattr(call, name) for name in SUMMED},
        most={"last_call": call.started},
    )
    if call.conversation and not is_warm_up:
        yield _conversation(call, is_measured=entry.is_a_turn)
    for batch in entry.batches:
        yield _batch(call, batch)
    for name in entry.warmed:
        yield _warmed_batch(call, name)
    for result in (*entry.results, *entry.relayed):
        yield _insert("results", RESULT_COLUMNS), _storable(_RESULT_VALUES(result))
    for result in entry.results:
        yield _tool_totals({"day": day, "caller": call.caller, "tool": result.tool}, result)
    for tool, size in entry.offered_tools.items():
        key = {"caller": call.caller, "tool": tool}
        yield merge("offered_tools", key, latest={"size": size, "seen": call.started})


def _conversation(call: CallRecord, *, is_measured: bool) -> Statement:
    """One that has had no turn keeps a size of 0, and is not listed. Retention still needs its row."""
    sizes = {"tokens": call.context_tokens, "unshortened_tokens": call.unshortened_tokens}
    sizes = {name: max(size, 1) * is_measured for name, size in sizes.items()}
    route = {"upstream": call.upstream, "model": call.model, "session": call.session}
    return merge(
        "conversations",
        {"id": call.conversation},
        first={"caller": call.caller, "started": call.started} | ({} if is_measured else route),
        sum={"calls": 1, "batches": call.batches, "rereads": call.rereads},
        most={"last_call": call.started} | sizes,
        **({"latest": route} if is_measured else {}),
    )


def _batch(call: CallRecord, batch: BatchRecord) -> Statement:
    unwarmed = {"hiding": 0, "warm_ups": 0, "warm_up_seconds": 0, "warm_up_tokens": 0}
    return merge("batches", {"id": batch.id}, latest=_batch_facts(call, batch), first=unwarmed)


def _warmed_batch(warm_up: CallRecord, name: str) -> Statement:
    """A warm-up can end before the call that made its batch. The row then has no occasion until that ends."""
    hiding = {"ok": Hiding.HIDDEN, "cancelled": Hiding.PARTLY_HIDDEN}.get(warm_up.outcome, Hiding.NOT_HIDDEN)
    read = max(warm_up.input_tokens - warm_up.cached_tokens, 0)
    return merge(
        "batches",
        {"id": name},
        first=_batch_facts(warm_up, BatchRecord(id=name)),
        most={"hiding": hiding.value},
        sum={"warm_ups": 1, "warm_up_seconds": warm_up.seconds, "warm_up_tokens": read},
    )


def _batch_facts(call: CallRecord, batch: BatchRecord) -> dict[str, object]:
    own = {name: value for name, value in asdict(batch).items() if name != "id"}
    return own | {name: getattr(call, name) for name in _BATCH_ORIGIN}


def _tool_totals(key: Mapping[str, object], result: ResultRecord) -> Statement:
    sizes = {name: getattr(result, name) for name in ("size", "tokens", "shown_tokens", "possible_tokens")}
    counts = {"results": 1, "digests": bool(result.handler), "timed": result.seconds is not None}
    sums = sizes | counts | {"seconds": result.seconds or 0}
    return merge("tool_totals", key, sum=sums, most={"largest": result.size})


def merge(table: str, key: Mapping[str, object], **by_rule: Mapping[str, object]) -> Statement:
    """Inserts a row, or combines it with the one that has its key. `_MERGES` has the rules."""
    rules = tuple((rule, tuple(values)) for rule, values in by_rule.items())
    values = [*key.values(), *(value for values in by_rule.values() for value in values.values())]
    return _merge_sql(table, tuple(key), rules), _storable(values)


@cache
def _merge_sql(table: str, key: tuple[str, ...], rules: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
    updates = {
        name: _MERGES[rule].format(old=f"{table}.{name}", new=f"excluded.{name}")
        for rule, names in rules
        for name in names
    }
    assignments = ", ".join(f"{name} = {value}" for name, value in updates.items())
    return f"{_insert(table, (*key, *updates))} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {assignments}"


@cache
def _insert(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _storable(values: Sequence[object]) -> list[object]:
    return [
        to_column(value, TEXT_CHARACTERS) if value and isinstance(value, str) else value for value in values
    ]
