"""Adds metrics up: over workers, where the client library's own way loses exemplars, or over names."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.samples import Sample

Rule = Callable[[float, float], float]


def _first(value: float, _other: float) -> float:
    return value


# Any other metric is summed.
_RULES: dict[str, Rule] = {
    "toolweir_policy_reloads": max,  # each worker makes every reload
    **dict.fromkeys(("toolweir_policy_valid", "toolweir_storage_up"), min),
    **dict.fromkeys(("process_start_time_seconds", "process_max_fds"), min),
    # These describe the one store, and the worker that is asked has just read them.
    **dict.fromkeys(("toolweir_store_artifacts", "toolweir_store_size_bytes"), _first),
    **dict.fromkeys(("toolweir_damaged_artifacts", "toolweir_damaged_ledgers"), _first),
}
_RUNNING_TOTAL = "toolweir_net_saved_bytes"  # a gauge only because it can fall
_NAMING_LABELS = ("caller", "upstream", "model", "alias", "tool")


@dataclass(frozen=True, slots=True)
class Collected:
    """What the library's encoders take."""

    families: Sequence[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def totals_in(families: Iterable[Metric]) -> list[Metric]:
    """Those that a worker's successor carries on."""
    return [family for family in families if family.type != "gauge" or family.name == _RUNNING_TOTAL]


def merged(parts: Iterable[Iterable[Metric]], *, of_one_worker: bool = False) -> list[Metric]:
    families: dict[str, Metric] = {}
    samples: dict[str, dict[object, Sample]] = {}
    for family in (family for part in parts for family in part):
        if family.name not in families:
            families[family.name] = Metric(family.name, family.documentation, family.type, family.unit)
        rule = operator.add if of_one_worker else _RULES.get(family.name, operator.add)
        known = samples.setdefault(family.name, {})
        for sample in family.samples:
            series = (sample.name, *sample.labels.items())
            known[series] = _combined(known[series], sample, rule) if series in known else sample
    for name, family in families.items():
        family.samples = list(samples[name].values())
    return list(families.values())


def anonymous(families: Iterable[Metric]) -> list[Metric]:
    """Totals that tell a caller nothing of who else there is, or of what they call."""
    unnamed = []
    for family in families:
        unnamed.append(copy := Metric(family.name, family.documentation, family.type, family.unit))
        for sample in (each for each in family.samples if not each.name.endswith("_created")):
            labels = {label: value for label, value in sample.labels.items() if label not in _NAMING_LABELS}
            copy.samples.append(Sample(sample.name, labels, sample.value))
    return merged([unnamed], of_one_worker=True)


def _combined(one: Sample, other: Sample, rule: Rule) -> Sample:
    exemplars = [exemplar for exemplar in (one.exemplar, other.exemplar) if exemplar]
    latest = max(exemplars, key=lambda exemplar: float(exemplar.timestamp or 0), default=None)
    return one._replace(value=rule(one.value, other.value), exemplar=latest)
