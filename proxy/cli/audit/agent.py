"""A stand-in for the agent. It keeps a history, and compacts it by one rule with Toolweir and without."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from interceptors.conversation.estimates import Scale
from interceptors.dialects.base import Message, Role
from interceptors.dialects.chat.request import ChatRequest
from interceptors.wire import exact_json
from proxy.cli.audit.transcript import Step

COMPACTS_AT = 0.9
"""The share of the window. The agents' own lie around it."""

# These are shares of the window too.
_KEPT_TAIL, _SUMMARY = 0.2, 0.03
# With less to gain, a prompt that can't shrink would be compacted at every turn.
_LEAST_DROPPED = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A message of a prompt."""

    raw: bytes
    message: Message
    size: int

    @classmethod
    def of(cls, raw: bytes) -> "Entry":
        [message] = ChatRequest({"messages": exact_json.join_items([raw])}).messages
        return cls(raw, message, message.size + sum(part.size for part in message.results))


@dataclass(frozen=True, slots=True)
class Prompt:
    """As the model reads it."""

    entries: Sequence[Entry]
    tools_bytes: int = 0
    """What Toolweir has added."""

    @property
    def size(self) -> int:
        return self.tools_bytes + sum([entry.size for entry in self.entries])

    @property
    def tokens(self) -> int:
        return Scale().of_text(self.size)

    def shared_with(self, earlier: "Prompt") -> int:
        """The bytes that a prefix cache has already."""
        shared = earlier.tools_bytes
        for own, other in zip(self.entries, earlier.entries, strict=False):
            if own.raw != other.raw:
                break
            shared += own.size
        return shared


class Agent:
    def __init__(self, window: int, relay: Callable[[Sequence[Entry]], Prompt] = Prompt) -> None:
        """`relay` makes the model's prompt from the history."""
        self.history: list[Entry] = []
        self.totals: Counter[str] = Counter()
        self.largest_prompt = 0
        self._window, self._relay = window, relay
        self._last = Prompt([])
        self._opening: int | None = None

    def ask(self) -> Prompt:
        """Like the real ones, it compacts by the server's last count, or after an overflow."""
        if self._opening is None:
            self._opening = len(self.history)
        if self._last.tokens >= COMPACTS_AT * self._window:
            self._compact()
        prompt = self._relay([*self.history])
        if prompt.tokens > self._window and self._compact():
            prompt = self._relay([*self.history])
        tokens, cached = prompt.tokens, Scale().of_text(prompt.shared_with(self._last))
        self.totals.update(prompt_tokens=tokens, prefill_tokens=tokens - cached)
        self.totals["overflows"] += tokens > self._window
        self._last, self.largest_prompt = prompt, max(self.largest_prompt, tokens)
        return prompt

    def _compact(self) -> bool:
        """It keeps the opening, a summary, the user's last words and the latest turns."""
        opening, rest = self.history[: self._opening], self.history[self._opening :]
        cut, size = len(rest), 0
        for place in reversed(range(len(rest))):
            size += rest[place].size
            if size > self._bytes(_KEPT_TAIL) and cut < len(rest):
                break
            cut = cut if rest[place].message.role is Role.TOOL else place
        asked = [entry for entry in (*opening, *rest) if entry.message.role is Role.USER][-1:]
        kept = [entry for entry in asked if entry in rest[:cut]]
        if Prompt(rest[:cut]).size - Prompt(kept).size < self._bytes(_LEAST_DROPPED):
            return False
        self.totals["compactions"] += 1
        # An assistant's message would seem a reply, and a user's would stand for the request in digests.
        summary = filler(f"Summary {self.totals['compactions']}", self._bytes(_SUMMARY))
        self.history = [*opening, summary, *kept, *rest[cut:]]
        return True

    def _bytes(self, share: float) -> int:
        return Scale().size_of_tool_output(share * self._window)


def filler(title: str, size: int) -> Entry:
    """Takes the room of a text that we don't have."""
    return Entry.of(Step(Role.SYSTEM, title.ljust(size)).entries[0])
