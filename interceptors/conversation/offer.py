"""Whether a conversation gets our tools. Tools come first in a prompt, so the answer must never change."""

from collections.abc import Mapping

from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.lazy_tools import LOAD, LazyTools
from interceptors.dialects.base import ModelRequest, ToolDefinition
from interceptors.outputs.tally import Tally
from interceptors.policy.outputs import Mode
from interceptors.policy.patterns import Patterns
from interceptors.retrieval.definitions import DEFINITIONS
from interceptors.wire import exact_json
from interceptors.wire.keys import key, key_of_keys
from interceptors.wire.tool_names import READ, SEARCH, ToolNames, declared_names
from storage.tables.pins import Pin, Pins

_OUR_FIELDS = [definition.fields for definition in DEFINITIONS]
_OUR_TOOLS = exact_json.dump(_OUR_FIELDS)
OUR_TOOLS_BYTES = len(_OUR_TOOLS)
_OUR_NAMES = frozenset([READ, SEARCH])
_NO_TOOLS = b"[]"


class ToolOffer:
    """Each request pins the decision under its history, and the next finds it under one of its prefixes.

    Two conversations can open with the same words. An opening's pin holds the latest decision for
    those words, so the first reply is pinned too, to tell them apart.
    """

    def __init__(self, request: ModelRequest, history: Dialogue, pins: Pins, tally: Tally) -> None:
        self.hidden_tools: frozenset[str] = frozenset()
        self.retrieval: ToolNames | None = ToolNames()
        """How a digest says to read more. None where the model would have no way to."""
        self.unbound: bytes | None = None
        """A new conversation's decision, which waits for `bind`."""
        self.lazy: LazyTools | None = None
        self._adds_retrieval = True
        self._request = request
        self._history = history
        self._pins = pins
        self._tally = tally

    @property
    def keys(self) -> list[bytes]:
        """Of the two pins that are nearly always enough."""
        wanted = self._history.replies and self._request.tool_names is not None
        return [key_of_keys("tools", place) for place in self._places[:2]] if wanted else []

    @property
    def _places(self) -> list[bytes]:
        """Where the decision may be pinned, the latest first."""
        history = self._history
        opening, *later = history.prompts
        return [history.tip, *reversed(later), next(iter(history.replies.values())), opening]

    def decide(self, mode: Mode, lazy_keep: Patterns | None, pinned: Mapping[bytes, bytes]) -> None:
        request = self._request
        names, possible = request.tool_names or (), request.allows_hidden_rounds
        declared = declared_names(names)
        self.retrieval = declared or (ToolNames() if possible else None)
        if request.tool_names is None:
            return
        self._adds_retrieval = not declared
        fresh = _OUR_TOOLS if mode.digests and possible else _NO_TOOLS
        if lazy_keep is not None and fresh != _NO_TOOLS:
            fresh = exact_json.dump([*_OUR_FIELDS, LOAD.fields | {"keep": lazy_keep.texts}])
        decision = self._pinned(fresh, pinned)
        if decision == _OUR_TOOLS and possible and not declared:  # as it nearly always is
            request.add_tools(DEFINITIONS)
            self._tally.prompt.schemas += OUR_TOOLS_BYTES
            self.hidden_tools = _OUR_NAMES
            return
        offered = {fields["name"]: fields for fields in exact_json.peek(decision)}
        if not (offered or declared):
            self.retrieval = None
        if not possible:
            # A call that we can't answer would reach the client, which is worse than a slow turn.
            if LOAD.name in offered or (offered and not declared):
                self._tally.prefix_breaks.append("tools_withdrawn")
            return

        loader = offered.pop(LOAD.name, None)
        tools = [] if declared else [ToolDefinition(**fields) for fields in offered.values()]
        if (
            loader
            and LOAD.name not in names
            and (lazy := LazyTools(request, Patterns(loader.pop("keep")))).outlines
        ):
            self.lazy = lazy
            request.replace_tools(lazy.outlines)
            self._tally.prompt.schemas -= lazy.saved_bytes
            tools.append(ToolDefinition(**loader))
        if tools:
            request.add_tools(tools)
            self._tally.prompt.schemas += len(exact_json.dump([tool.fields for tool in tools]))
        # A relay's digest gives the bare names, as it can't know the prefix that the client adds.
        bare = (READ, SEARCH) if declared else ()
        self.hidden_tools = frozenset([*bare, *(tool.name for tool in tools)]).difference(names)

    def bind(self, *places: bytes) -> None:
        """Pin a new conversation's decision to its opening, or to its first reply."""
        if self.unbound is not None:
            self._pins.replace([Pin(key("tools", place), self.unbound) for place in places])

    def _pinned(self, fresh: bytes, found: Mapping[bytes, bytes]) -> bytes:
        if not self._history.replies:
            self.unbound = self._counted(fresh)
            return fresh
        own, _ = keys = self.keys
        if not any(known in found for known in keys):
            keys = [key("tools", place) for place in self._places[2:]]
            found = self._pins.get(keys)
        if (decision := next((found[known] for known in keys if known in found), None)) is None:
            return self._pins.claim([Pin(own, self._counted(fresh))], were_missing=True).get(own, fresh)
        if own not in found:
            self._pins.carry_on(Pin(own, decision))
        return decision

    def _counted(self, decision: bytes) -> bytes:
        if decision != _NO_TOOLS and self._adds_retrieval:
            self._tally.injected_bytes += OUR_TOOLS_BYTES
        return decision
