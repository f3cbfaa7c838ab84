"""Reads the messages of Hermes's history, which have the form of Chat Completions."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Message = dict[str, Any]


class Call(NamedTuple):
    id: str
    tool: str
    arguments: str


def text_of(message: Message) -> str:
    """Without any images."""
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def calls_of(message: Message) -> Iterator[Call]:
    for made in message.get("tool_calls") or ():
        if isinstance(made, dict) and isinstance(function := made.get("function"), dict):
            yield Call(str(made.get("id")), str(function.get("name")), str(function.get("arguments") or ""))


def results_in(messages: Sequence[Message]) -> Iterator[tuple[int, Call]]:
    """Each result's place, with its call. Local servers repeat ids, so that is the latest with its id."""
    calls: dict[str, Call] = {}
    for at, message in enumerate(messages):
        calls |= {call.id: call for call in calls_of(message)}
        if message.get("role") == "tool":
            call_id = str(message.get("tool_call_id"))
            yield at, calls.get(call_id) or Call(call_id, str(message.get("name") or "tool"), "")
