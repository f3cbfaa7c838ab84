"""The Grafana dashboards. `python -m dashboards.generate` writes them to grafana/."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from storage.tables.records import CALLS

FOLDER = Path(__file__).parent / "grafana"

_SOURCE = {"type": "prometheus", "uid": "${source}"}
_GRID_WIDTH = 24
_WHOLE_PERIOD, _AT_A_TIME = "$__range", "$__rate_interval"


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    queries: Mapping[str, str]
    """By legend."""
    description: str = ""
    kind: str = "timeseries"
    stacked: bool = False
    alarm_below: float | None = None


def _sum(function: str, window: str, series: str, by: str) -> str:
    return f"sum{f' by ({by}) ' * bool(by)}({function}(toolweir_{series}[{window}]))"


def rate(series: str, by: str = "") -> str:
    return _sum("rate", _AT_A_TIME, series, by)


def total(series: str, by: str = "") -> str:
    return _sum("increase", _WHOLE_PERIOD, series, by)


def per_minute(series: str, by: str = "") -> str:
    return f"60 * {rate(series, by)}"


def mean(histogram: str, by: str) -> str:
    return f"{rate(f'{histogram}_sum', by)} / {rate(f'{histogram}_count', by)}"


def percentiles(histogram: str, by: str = "", percents: tuple[int, ...] = (50, 95)) -> dict[str, str]:
    buckets = rate(f"{histogram}_bucket", ", ".join(filter(None, ["le", by])))
    return {
        f"{{{{{by}}}}} " * bool(by) + f"p{p}": f"histogram_quantile({p / 100}, {buckets})" for p in percents
    }


def stat(title: str, unit: str, query: str, description: str = "", alarm_below: float | None = None) -> Panel:
    return Panel(title, unit, {title: query}, description, "stat", alarm_below=alarm_below)


def ranking(title: str, unit: str, legend: str, query: str, description: str = "") -> Panel:
    return Panel(title, unit, {legend: f"sort_desc(topk(12, {query}))"}, description, "bargauge")


def _calls(categories: str) -> str:
    return total(f'calls_total{{category=~"{categories}"}}')


def _seconds_a_token(by: str = "") -> str:
    return f"({total('timed_prefill_seconds_total', by)} / ({total('timed_prefill_tokens_total', by)} > 0))"


# These have the report's definitions, and a test holds them to its figures.
_CACHED = total('tokens_total{type="cached"}')
_CACHE_HITS = f"{_CACHED} / ({total('cache_reported_tokens_total')} > 0)"
_AVOIDED, _ADDED = (total(f"{way}_prefill_tokens_total", "upstream") for way in ("avoided", "added"))
_NET = f"({_AVOIDED} - {_ADDED})"
_HAS_PROMPTS = total("context_tokens_count", "upstream")
_NET_SECONDS = (
    f"sum({_NET} * {_seconds_a_token('upstream')} "
    f"or ({_NET} unless {_HAS_PROMPTS}) * on () group_left () {_seconds_a_token()})"
)
_NET_SAVED = stat(
    "Prefill avoided, in tokens",
    "short",
    f"sum{_NET}",
    "Against what agents would have sent, less our tools, reads and batches. Below zero, those cost more.",
)
_TIME_SAVED = stat("Prefill avoided, in time", "s", _NET_SECONDS, "At each upstream's measured rate.")
_DENIALS = stat("Denials", "short", _calls("denied"))
_LEFT = 'sent_bytes_total{remote="true"}'
_HIDDEN = total('warm_ups_total{purpose="batch", outcome="finished"}')
_DIGESTS = total("digests_total", "handler")

_OVERVIEW = [
    [
        _NET_SAVED,
        _TIME_SAVED,
        stat("Calls", "short", _calls("|".join(CALLS)), "Denials, probes and warm-ups are not calls."),
        stat("Failed calls", "short", _calls("failed")),
    ],
    [
        stat("Prefix cache hits", "percentunit", _CACHE_HITS, "Where a server gives a cache figure."),
        stat("Open calls", "short", "sum(toolweir_calls_in_flight)"),
        stat("Storage works", "bool_yes_no", "min(toolweir_storage_up)", alarm_below=1),
    ],
    [
        Panel(
            "Requests a minute",
            "short",
            {"{{category}}": per_minute("calls_total", "category")},
            stacked=True,
        ),
        Panel("Duration", "s", percentiles("request_duration_seconds", "upstream"), "Dots link to traces."),
    ],
    [
        Panel(
            "Time to first chunk",
            "s",
            percentiles("time_to_first_chunk_seconds", "upstream"),
            "Mostly prefill.",
        ),
        Panel("Toolweir's own time in a call", "s", percentiles("overhead_seconds", percents=(50, 95, 99))),
    ],
    [
        Panel(
            "Tokens a minute",
            "short",
            {"{{type}}": per_minute("tokens_total", "type")},
            "Input includes cached.",
        ),
        Panel(
            "Is the prefix cache holding?",
            "percentunit",
            {"{{upstream}}": mean("prefix_cache_hit_ratio", "upstream")},
            "How much of a conversation's last prompt the next call found cached. It should be 100%.",
        ),
    ],
    [
        Panel("Store size", "bytes", {"on disk": "max(toolweir_store_size_bytes)"}),
        Panel(
            "Faults a minute",
            "short",
            {
                "{{part}} failures": per_minute("storage_failures_total", "part"),
                "unplanned prefix breaks": per_minute('prefix_breaks_total{reason!="aged"}'),
                "spans lost": per_minute('exported_spans_total{result="failed"}'),
            },
        ),
    ],
]
_CONTEXT = [
    [
        _NET_SAVED,
        stat(
            "Digests would save",
            "bytes",
            total("possible_saved_bytes_total"),
            "In telemetry or advisory mode.",
        ),
        stat("Tool output", "bytes", total("tool_output_bytes_sum")),
        stat("Retrieved again", "bytes", total("retrieved_bytes_total")),
    ],
    [
        Panel(
            "What fills the context, in estimated tokens a minute",
            "short",
            {"{{part}}": per_minute("prompt_tokens_estimated_total", "part")},
            stacked=True,
        ),
        Panel("Prompt size, in tokens", "short", percentiles("context_tokens", percents=(50, 90, 95))),
    ],
    [
        ranking("Output by tool", "bytes", "{{tool}}", total("tool_output_bytes_sum", "tool")),
        ranking("What models were shown of it", "bytes", "{{tool}}", total("tool_shown_bytes_total", "tool")),
        ranking("What became of results", "short", "{{decision}}", total("tool_results_total", "decision")),
    ],
    [
        ranking(
            "Reads for each digest, by handler",
            "none",
            "{{handler}}",
            f"({total('retrievals_total', 'handler')} or 0 * {_DIGESTS}) / ({_DIGESTS} > 0)",
            "A handler whose digests are often followed by a read is leaving evidence out.",
        ),
        Panel(
            "Tool duration", "s", percentiles("tool_duration_seconds", "tool", (95,)), "From call to result."
        ),
    ],
    [
        stat("Batches", "short", total("batches_total"), "In each, old results became stubs."),
        stat(
            "Batches hidden by a warm-up",
            "percentunit",
            f"{_HIDDEN} / ({total('batches_total')} > 0)",
            "After the others, someone waited while the server read the prompt again.",
        ),
        stat("Time in warm-ups", "s", total("warm_up_seconds_total"), "For batches and for promotions."),
        stat(
            "Re-reads for each aged result",
            "none",
            f"{total('rereads_total')} / ({total('aged_results_total')} > 0)",
            "The model went back for what a stub no longer showed. These are ageing's misses.",
        ),
    ],
    [
        Panel(
            "What batches freed and cost, in estimated tokens a minute",
            "short",
            {
                "freed": per_minute("batch_freed_tokens_total"),
                "prefill": per_minute("batch_prefill_tokens_total"),
            },
        ),
        ranking("Batches by occasion", "short", "{{occasion}}", total("batches_total", "occasion")),
        ranking("Warm-ups", "short", "{{purpose}}: {{outcome}}", total("warm_ups_total", "purpose, outcome")),
    ],
]
_EDGE, _BY_EDGE = "{{caller}} → {{upstream}}", "caller, upstream"
_ROUTES = [
    [
        stat("The policy file is in force", "bool_yes_no", "min(toolweir_policy_valid)", alarm_below=1),
        _DENIALS,
        stat("Left this machine", "bytes", f"{total(_LEFT)} or vector(0)"),
        stat("Refused reloads", "short", total('policy_reloads_total{result="failed"}')),
    ],
    [
        Panel(
            "Requests by route, a minute",
            "short",
            {_EDGE: per_minute("requests_total", _BY_EDGE)},
            stacked=True,
        ),
        Panel(
            "Denials a minute",
            "short",
            {"{{reason}}": per_minute("policy_denials_total", "reason")},
            stacked=True,
        ),
    ],
    [
        ranking("Tokens by route", "short", _EDGE, total('tokens_total{type=~"input|output"}', _BY_EDGE)),
        ranking("What left this machine", "bytes", _EDGE, total(_LEFT, _BY_EDGE)),
        ranking(
            "Denials by route",
            "short",
            _EDGE + ": {{reason}}",
            total("policy_denials_total", f"{_BY_EDGE}, reason"),
        ),
    ],
    [
        ranking(
            "Tokens by model", "short", "{{model}}", total('tokens_total{type=~"input|output"}', "model")
        ),
        Panel("Reloads a minute", "short", {"{{result}}": per_minute("policy_reloads_total", "result")}),
    ],
]
_DASHBOARDS = {
    "overview": ("Overview", _OVERVIEW),
    "context": ("Context and tool output", _CONTEXT),
    "routes": ("Routes and policy", _ROUTES),
}


def _panel(panel: Panel) -> dict[str, Any]:
    over_time = panel.kind == "timeseries"
    steps: list[dict[str, Any]] = [{"color": "blue", "value": None}]
    if panel.alarm_below is not None:
        steps = [{"color": "red", "value": None}, {"color": "green", "value": panel.alarm_below}]
    defaults: dict[str, Any] = {"unit": panel.unit, "thresholds": {"mode": "absolute", "steps": steps}}
    options: dict[str, Any] = {"reduceOptions": {"calcs": ["lastNotNull"]}}
    if over_time:
        stacking = {"mode": "normal" if panel.stacked else "none"}
        defaults |= {"min": 0, "custom": {"fillOpacity": 30 if panel.stacked else 8, "stacking": stacking}}
        options = {"tooltip": {"mode": "multi", "sort": "desc"}}
    elif panel.kind == "bargauge":
        defaults |= {"min": 0}
        options |= {"orientation": "horizontal", "displayMode": "basic"}
    targets = [
        {
            "refId": chr(ord("A") + number),
            "expr": query,
            "legendFormat": legend,
            "instant": not over_time,
            "range": over_time,
            "exemplar": "_seconds_bucket" in query,
        }
        for number, (legend, query) in enumerate(panel.queries.items())
    ]
    return {
        "type": panel.kind,
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
        "targets": targets,
    }


def _laid_out(rows: list[list[Panel]]) -> Iterator[dict[str, Any]]:
    top = 0
    for row_number, row in enumerate(rows, 1):
        width, height = _GRID_WIDTH // len(row), 4 if row[0].kind == "stat" else 8
        for number, panel in enumerate(row):
            place = {"x": number * width, "y": top, "w": width, "h": height}
            yield {"id": 10 * row_number + number, "gridPos": place} | _panel(panel)
        top += height


def files() -> dict[str, str]:
    siblings: dict[str, object] = {
        "type": "dashboards",
        "title": "Toolweir",
        "tags": ["toolweir"],
        "icon": "",
    }
    siblings |= {
        "tooltip": "",
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
    }
    dashboards = {
        name: {
            "uid": f"toolweir-{name}",
            "title": f"Toolweir: {title}",
            "tags": ["toolweir"],
            "schemaVersion": 42,
            "graphTooltip": 1,
            "refresh": "30s",
            "time": {"from": "now-6h", "to": "now"},
            "links": [siblings],
            "templating": {
                "list": [{"name": "source", "label": "Source", "type": "datasource", "query": "prometheus"}]
            },
            "panels": list(_laid_out(rows)),
        }
        for name, (title, rows) in _DASHBOARDS.items()
    }
    return {
        f"{name}.json": json.dumps(each, indent=1, ensure_ascii=False) + "\n"
        for name, each in dashboards.items()
    }


if __name__ == "__main__":
    for file, text in files().items():
        (FOLDER / file).write_text(text, encoding="utf-8")
