"""An /api/chat request. Clients drop calls' ids, so calls go by their content and results by order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce

from interceptors.dialects.base import (
    History,
    Message,
    OwnReply,
    Reply,
    Role,
    ToolCall,
    ToolResult,
)
from interceptors.dialects.reading import Part, as_objects
from interceptors.dialects.request import ModelRequest
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text
from interceptors.wire.keys import key

_ROLES = {role.value: role for role in Role}


class OllamaRequest(ModelRequest):
    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        super().__init__(fields, history)
        self.streamed = self._field("stream") is not False
        self.max_tokens = as_count(as_object(self._field("options")).get("num_predict")) or None
        self.window = as_count(as_object(self._field("options")).get("num_ctx")) or None

    @property
    def wants_structure(self) -> bool:
        return bool(self._field("format"))

    def own_reply(self, text: str) -> OwnReply:
        head = {"model": self.model, "created_at": datetime.now(UTC).isoformat()}
        ending = {"done": True, "done_reason": "stop"}
        said, silent = ({"message": {"role": "assistant", "content": content}} for content in (text, ""))
        if not self.streamed:
            return OwnReply("application/json", exact_json.dump({**head, **said, **ending}))
        lines = ({**head, **said, "done": False}, {**head, **silent, **ending})
        return OwnReply("application/x-ndjson", b"".join(exact_json.dump(line) + b"\n" for line in lines))

    def encode_round(self, reply: Reply, answers: Sequence[str]) -> list[bytes]:
        made = {read_call(call).id: call for call in as_objects(reply.turn.get("tool_calls"))}
        results = []
        for call, answer in zip(reply.hidden_calls, answers, strict=True):
            given = made[call.id]
            result = {"role": "tool", "content": answer, "tool_name": read_call(given).name}
            results.append(result | ({"tool_call_id": given["id"]} if "id" in given else {}))
        return [*map(exact_json.dump, (reply.turn, *results))]

    def _read_from(self, start: int) -> Iterator[tuple[range, Message]]:
        waiting = reduce(_still_waiting, self._sent_messages, list[ToolCall]())
        for index, entry in self._entries_from(start):
            yield range(index, index + 1), (message := _read_message(index, entry, waiting))
            waiting = _still_waiting(waiting, message)

    def _capped_at_one_token(self) -> dict[str, bytes | None]:
        return self._predicting(b"1")

    def _uncapped(self) -> dict[str, bytes | None]:
        return self._predicting(b"-1")

    def _predicting(self, tokens: bytes) -> dict[str, bytes | None]:
        options = exact_json.members(self._fields["options"]) if self._field("options") else {}
        return {"options": exact_json.join_members(options | {"num_predict": tokens})}

    def _portable(self, entry: Part) -> Part:
        return {name: value for name, value in entry.items() if name != "thinking"}

    def _merge(
        self, rounds: Sequence[bytes], _delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        entries = [*map(exact_json.load_object, rounds)]
        last = max(n for n, entry in enumerate(entries) if entry.get("role") == "assistant")
        ours, theirs, ordered = list(range(last + 1, len(rounds))), list(results), []
        for call in as_objects(entries[last].get("tool_calls")):
            if ours and entries[ours[0]]["tool_name"] == read_call(call).name:
                ordered.append(rounds[ours.pop(0)])
            elif theirs:
                ordered.append(theirs.pop(0))
        return [*rounds[: last + 1], *ordered, *theirs]


def read_call(call: Part) -> ToolCall:
    function = as_object(call.get("function"))
    name, arguments = (
        as_text(function.get("name")),
        json.dumps(function.get("arguments") or {}, sort_keys=True),
    )
    return ToolCall(f"call_{key(name, arguments).hex()[:16]}", name, arguments)


def _still_waiting(waiting: list[ToolCall], message: Message) -> list[ToolCall]:
    """The calls that have no result yet, after this message."""
    waiting = list(message.calls if message.role is Role.ASSISTANT else waiting)
    for result in message.results:
        if answered := next((call for call in waiting if call.id == result.call_id), None):
            waiting.remove(answered)
    return waiting


def _read_message(index: int, entry: Part, waiting: list[ToolCall]) -> Message:
    role, text = _ROLES.get(as_text(entry.get("role")).lower(), Role.USER), as_text(entry.get("content"))
    images = [*map(exact_json.dump, as_list(entry.get("images")))]
    if role is not Role.TOOL:
        return Message(
            role, text, [read_call(as_object(call)) for call in as_list(entry.get("tool_calls"))], (), images
        )
    name = as_text(entry.get("tool_name") or entry.get("name"))
    call_id = next((call.id for call in waiting if name in ("", call.name)), "")
    return Message(role, results=[ToolResult((index, "content"), call_id, name, text)], attachments=images)
