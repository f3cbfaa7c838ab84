"""What model servers have said about themselves: a model's window, and whether they run it themselves."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from interceptors.policy.upstreams import Upstream
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text
from storage.recent import Recent

MODELS, PROPS = "/v1/models", "/props"
OLLAMA_MODELS, OLLAMA_LOADED, LM_STUDIO_MODELS = "/api/tags", "/api/ps", "/api/v0/models"

# Not `n_ctx_train` or `max_context_length`: a model may have been started with less than it could take.
_WINDOW_FIELDS = (
    "loaded_context_length",
    "n_ctx",
    "max_model_len",
    "context_length",
    "context_window",
    "max_input_tokens",
)
_ENGINES = frozenset(["llamacpp", "vllm", "sglang", "omlx", "tabbyapi", "koboldcpp"])
_REMEMBERED_MODELS = 512
# A local server that names no window has yet to load the model, so it is soon asked again.
_FRESH_SECONDS, _FRESH_WHILE_UNLOADED_SECONDS = 300, 20


@dataclass(frozen=True, slots=True)
class ServerFacts:
    window: int | None = None
    infers_locally: bool = False
    """It runs the model itself, so a request costs nothing but time."""
    learnt: float = field(default_factory=lambda: time.monotonic())

    @property
    def is_fresh(self) -> bool:
        is_unloaded = self.infers_locally and not self.window
        return time.monotonic() - self.learnt < (
            _FRESH_WHILE_UNLOADED_SECONDS if is_unloaded else _FRESH_SECONDS
        )


def facts_in(answers: Mapping[str, dict[str, Any]], model: str) -> ServerFacts:
    """`answers` has the JSON that each of the paths above gave, or nothing."""
    listed, studio = (_entry(answers.get(path, {}).get("data"), model) for path in (MODELS, LM_STUDIO_MODELS))
    installed, loaded = (
        _entry(answers.get(path, {}).get("models"), model) for path in (OLLAMA_MODELS, OLLAMA_LOADED)
    )
    slot = as_object(answers.get(PROPS, {}).get("default_generation_settings"))
    sources = (slot, loaded, studio, listed, as_object(listed.get("meta")))
    windows = (as_count(source.get(name)) for source in sources for name in _WINDOW_FIELDS)
    # Ollama also lists models that it passes on to its cloud.
    is_in_ollama = installed and not (
        installed.get("remote_host") or as_text(installed.get("name")).endswith("cloud")
    )
    is_local = (
        slot or is_in_ollama or "state" in studio or as_text(listed.get("owned_by")).lower() in _ENGINES
    )
    return ServerFacts(next(filter(None, windows), None), bool(is_local))


def _entry(listing: object, model: str) -> dict[str, Any]:
    """A server with one model serves it under any name."""
    entries = [*map(as_object, as_list(listing))]
    named = (
        each for each in entries if as_text(each.get("id") or each.get("name")) in (model, f"{model}:latest")
    )
    return next(named, entries[0] if len(entries) == 1 and "id" in entries[0] else {})


class KnownServers:
    def __init__(self) -> None:
        self._facts: Recent[tuple[str, str], ServerFacts] = Recent(_REMEMBERED_MODELS)

    def of(self, upstream: Upstream, model: str) -> ServerFacts | None:
        return self._facts.get(_name(upstream, model))

    def note(self, upstream: Upstream, model: str, facts: ServerFacts) -> None:
        """A window that is known stays, unless another is given."""
        self._facts.update(
            _name(upstream, model), lambda old: replace(facts, window=facts.window or (old or facts).window)
        )


def _name(upstream: Upstream, model: str) -> tuple[str, str]:
    return str(upstream), model[:200]  # A client chose it, at any length.
