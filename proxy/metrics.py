"""Prometheus metrics. docs/operations.md lists them."""

import re

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from interceptors.tally import Tally

# Calls to a local model take anything from milliseconds to an hour.
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560)
_BYTES = tuple(4**power for power in range(3, 14))
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.:/-]{1,80}")


class BoundedLabel:
    """Clients choose these names, and each new one would be a new series for good."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[str] = set()

    def __call__(self, name: str) -> str:
        if name not in self._seen:
            if len(self._seen) >= self._most or not _PLAIN_NAME.fullmatch(name):
                return "other"
            self._seen.add(name)
        return name


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram

        self.requests = counter("requests", "Proxied calls.", "upstream", "dialect", "status", "outcome")
        self.duration = histogram("request_duration_seconds", "Length of a call.", _SECONDS, "upstream")
        self.first_chunk = histogram(
            "time_to_first_chunk_seconds", "Wait for a stream's first output.", _SECONDS, "upstream"
        )
        self.tokens = counter(
            "tokens", "Tokens as upstreams report them, over all rounds.", "upstream", "type"
        )
        self.hidden_rounds = counter("hidden_rounds", "Extra upstream rounds made for retrieval.", "upstream")
        self.in_flight = gauge("calls_in_flight", "Calls open now.")

        self.tool_output = histogram("tool_output_bytes", "Size of each new tool result.", _BYTES, "tool")
        self.results = counter("tool_results", "New tool results, by what became of them.", "decision")
        self.digests = counter("digests", "Digests made, by handler.", "handler")
        self.retrievals = counter(
            "retrievals", "Retrieval calls answered in hidden rounds.", "tool", "outcome"
        )
        self.saved = counter("saved_bytes", "Tool output that digests kept out of a context.")
        self.retrieved = counter("retrieved_bytes", "Retrieval calls and replies added to a context.")
        self.injected = counter("injected_bytes", "Tool definitions added to a context.")
        self.net_saved = gauge(
            "net_saved_bytes", "Saved less retrieved and injected bytes. It can be negative."
        )
        self.prefix_breaks = counter("prefix_breaks", "Known or possible changes to a seen prefix.", "reason")

        self.denials = counter("policy_denials", "Calls that policy refused.", "caller", "upstream", "reason")
        self.reloads = counter("policy_reloads", "Attempts to reload the policy.", "result")
        self.policy_valid = gauge(
            "policy_valid", "0 while the file is refused and an older policy is in force."
        )
        for result in ("ok", "failed"):
            self.reloads.labels(result)

        self.artifacts = gauge("store_artifacts", "Artifacts in the store.")
        self.store_size = gauge("store_size_bytes", "Their size on disk.")
        self.storage_up = gauge("storage_up", "1 while this part of storage works.", "part")
        self.storage_failures = counter("storage_failures", "Failed storage operations.", "part")
        self._tool_label = BoundedLabel(100)

    def count(self, tally: Tally) -> None:
        saved = 0
        for result in tally.results:
            self.tool_output.labels(self._tool_label(result.tool)).observe(result.size)
            self.results.labels(result.decision).inc()
            if result.handler:
                self.digests.labels(result.handler).inc()
            saved += max(result.size - result.shown_size, 0)
        for tool, outcome in tally.retrievals:
            self.retrievals.labels(tool, outcome).inc()
        for reason in tally.prefix_breaks:
            self.prefix_breaks.labels(reason).inc()
        self.saved.inc(saved)
        self.retrieved.inc(tally.retrieved_bytes)
        self.injected.inc(tally.injected_bytes)
        self.net_saved.inc(saved - tally.retrieved_bytes - tally.injected_bytes)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"toolweir_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"toolweir_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"toolweir_{name}", meaning, labels, buckets=buckets, registry=self.registry)
