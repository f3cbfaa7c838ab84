"""A Chat Completions request: where its results and tools sit, and how to edit them in place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from interceptors.dialects.base import History, Message, OwnReply, Reply, Role, ToolResult
from interceptors.dialects.chat import wire
from interceptors.dialects.reading import as_objects
from interceptors.dialects.request import (
    CACHE_MARKERS,
    ModelRequest,
    in_call_order,
    is_structured,
    only,
    unmarked,
)
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text

_ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}
# Besides OpenAI's own, those of llama.cpp and vLLM.
_CONSTRAINTS = ("response_format", "json_schema", "grammar", "structured_outputs", "guided_json")


class ChatRequest(ModelRequest):
    most_tools = 128

    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        super().__init__(fields, history)
        has_old_tools = self._field("functions") and not self.tool_names
        self.allows_hidden_rounds = self._field("n") in (None, 1) and not has_old_tools
        self.max_tokens = as_count(self._field("max_completion_tokens") or self._field("max_tokens")) or None

    @property
    def wants_structure(self) -> bool:
        return any(is_structured(self._field(name)) for name in _CONSTRAINTS)

    def own_reply(self, text: str) -> OwnReply:
        with_usage = as_object(self._field("stream_options")).get("include_usage") is True
        return wire.own_reply(self.model, text, streamed=self.streamed, with_usage=with_usage)

    def encode_round(self, reply: Reply, answers: Sequence[str]) -> list[bytes]:
        turn = self._with_reasoning_key({**reply.turn, "role": "assistant"})
        # Some servers refuse a result without its tool's name, and others one with it. We follow the client.
        theirs = (result for message in reversed(self.messages) for result in message.results)
        are_named = any(result.name for result in islice(theirs, 1))
        results = (
            {"role": "tool", "tool_call_id": call.id, "content": answer}
            | ({"name": call.name} if are_named else {})
            for call, answer in zip(reply.hidden_calls, answers, strict=True)
        )
        return [exact_json.dump(entry) for entry in (turn, *results)]

    def _read_from(self, start: int) -> Iterator[tuple[range, Message]]:
        return ((range(n, n + 1), _read_message(n, entry)) for n, entry in self._entries_from(start))

    def _capped_at_one_token(self) -> dict[str, bytes | None]:
        name = "max_completion_tokens" if "max_completion_tokens" in self._fields else "max_tokens"
        return self._uncapped() | {name: b"1"}

    def _uncapped(self) -> dict[str, bytes | None]:
        return {"max_tokens": None, "max_completion_tokens": None}

    def _portable(self, entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("role") != "assistant":
            return entry
        turn = only(entry, "role", "content", "tool_calls")
        if isinstance(turn.get("content"), list):
            turn["content"] = wire.read_text(turn["content"])
        if calls := as_list(turn.get("tool_calls")):
            turn["tool_calls"] = [only(as_object(call), "id", "type", "function", "custom") for call in calls]
        return self._with_reasoning_key(turn)

    def _with_reasoning_key(self, turn: dict[str, Any]) -> dict[str, Any]:
        """If the client sends reasoning back, DeepSeek wants the key even where the model did not think."""
        sends_it = any(b'"reasoning_content"' in entry for entry in self._sent_entries)
        return turn | {"reasoning_content": turn.get("reasoning_content") or ""} if sends_it else turn

    def _merge(
        self, rounds: Sequence[bytes], delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        """The last turn gets the client's cache markers, and the client's results join ours."""
        last = max(
            n for n, entry in enumerate(rounds) if exact_json.load_object(entry).get("role") == "assistant"
        )
        turn, client_copy = exact_json.load_object(rounds[last]), exact_json.load_object(delivered[0])
        calls = [wire.read_call(call).id for call in as_list(turn.get("tool_calls"))]
        edits = _markers_for(turn, client_copy) | _repairs_for(turn, client_copy)
        following = in_call_order(calls, rounds[last + 1 :], results, "tool_call_id")
        return [*rounds[:last], exact_json.dump(turn | edits) if edits else rounds[last], *following]


def _read_message(index: int, message: dict[str, Any]) -> Message:
    role = _ROLES.get(as_text(message.get("role")), Role.USER)
    content = message.get("content")
    texts: dict[tuple[int | str, ...], str] = (
        {(index, "content"): content} if isinstance(content, str) else {}
    )
    attachments = []
    for number, part in enumerate(as_objects(content)):
        if isinstance(part.get("text"), str):
            texts[index, "content", number, "text"] = part["text"]
        elif role is not Role.ASSISTANT:  # an assistant's other parts are its reasoning
            attachments.append(unmarked(part))

    if role is Role.TOOL:
        call_id, name = as_text(message.get("tool_call_id")), as_text(message.get("name"))
        results = [ToolResult(position, call_id, name, text) for position, text in texts.items()]
        return Message(role, results=results, attachments=attachments)
    calls = [wire.read_call(call) for call in as_list(message.get("tool_calls"))]
    return Message(role, "".join(texts.values()), calls, attachments=attachments)


def _repairs_for(turn: dict[str, Any], delivered: dict[str, Any]) -> dict[str, Any]:
    """Hermes mends a call's name and arguments before it runs it. A server may refuse the broken ones."""

    def meaning(call: object) -> tuple[str, str]:
        made = wire.read_call(call)
        return made.name, made.meaning

    as_run = {wire.read_call(call).id: as_object(call) for call in as_list(delivered.get("tool_calls"))}
    made = as_list(turn.get("tool_calls"))
    calls = [
        call
        if meaning(ran := as_run.get(wire.read_call(call).id, call)) == meaning(call)
        else as_object(call) | ran
        for call in made
    ]
    return {"tool_calls": calls} if calls != made else {}


def _markers_for(turn: dict[str, Any], delivered: dict[str, Any]) -> dict[str, Any]:
    """The fields that give `turn` the cache markers that the client set on its own copy."""
    fields = {name: delivered[name] for name in CACHE_MARKERS if name in delivered}
    for part in as_objects(delivered.get("content")):
        if markers := {name: part[name] for name in CACHE_MARKERS if name in part}:
            text = as_text(turn.get("content"))
            fields |= {"content": [{"type": "text", "text": text, **markers}]} if text else markers
    return fields
