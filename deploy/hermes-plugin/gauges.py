"""How much the model read in each session's last call, and whether Hermes goes by that."""

import json
import re
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from . import hermes_config
from .history import calls_of, text_of

# A gateway serves sessions for months.
_REMEMBERED_SESSIONS = 256
_CHARACTERS_PER_TOKEN = 4
# About what is left of a result that the proxy has aged.
_STUB_CHARACTERS = 200
_LAST_VERSION_TO_ESTIMATE = (0, 19)


class Gauge:
    """It belongs to a session and not to an engine, since a gateway may make a new agent for each turn."""

    def __init__(self) -> None:
        self.tokens = 0
        """As the server reported it. Where it has not, the least that the proxy could bring the prompt to."""
        self.engines: weakref.WeakSet[object] = weakref.WeakSet()
        self._model: object = None

    def measure_for(self, model: object) -> None:
        """The proxy must have its chance again on another model or window."""
        if model != self._model:
            self._model, self.tokens = model, 0


class Gauges:
    def __init__(self) -> None:
        # A gauge lasts for as long as an engine holds it, or it is among the recent ones.
        self._by_session: weakref.WeakValueDictionary[str, Gauge] = weakref.WeakValueDictionary()
        self._recent: deque[Gauge] = deque(maxlen=_REMEMBERED_SESSIONS)
        self._lock = threading.Lock()  # Subagents start in parallel.

    def attach(self, engine: object, session_id: str) -> Gauge:
        with self._lock:
            gauge = self._by_session.setdefault(session_id, Gauge())
            gauge.engines.add(engine)
            if gauge in self._recent:
                self._recent.remove(gauge)
            self._recent.append(gauge)
        return gauge

    def note_turn(self, session_id: str, history: Sequence[Any]) -> None:
        """A resumed session has no reading until its first call."""
        if (gauge := self._by_session.get(session_id)) and not gauge.tokens:
            gauge.tokens = _least_tokens(history)

    def note_call(self, session_id: str, request: dict[str, Any]) -> None:
        """This reading stands only if the reply reports no usage."""
        if gauge := self._by_session.get(session_id):
            gauge.tokens = _least_tokens(request.get("messages") or (), request.get("tools"))

    def window(self, session_id: str) -> int:
        """As Hermes takes it to be. Only our engine is told, so without that this is 0."""
        gauge = self._by_session.get(session_id)
        engines = [*gauge.engines] if gauge else []
        return max((int(getattr(each, "context_length", 0) or 0) for each in engines), default=0)

    def goes_by_usage(self, session_id: str) -> bool:
        """False if Hermes will compact by its own estimate of its history, whatever the proxy does."""
        if (gauge := self._by_session.get(session_id)) and gauge.engines:
            return True
        if not hermes_config.compacts():
            return True
        version = tuple(map(int, re.findall(r"\d+", hermes_config.version())[:2]))
        # Where ours is selected and is not running, Hermes has fallen back on its built-in compressor.
        is_built_in = hermes_config.engine() in (hermes_config.BUILT_IN, hermes_config.OURS)
        return is_built_in and version > _LAST_VERSION_TO_ESTIMATE


def _least_tokens(messages: Sequence[Any], tools: object = None) -> int:
    characters = len(json.dumps(tools, default=str)) if tools else 0
    for message in messages:
        if isinstance(message, dict):
            size = len(text_of(message))
            characters += min(size, _STUB_CHARACTERS) if message.get("role") == "tool" else size
            characters += sum(len(arguments) for _, _, arguments in calls_of(message))
    return characters // _CHARACTERS_PER_TOKEN
