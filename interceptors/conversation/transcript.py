"""What ;;eval keeps of a conversation. It judges nothing, and the same input gives the same record."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interceptors.dialects.base import Message, Role, ToolCall, ToolResult
from interceptors.formats.envelope import digest_in
from interceptors.outputs.recognition import artifacts_named
from storage.artifacts.originals import ID_PATTERN, shortest_id
from storage.store import Store
from storage.tables.evals import Turn
from storage.tables.pins import Pin
from storage.text import to_text

_MESSAGES = 24


class _Room(NamedTuple):
    """For one message: its calls or results, and the characters of each part."""

    calls: int | None
    text: int
    arguments: int
    result: int


_EXCERPT = _Room(16, 3000, 1000, 2000)
_WHOLE = _Room(None, 200_000, 200_000, 200_000)


class Transcript:
    """This uses storage, so it blocks."""

    def __init__(
        self,
        store: Store,
        messages: Sequence[Message],
        conversation: str,
        owners: Sequence[str],
        mask: Callable[[str], str],
    ) -> None:
        """It names only artifacts that one of the callers in `owners` was granted."""
        self._store, self._conversation, self._owners, self._mask = store, conversation, owners, mask
        self._messages = [each for each in messages if each.text or each.role is not Role.SYSTEM]
        self._calls = {call.id: call for message in messages for call in message.calls}
        self._stored = self._readable(
            [name for message in messages for result in message.results for name in self._quoted_in(result)]
        )

    def summary(self, other_artifacts: Sequence[str]) -> dict[str, Any]:
        spoken = [message for message in self._messages if message.role is not Role.SYSTEM]
        recent, earlier = spoken[-_MESSAGES:], spoken[:-_MESSAGES]
        # A long run of tool calls must not push out the request that they served.
        if not any(map(_is_request, recent)):
            recent = [*filter(_is_request, earlier)][-1:] + recent
        return {
            "artifacts": sorted(self._stored | self._readable(other_artifacts)),
            "whole_messages": len(self._messages),
            "earlier_messages": len(spoken) - len(recent),
            "turns": [self._turn(message, _EXCERPT) for message in recent],
        }

    def whole(self) -> list[Turn]:
        return [self._turn(message, _WHOLE) for message in self._messages]

    def _readable(self, ids: Sequence[str]) -> set[str]:
        distinct = sorted(set(ids))
        return {name for owner in self._owners for name in self._store.artifacts.use(owner, distinct)}

    def _turn(self, message: Message, room: _Room) -> Turn:
        calls = [
            {
                "tool": self._clipped(call.name, 200),
                "arguments": self._clipped(call.arguments, room.arguments),
            }
            for call in message.calls[: room.calls]
        ]
        results = [self._result(each, room) for each in message.results[: room.calls]]
        parts = {"text": self._clipped(message.text, room.text), "calls": calls, "results": results}
        return {"role": str(message.role)} | {name: part for name, part in parts.items() if part}

    def _result(self, result: ToolResult, room: _Room) -> dict[str, Any]:
        """The text is what the model was shown, which is what a reviewer must judge it by."""
        own, *_ = quoted = self._quoted_in(result)
        digests = self._digests_of(own) if own in self._stored else []
        shown = digest_in(to_text(digests[-1].value)) if digests else result.text
        return {
            "tool": self._clipped(self._call_of(result).name, 200),
            "size": result.size,
            "artifacts": sorted(self._stored.intersection(quoted)),
            # These are another caller's, or not stored yet. Pruning and forgetting must find this text too.
            "may_quote": sorted(set(quoted) - self._stored),
            "text": self._clipped(shown, room.result),
        }

    def _digests_of(self, artifact_id: str) -> list[Pin]:
        """An agent's session is no conversation of ours, so the latest digest has to stand in there."""
        store = self._store
        return store.digests_in(self._conversation, artifact_id) or store.pins.digests_of(artifact_id, 1)

    def _quoted_in(self, result: ToolResult) -> list[str]:
        """Its own id comes first. A retrieval's result quotes the artifact that its call names."""
        asked_for = ID_PATTERN.findall(self._call_of(result).arguments)
        return [shortest_id(result.sha256.hex()), *artifacts_named(result.text), *asked_for]

    def _call_of(self, result: ToolResult) -> ToolCall:
        return self._calls.get(result.call_id) or ToolCall(result.call_id, result.name, "")

    def _clipped(self, text: str, limit: int) -> str:
        text = self._mask(text)
        if len(text) <= limit:
            return text
        return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-limit // 2 :]}"


def _is_request(message: Message) -> bool:
    return message.role is Role.USER and bool(message.text)
