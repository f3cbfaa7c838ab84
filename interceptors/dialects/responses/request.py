"""A Responses request. One reply of the model's is a run of items: reasoning, text and calls."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from interceptors.dialects.base import History, Message, OwnReply, Reply, Role, ToolDefinition, ToolResult
from interceptors.dialects.reading import Part, as_objects
from interceptors.dialects.request import ModelRequest, definition_in, in_call_order, unmarked
from interceptors.dialects.responses import wire
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_text

_ROLES = {"assistant": Role.ASSISTANT, "system": Role.SYSTEM, "developer": Role.SYSTEM}
_HELD_BY_THE_SERVER = ("previous_response_id", "conversation", "background")


class ResponsesRequest(ModelRequest):
    history_field = "input"

    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        super().__init__(fields, history)
        self.messages.append(Message(Role.SYSTEM, as_text(self._field("instructions"))))
        self.max_tokens = as_count(self._field("max_output_tokens")) or None
        self.allows_hidden_rounds = not any(map(self._field, _HELD_BY_THE_SERVER))

    def own_reply(self, text: str) -> OwnReply:
        # A client that chains ids continues from ours, so it must be one that the server knows.
        earlier = as_text(self._field("previous_response_id"))
        return wire.own_reply(self.model, text, streamed=self.streamed, response_id=earlier)

    def encode_round(self, reply: Reply, answers: Sequence[str]) -> list[bytes]:
        # A server that stores nothing refuses a reasoning item that is no more than an id.
        stored = self._field("store") is not False
        items = [
            item
            for item in reply.turn["output"]
            if stored
            or item.get("type") != "reasoning"
            or item.get("encrypted_content")
            or item.get("content")
        ]
        items += [
            {"type": "function_call_output", "call_id": call.id, "output": answer}
            for call, answer in zip(reply.hidden_calls, answers, strict=True)
        ]
        return [*map(exact_json.dump, items)]

    def _split_history(self) -> list[bytes]:
        given = self._fields.get("input", b"[]")
        return exact_json.items(
            b'[{"role":"user","content":%b}]' % given if given.startswith(b'"') else given
        )

    def _read_from(self, start: int) -> Iterator[tuple[range, Message]]:
        for role, run in groupby(self._entries_from(start), lambda numbered: _role_of(numbered[1])):
            items = dict(run)
            if role is Role.ASSISTANT:
                yield range(min(items), max(items) + 1), _read_reply([*items.values()])
            else:
                yield from ((range(n, n + 1), _read_message(n, item)) for n, item in items.items())

    def _capped_at_one_token(self) -> dict[str, bytes | None]:
        return {"max_output_tokens": b"1", "store": b"false"}

    def _uncapped(self) -> dict[str, bytes | None]:
        return {"max_output_tokens": None}

    def _portable(self, entry: Part) -> Part | None:
        """An item's id refers to what its server has stored."""
        if entry.get("type") == "reasoning":
            return None
        return {name: value for name, value in entry.items() if name != "id"}

    def _name_of(self, tool: Part) -> str:
        return as_text(tool.get("name") or tool.get("type"))

    def _read_tool(self, tool: Part) -> ToolDefinition | None:
        return (
            definition_in(tool) if tool.get("type") == "function" and not tool.get("defer_loading") else None
        )

    def _write_tool(self, tool: ToolDefinition) -> Part:
        # A strict tool would need every one of its parameters.
        return {"type": "function", **tool.fields, "strict": False}

    def _merge(
        self, rounds: Sequence[bytes], _delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        items = [*map(exact_json.load_object, rounds)]
        end = max((n + 1 for n, item in enumerate(items) if _role_of(item) is not Role.TOOL), default=0)
        calls = [as_text(item.get("call_id")) for item in items[:end]]
        return [*rounds[:end], *in_call_order(calls, rounds[end:], results, "call_id")]


def _role_of(item: Part) -> Role:
    kind = as_text(item.get("type"))
    if kind.endswith("_call_output"):
        return Role.TOOL
    if kind == "reasoning" or kind.endswith(("_call", "_list_tools", "_approval_request")):
        return Role.ASSISTANT
    return _ROLES.get(as_text(item.get("role")), Role.USER)


def _read_reply(items: list[Part]) -> Message:
    calls = [call for item in items if (call := wire.read_call(item))]
    return Message(Role.ASSISTANT, wire.text_of(items), calls)


def _read_message(index: int, item: Part) -> Message:
    role = _role_of(item)
    parts = as_objects(item.get("output" if role is Role.TOOL else "content"))
    others = [unmarked(part) for part in parts if not ("text" in part or "stdout" in part)]
    if role is not Role.TOOL:
        return Message(role, wire.text_of([item]), attachments=others if "role" in item else [unmarked(item)])
    call_id = as_text(item.get("call_id") or item.get("id"))
    results = [
        ToolResult((index, "output", *path), call_id, "", text) for path, text in _texts(item.get("output"))
    ]
    return Message(role, results=results, attachments=others)


def _texts(output: object) -> Iterator[tuple[tuple[int | str, ...], str]]:
    if isinstance(output, str):
        yield (), output
    for number, part in enumerate(as_objects(output)):
        yield from (
            ((number, name), part[name])
            for name in ("text", "stdout", "stderr")
            if isinstance(part.get(name), str)
        )
