"""Finds the names that the agent took from a result, and whether the model would still have seen them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from interceptors.dialects.base import Message, Role
from interceptors.outputs.names import names_in
from proxy.cli.audit.agent import Entry


@dataclass(frozen=True, slots=True)
class Use:
    name: str
    source: Entry
    """The latest result that has it."""
    is_hidden: bool


class Uses:
    """Only a name's first use counts. After that, the agent's own call shows it."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def in_reply(self, reply: Message, history: Sequence[Entry], shown: Sequence[Entry]) -> Iterator[Use]:
        names = {name for call in reply.calls for name in names_in(call.arguments)} - self._used
        self._used |= names
        for name in sorted(names):
            holders = [entry for entry in history if holds(entry, name)]
            if holders and all(entry.message.role is Role.TOOL for entry in holders):
                yield Use(name, holders[-1], not any(holds(entry, name) for entry in reversed(shown)))


def holds(entry: Entry, name: str) -> bool:
    """As a whole word: `unit_12` is not in `unit_123`."""
    message = entry.message
    if message.results:
        return any(_has_word(part.text, name) for part in message.results)
    return _has_word(message.text, name) or any(_has_word(call.arguments, name) for call in message.calls)


def _has_word(text: str, name: str) -> bool:
    start = text.find(name)
    while start >= 0:
        before, after = text[max(start - 2, 0) : start], text[start + len(name) : start + len(name) + 1]
        # In JSON, the letter before it may be that of an escape.
        if not after.isalnum() and not (before[-1:].isalnum() and name[0].isalnum() and before[0] != "\\"):
            return True
        start = text.find(name, start + 1)
    return False
