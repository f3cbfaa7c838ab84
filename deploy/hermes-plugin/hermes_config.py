"""Hermes's settings for compaction, read as Hermes reads them. It passes none to a plugin's engine."""

import contextlib
import logging
import os
from typing import Any

import hermes_cli
from hermes_cli.config import load_config

log = logging.getLogger(__name__)

BUILT_IN, OURS = "compressor", "toolweir"


def version() -> str:
    return str(getattr(hermes_cli, "__version__", ""))


def engine() -> str:
    return str(_section("context").get("engine") or BUILT_IN)


def compacts() -> bool:
    return _is_true(_section("compression").get("enabled", True))


def compressor_arguments(model: str, provider: str) -> dict[str, Any]:
    """What Hermes would give its built-in compressor, apart from the model's own address and window."""
    given = _section("compression")
    return {
        "threshold_percent": _threshold(given, model, provider),
        "protect_first_n": max(0, int(given.get("protect_first_n", 3))),
        "protect_last_n": int(given.get("protect_last_n", 20)),
        "summary_target_ratio": float(given.get("target_ratio", 0.20)),
        "abort_on_summary_failure": _is_true(given.get("abort_on_summary_failure", False)),
        "max_tokens": _count(os.environ.get("HERMES_MAX_TOKENS") or _section("model").get("max_tokens")),
    }


def most_messages() -> int:
    """A gateway compacts a history of this length, whatever its size."""
    return _count(_section("compression").get("hygiene_hard_message_limit")) or 5000


def _threshold(given: dict[str, Any], model: str, provider: str) -> float:
    """Hermes has thresholds of its own for a few models, and no public way to ask for them."""
    threshold = float(given.get("threshold", 0.50))
    try:
        from agent import auxiliary_client as models

        may_raise = _is_true(given.get("codex_gpt55_autoraise", True))
        own = models._compression_threshold_for_model(model, provider, allow_codex_gpt55_autoraise=may_raise)
        only_raises = models._is_codex_gpt54_or_gpt55(model, provider) or models._is_codex_spark(
            model, provider
        )
    except (AttributeError, ImportError, TypeError):
        log.debug("This Hermes has no thresholds by model that Toolweir can read.")
        return threshold
    return threshold if own is None else float(max(own, threshold) if only_raises else own)


def _section(name: str) -> dict[str, Any]:
    section = load_config().get(name)
    return section if isinstance(section, dict) else {}


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes")


def _count(value: Any) -> int | None:
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, bool) and int(value) > 0:
            return int(value)
    return None
