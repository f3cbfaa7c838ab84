"""Whether a conversation gets our tools. Tools come first in a prompt, so the answer must never change."""

from dataclasses import asdict

from interceptors import exact_json
from interceptors.dialects.base import ModelRequest, ToolDefinition
from interceptors.history import History, key
from interceptors.outputs.settings import Mode
from interceptors.retrieval.definitions import DEFINITIONS, READ, SEARCH, ToolNames, declared_names
from interceptors.tally import Tally
from storage.pins import Pin, Pins

_OUR_TOOLS = exact_json.dump([asdict(definition) for definition in DEFINITIONS])
OUR_TOOLS_BYTES = len(_OUR_TOOLS)
_NO_TOOLS = b"[]"


class ToolOffer:
    """Each request pins the decision under its history, and the next finds it under one of its prefixes.

    Two conversations can open with the same words. An opening's pin holds the latest decision for
    those words, so the first reply is pinned too, to tell them apart.
    """

    def __init__(self, request: ModelRequest, history: History, pins: Pins, tally: Tally) -> None:
        self.hidden_tools: frozenset[str] = frozenset()
        self.retrieval: ToolNames | None = ToolNames()
        """How a digest says to read more. None where the model would have no way to."""
        self.unbound: bytes | None = None
        """A new conversation's decision, which waits for `bind`."""
        self._request = request
        self._history = history
        self._pins = pins
        self._tally = tally

    def decide(self, mode: Mode) -> None:
        request = self._request
        if declared := declared_names(request.tool_names or ()):
            self.retrieval = declared
            if request.allows_hidden_rounds:  # a relay's digest can't know the prefix that the client adds
                self.hidden_tools = frozenset([READ, SEARCH]).difference(request.tool_names or ())
            return
        if not request.allows_hidden_rounds:
            self.retrieval = None
        if request.tool_names is None:
            return

        pinned = self._pinned(_OUR_TOOLS if mode.digests and request.allows_hidden_rounds else _NO_TOOLS)
        tools = [ToolDefinition(**fields) for fields in exact_json.load(pinned)]
        if not tools:
            self.retrieval = None
        elif request.allows_hidden_rounds:
            request.add_tools(tools)
            self._tally.prompt.schemas += len(pinned)
            self.hidden_tools = frozenset(tool.name for tool in tools)
        else:
            # A call that we can't answer would reach the client, which is worse than a slow turn.
            self._tally.prefix_breaks.append("tools_withdrawn")

    def bind(self, first_reply: bytes) -> None:
        if self.unbound is not None:
            self._pins.replace([Pin(key("tools", first_reply), self.unbound)])

    def _pinned(self, fresh: bytes) -> bytes:
        history = self._history
        own = key("tools", history.tip)
        if not history.replies:
            if self._pins.get([own]).get(own) != fresh:
                self._pins.replace([Pin(own, fresh)])
            self.unbound = self._counted(fresh)
            return fresh

        opening, *later = history.prompts
        latest_first = [*reversed(later), next(iter(history.replies.values())), opening]
        keys = [own, *(key("tools", earlier) for earlier in latest_first)]
        found = self._pins.get(keys[:2])  # nearly always enough
        found = found or self._pins.get(keys[2:])
        decision = next((found[known] for known in keys if known in found), None) or self._counted(fresh)
        return decision if own in found else self._pins.claim([Pin(own, decision)]).get(own, decision)

    def _counted(self, decision: bytes) -> bytes:
        if decision != _NO_TOOLS:
            self._tally.injected_bytes += len(decision)
        return decision
