"""Prometheus metrics. docs/telemetry.md lists them."""

import re
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from interceptors.conversation.goals import Occasion
from interceptors.outputs.tally import PrefixBreak, Tally
from proxy.core.account import Account, Outcome
from proxy.telemetry.savings import COSTS
from storage.tables.records import CallRecord, CallRecords, Category

# Calls to a local model take anything from milliseconds to an hour.
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560)
_OWN_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BYTES = tuple(4**power for power in range(3, 14))
_TOKENS = (1024, 4096, 8192, 16384, 32768, 49152, 65536, 98304, 131072, 262144, 524288, 1048576)
_SHARES = (0, 0.25, 0.5, 0.75, 0.9, 0.97, 1)
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.:/@\[\]-]{1,80}")
_PARTS = {"system": "system", "schemas": "schema", "tool_output": "tool_output", "dialogue": "dialogue"}
_WARM_UP_ENDINGS: dict[str, str] = {Outcome.OK: "finished", Outcome.CANCELLED: "cut_short"}


class BoundedLabel:
    """Turns all but the first few names into "other". Clients choose them, and each is a series for good."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[str] = set()

    def __call__(self, name: str, *, new: bool = True) -> str:
        if name not in self._seen:
            if not new or len(self._seen) >= self._most or not _PLAIN_NAME.fullmatch(name):
                return "other"
            self._seen.add(name)
        return name


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram
        edge = ("caller", "upstream")

        self.requests = counter("requests", "Proxied calls.", *edge, "dialect", "status", "outcome")
        self.calls = counter("calls", "Requests, by what the report counts them as.", "category")
        self.slot_wait = histogram("slot_wait_seconds", "Wait for a slot.", _SECONDS, "upstream")
        self.fallbacks = counter("fallbacks", "Calls that an upstream was away for.", "upstream")
        self.masks = counter("masks", "Secrets taken out of requests that left the machine.", *edge)
        self.duration = histogram("request_duration_seconds", "Length of a call.", _SECONDS, "upstream")
        self.first_chunk = histogram(
            "time_to_first_chunk_seconds", "Wait for a stream's first output.", _SECONDS, "upstream"
        )
        self.overhead = histogram(
            "overhead_seconds", "Time that Toolweir itself took in a call.", _OWN_SECONDS
        )
        self.in_flight = gauge("calls_in_flight", "Calls open now.")
        self.sent = counter("sent_bytes", "Request bodies sent upstream.", *edge, "remote")
        self.tokens = counter(
            "tokens", "Tokens as upstreams report them, over all rounds.", *edge, "model", "type"
        )
        self.cache_reported = counter("cache_reported_tokens", "Input tokens that came with a cache figure.")
        self.cache_hits = histogram(
            "prefix_cache_hit_ratio",
            "Share of the last prompt that a call found cached.",
            _SHARES,
            "upstream",
        )
        self.context = histogram("context_tokens", "Size of a call's prompt.", _TOKENS, "upstream")
        self.prompt_parts = counter(
            "prompt_tokens_estimated", "Prompts, split by kind of text.", "caller", "part"
        )
        self.hidden_rounds = counter("hidden_rounds", "Extra upstream rounds made for retrieval.", "upstream")

        self.promotions = counter("promotions", "Conversations moved to a larger tier.", "alias", "reason")
        self.commands = counter("commands", "The ;; commands that Toolweir answered.", "command")

        self.batches = counter("batches", "Batches of old results that became stubs.", "occasion")
        self.aged_results = counter("aged_results", "Results that became stubs.")
        self.freed = counter("batch_freed_tokens", "Room that batches made, as estimated.")
        self.prefill = counter("batch_prefill_tokens", "What batches had servers read again, as estimated.")
        self.rereads = counter("rereads", "Times that a model went back for an aged result.")
        self.warm_ups = counter("warm_ups", "Tries at having a prompt read early.", "purpose", "outcome")
        self.warm_up_seconds = counter("warm_up_seconds", "Time that servers spent on warm-ups.", "purpose")

        self.tool_output = histogram("tool_output_bytes", "Size of each new tool result.", _BYTES, "tool")
        self.tool_shown = counter("tool_shown_bytes", "What models were shown of new tool results.", "tool")
        self.tool_duration = histogram(
            "tool_duration_seconds", "Gap from a tool's call to its result.", _SECONDS, "tool"
        )
        self.results = counter("tool_results", "New tool results, by what became of them.", "decision")
        self.digests = counter("digests", "Digests made, by handler.", "handler")
        self.retrievals = counter("retrievals", "Reads of artifacts by models.", "tool", "handler", "outcome")
        self.avoided = counter("avoided_prefill_tokens", "Kept out of prompts, before our costs.", "upstream")
        self.added = counter("added_prefill_tokens", "Prefill that Toolweir caused.", "upstream", "cause")
        self.timed_tokens = counter("timed_prefill_tokens", "Prefill whose time is known.", "upstream")
        self.timed_seconds = counter("timed_prefill_seconds", "The time of that prefill.", "upstream")
        self.saved = counter("saved_bytes", "How much smaller new results were than agents would send them.")
        self.possible = counter("possible_saved_bytes", "What digests would have kept out, but for the mode.")
        self.retrieved = counter("retrieved_bytes", "Retrieval calls and replies added to a context.")
        self.injected = counter("injected_bytes", "Tool definitions added to a context.")
        self.net_saved = gauge(
            "net_saved_bytes", "The prefill that was avoided, net of our costs. It can be negative."
        )
        self.prefix_breaks = counter("prefix_breaks", "Known or possible changes to a seen prefix.", "reason")

        rpc = ("upstream", "method", "tool")
        self.mcp_requests = counter("mcp_requests", "MCP messages, by how they ended.", *rpc, "outcome")
        self.mcp_duration = histogram("mcp_duration_seconds", "Length of an MCP request.", _SECONDS, *rpc)

        self.denials = counter("policy_denials", "Calls that policy refused.", *edge, "reason")
        self.reloads = counter("policy_reloads", "Attempts to reload the policy.", "result")
        self.policy_valid = gauge(
            "policy_valid", "0 while the file is refused and an older policy is in force."
        )

        self.artifacts = gauge("store_artifacts", "Artifacts in the store.")
        self.store_size = gauge("store_size_bytes", "Their size on disk.")
        self.damaged_artifacts = gauge("damaged_artifacts", "Artifacts found damaged and not yet mended.")
        self.damaged_ledgers = gauge("damaged_ledgers", "Damaged ledgers that are kept in the data folder.")
        gauge("workers", "Processes that serve calls.").set(1)
        self.worker_restarts = counter("worker_restarts", "Workers that died and were replaced.")
        self.tasks = gauge("tasks", "Tasks on the event loop.")
        self.storage_up = gauge("storage_up", "1 while this part of storage works.", "part")
        self.storage_failures = counter("storage_failures", "Failed storage operations.", "part")
        self.spans = counter("exported_spans", "Spans offered to the trace collector.", "result")

        self._start_at_zero()
        self._tool_label, self._model_label = BoundedLabel(100), BoundedLabel(50)
        self._method_label = BoundedLabel(50)

    def _start_at_zero(self) -> None:
        """A series that first appears at 1 shows no increase, so a query would miss its first event."""
        for result in ("ok", "failed"):
            self.reloads.labels(result)
            self.spans.labels(result)
        for category in Category:
            self.calls.labels(category)
        for reason in PrefixBreak:
            self.prefix_breaks.labels(reason)
        for occasion in Occasion:
            self.batches.labels(occasion)
        for purpose in ("batch", "promotion"):
            self.warm_up_seconds.labels(purpose)
            for outcome in (*_WARM_UP_ENDINGS.values(), "failed"):
                self.warm_ups.labels(purpose, outcome)

    def expect(self, upstreams: Iterable[str]) -> None:
        """Starts their series at zero."""
        for name in upstreams:
            for series in (self.avoided, self.timed_tokens, self.timed_seconds):
                series.labels(name)
            for cause in ("digests", *COSTS):
                self.added.labels(name, cause)

    def count(self, account: Account, records: CallRecords) -> None:
        record = records.call
        caller, upstream = record.caller or "none", record.upstream or "none"
        self.calls.labels(record.category).inc()
        self._count_use(account, record, caller, upstream)
        if record.is_warm_up:
            purpose = "batch" if records.warmed else "promotion"
            self.warm_ups.labels(purpose, _WARM_UP_ENDINGS.get(record.outcome, "failed")).inc()
            self.warm_up_seconds.labels(purpose).inc(record.seconds)
            return
        exemplar = {"trace_id": record.trace_id} if account.call.trace.sampled else None
        protocol = "mcp" if record.operation == "mcp" else "none"
        dialect = account.call.dialect.name if account.call.dialect else protocol
        self.requests.labels(caller, upstream, dialect, record.status, record.outcome).inc()
        if record.denied:
            self.denials.labels(caller, upstream, record.outcome).inc(1, exemplar)
        if account.ask.starts_work and record.rounds:  # probes would drown the calls that matter
            self.duration.labels(upstream).observe(record.seconds, exemplar)
            self.overhead.observe(record.proxy_seconds, exemplar)
        if record.first_chunk_seconds is not None:
            self.first_chunk.labels(upstream).observe(record.first_chunk_seconds, exemplar)
        if account.work.context:
            self._count_context(account, records)
        if record.rpc_method:
            self._count_rpc(account, record, exemplar)
        if record.batches or record.rereads:
            self._count_ageing(account.work.tally)
        self._count_tally(account.work.tally, records, exemplar)
        self._count_savings(account.work.tally, record, upstream)

    def _count_use(self, account: Account, record: CallRecord, caller: str, upstream: str) -> None:
        if record.sent_bytes:
            self.sent.labels(caller, upstream, str(record.left_machine).lower()).inc(record.sent_bytes)
        if record.masks:
            self.masks.labels(caller, upstream).inc(record.masks)
        if record.fallback_from:
            self.fallbacks.labels(record.fallback_from).inc()
        if account.work.waits:
            self.slot_wait.labels(upstream).observe(record.wait_seconds)
        if record.input_tokens or record.output_tokens:
            model, usage = self._model_label(record.resolved_model), account.work.usage
            for kind in ("input", *["cached"] * usage.reports_cache, "output", "reasoning"):
                self.tokens.labels(caller, upstream, model, kind).inc(getattr(usage, kind))
            self.cache_reported.inc(record.cache_reported_tokens)

    def _count_rpc(self, account: Account, record: CallRecord, exemplar: dict[str, str] | None) -> None:
        """Only a name that the server recognised gets a label of its own, since labels are limited."""
        failure = account.work.tally.rpc_failure
        known = record.status < 400 and failure in ("", "tool_error")
        tool = record.tool and self._tool_label(record.tool, new=known)
        labels = (record.upstream or "toolweir", self._method_label(record.rpc_method, new=known), tool)
        outcome = record.outcome if not failure else "tool_error" if failure == "tool_error" else "rpc_error"
        self.mcp_requests.labels(*labels, outcome).inc()
        if not account.ask.is_endless:
            self.mcp_duration.labels(*labels).observe(record.seconds, exemplar)

    def _count_context(self, account: Account, records: CallRecords) -> None:
        record = records.call
        self.hidden_rounds.labels(record.upstream).inc(max(record.rounds - 1, 0))
        if records.is_a_turn:
            self.context.labels(record.upstream).observe(record.context_tokens)
        for part, column in _PARTS.items():
            self.prompt_parts.labels(record.caller, part).inc(getattr(record, f"{column}_tokens"))
        if any(not batch.follows_prompt for batch in records.batches):
            return  # The miss was planned, so it says nothing of the server's cache.
        first = account.work.rounds[0].reply if account.work.rounds else None
        if first and first.usage.reports_cache and account.parent and account.parent.prompt_tokens:
            share = min(first.usage.cached / account.parent.prompt_tokens, 1)
            self.cache_hits.labels(record.upstream).observe(share)

    def _count_ageing(self, tally: Tally) -> None:
        self.rereads.inc(tally.rereads)
        for batch in tally.batches:
            self.batches.labels(batch.occasion).inc()
            self.aged_results.inc(batch.results)
            self.freed.inc(max(batch.freed_tokens, 0))
            self.prefill.inc(batch.prefill_tokens)

    def _count_tally(self, tally: Tally, records: CallRecords, exemplar: dict[str, str] | None) -> None:
        for result, record in zip(tally.results, records.results, strict=True):
            tool = self._tool_label(record.tool)
            self.tool_output.labels(tool).observe(result.size, exemplar)
            self.tool_shown.labels(tool).inc(result.shown_size)
            self.results.labels(result.decision).inc()
            self.possible.inc(max(result.shown_size - result.possible_size, 0))
            if record.seconds is not None:
                self.tool_duration.labels(tool).observe(record.seconds, exemplar)
            if result.handler:
                self.digests.labels(result.handler).inc()
        for read in tally.retrievals:
            handler = tally.handlers.get(read.artifact_id or "", "none")
            self.retrievals.labels(read.tool, handler, read.outcome).inc()
        for reason in tally.prefix_breaks:
            self.prefix_breaks.labels(reason).inc()
        for alias, why in tally.promotions:
            self.promotions.labels(alias, why).inc()
        if tally.command:
            self.commands.labels(tally.command).inc()

    def _count_savings(self, tally: Tally, record: CallRecord, upstream: str) -> None:
        if record.kept_out_tokens:
            series = (
                self.avoided.labels(upstream)
                if record.kept_out_tokens > 0
                else self.added.labels(upstream, "digests")
            )
            series.inc(abs(record.kept_out_tokens))
        for cause, column in COSTS.items():
            if tokens := getattr(record, column):
                self.added.labels(upstream, cause).inc(tokens)
        if record.timed_tokens:
            self.timed_tokens.labels(upstream).inc(record.timed_tokens)
            self.timed_seconds.labels(upstream).inc(record.timed_seconds)
        kept_out, batches = (
            tally.kept_out_bytes - tally.booked_bytes,
            sum(each.prefill_bytes for each in tally.batches),
        )
        self.saved.inc(max(kept_out, 0))
        self.retrieved.inc(tally.retrieved_bytes)
        self.injected.inc(tally.injected_bytes)
        self.net_saved.inc(kept_out - tally.retrieved_bytes - tally.injected_bytes - batches)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"toolweir_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"toolweir_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"toolweir_{name}", meaning, labels, buckets=buckets, registry=self.registry)
