"""A past conversation, in one form whichever agent wrote it. It runs on through the agent's compactions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from interceptors.dialects.base import Role, ToolCall
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object, as_text


@dataclass
class Step:
    """A message, with the results of its calls."""

    role: Role
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[str, Sequence[str]] = field(default_factory=dict)
    """The parts of each, by the id of its call."""

    @property
    def entries(self) -> list[bytes]:
        """As Chat Completions messages."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls
        ]
        message = {"role": self.role.value, "content": self.text} | ({"tool_calls": calls} if calls else {})
        results = (
            {"role": "tool", "tool_call_id": name, "content": [{"type": "text", "text": t} for t in parts]}
            for name, parts in self.results.items()
        )
        return [*map(exact_json.dump, (message, *results))]


@dataclass
class Transcript:
    agent: str
    opening_bytes: int
    """What this agent's instructions and tools take as it is installed. No transcript has all of them."""
    steps: list[Step] = field(default_factory=list)
    is_signed: bool = False
    """It has thinking that the provider has signed, which rules out batches."""
    _calls: int = 0
    _waiting: dict[str, tuple[Step, str]] = field(default_factory=dict)

    def add(self, role: Role, content: object) -> Step:
        step = Step(role, "\n".join(texts_in(content)))
        if step.text or role is Role.ASSISTANT:
            self.steps.append(step)
        return step

    def add_call(self, reply: Step, call_id: object, tool: object, arguments: object) -> None:
        """It gets a new id, since some servers number their calls afresh in each reply."""
        self._calls += 1
        written = arguments if isinstance(arguments, str) else exact_json.dump_text(arguments or {})
        reply.calls.append(call := ToolCall(f"call_{self._calls}", as_text(tool) or "unknown", written))
        self._waiting[as_text(call_id)] = reply, call.id

    def add_result(self, call_id: object, content: object) -> None:
        """One that no call is waiting for is a copy, or belongs to an abandoned branch."""
        if waiting := self._waiting.pop(as_text(call_id), None):
            reply, own_id = waiting
            reply.results[own_id] = texts_in(content) or [""]


def texts_in(content: object) -> list[str]:
    """Every agent writes content as a string, or as blocks of which some have a `text`."""
    texts = [as_text(content), *(as_text(as_object(block).get("text")) for block in as_list(content))]
    return [*filter(None, texts)]
