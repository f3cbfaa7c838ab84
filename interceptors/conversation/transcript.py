"""What ;;eval keeps of a conversation. It judges nothing, and the same input gives the same record."""

from collections.abc import Callable, Sequence
from typing import Any

from interceptors.dialects.base import Message, Role, ToolResult
from interceptors.formats.envelope import digest_in
from interceptors.outputs.recognition import artifacts_named
from storage.artifacts.originals import shortest_id
from storage.store import Store
from storage.text import to_text

_MESSAGES = 24
_CALLS = 16
_TEXT_CHARACTERS, _ARGUMENT_CHARACTERS, _RESULT_CHARACTERS = 3000, 1000, 2000


class Transcript:
    """This uses storage, so it blocks."""

    def __init__(self, store: Store, caller: str, mask: Callable[[str], str]) -> None:
        self._store = store
        self._caller = caller
        self._mask = mask

    def of(self, messages: Sequence[Message]) -> dict[str, Any]:
        spoken = [message for message in messages if message.role is not Role.SYSTEM]
        recent, earlier = spoken[-_MESSAGES:], spoken[:-_MESSAGES]
        # A long run of tool calls must not push out the request that they served.
        if not any(map(_is_request, recent)):
            recent = [*filter(_is_request, earlier)][-1:] + recent
        tools = {call.id: call.name for message in spoken for call in message.calls}
        turns = [self._turn(message, tools) for message in recent]
        named = (name for turn in turns for result in turn.get("results", ()) for name in result["artifacts"])
        return {
            "artifacts": sorted(set(named)),
            "earlier_messages": len(spoken) - len(recent),
            "turns": turns,
        }

    def _turn(self, message: Message, tools: dict[str, str]) -> dict[str, Any]:
        calls = [
            {
                "tool": self._clipped(call.name, 200),
                "arguments": self._clipped(call.arguments, _ARGUMENT_CHARACTERS),
            }
            for call in message.calls[:_CALLS]
        ]
        results = [
            self._result(each, tools.get(each.call_id, each.name)) for each in message.results[:_CALLS]
        ]
        parts = {"text": self._clipped(message.text, _TEXT_CHARACTERS), "calls": calls, "results": results}
        return {"role": str(message.role)} | {name: part for name, part in parts.items() if part}

    def _result(self, result: ToolResult, tool: str) -> dict[str, Any]:
        """The text is what the model was shown, which is what a reviewer must judge it by."""
        own = shortest_id(result.sha256.hex())
        stored = self._store.artifacts.use(self._caller, [own, *artifacts_named(result.text)])
        digests = self._store.pins.digests_of(own, 1) if own in stored else []
        shown = digest_in(to_text(digests[0].value)) if digests else result.text
        return {
            "tool": self._clipped(tool, 200),
            "size": result.size,
            "artifacts": sorted(stored),
            "text": self._clipped(shown, _RESULT_CHARACTERS),
        }

    def _clipped(self, text: str, limit: int) -> str:
        text = self._mask(text)
        if len(text) <= limit:
            return text
        return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-limit // 2 :]}"


def _is_request(message: Message) -> bool:
    return message.role is Role.USER and bool(message.text)
