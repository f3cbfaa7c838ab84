"""A Responses request. One reply of the model's is a run of items: reasoning, text and calls."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from interceptors.dialects.base import History, Message, OwnReply, Reply, Role, ToolDefinition, ToolResult
from interceptors.dialects.reading import Part, as_objects
from interceptors.dialects.request import (
    ModelRequest,
    definition_in,
    extended,
    in_call_order,
    is_structured,
    unmarked,
)
from interceptors.dialects.responses import wire
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_object, as_text

_ROLES = {"assistant": Role.ASSISTANT, "system": Role.SYSTEM, "developer": Role.SYSTEM}
_HELD_BY_THE_SERVER = ("previous_response_id", "conversation", "background")
_DECLARATION = "additional_tools"


class ResponsesRequest(ModelRequest):
    history_field = "input"
    most_tools = 128
    text_part = "input_text"
    _tools_entry: int
    _tools_path: list[int | str]

    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        super().__init__(fields, history)
        self.messages.append(Message(Role.SYSTEM, as_text(self._field("instructions"))))
        self.max_tokens = as_count(self._field("max_output_tokens")) or None
        tools_may_be_stored = self._field("prompt") and not self.tool_names
        self.allows_hidden_rounds = not (tools_may_be_stored or any(map(self._field, _HELD_BY_THE_SERVER)))

    @property
    def names_every_tool(self) -> bool:
        late = (b'"tool_search_output"', b'"additional_tools"')
        return super().names_every_tool and not any(
            mark in each for each in self._sent_entries for mark in late
        )

    @property
    def wants_structure(self) -> bool:
        return is_structured(as_object(self._field("text")).get("format"))

    @property
    def earlier_reply(self) -> str:
        return as_text(self._field("previous_response_id"))

    @property
    def may_be_continued_by_id(self) -> bool:
        return self._field("store") is not False

    def go_on_after(self, reply_id: str, entries: Sequence[bytes]) -> None:
        self.set_fields({"previous_response_id": exact_json.dump(reply_id)})
        self._opening = entries

    def own_reply(self, text: str) -> OwnReply:
        # A client that chains ids continues from ours, so it must be one that the server knows.
        return wire.own_reply(self.model, text, streamed=self.streamed, response_id=self.earlier_reply)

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
        hosted: set[str] = set()
        for role, run in groupby(self._entries_from(start), lambda numbered: _role_of(numbered[1], hosted)):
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

    def _listed_tools(self) -> list[Part]:
        """Codex has no `tools` for some models, and declares them in an item."""
        if listed := super()._listed_tools():
            return listed
        for index, entry in enumerate(self._sent_entries):
            item = exact_json.load_object(entry) if _DECLARATION.encode() in entry else {}
            if item.get("type") == _DECLARATION and (listed := as_objects(item.get("tools"))):
                self.lists_tools_in_history = True
                self._tools_entry, self._tools_path = index, ["tools"]
                for number, tool in enumerate(listed):
                    is_default = (tool.get("type"), tool.get("name")) == ("namespace", wire.DEFAULT_NAMESPACE)
                    if is_default and (members := as_objects(tool.get("tools"))):
                        self._tools_path += [number, "tools"]
                        return [*listed[:number], *members, *listed[number + 1 :]]
                return listed
        return []

    def _list_tools(self, added: Sequence[bytes]) -> None:
        if self.lists_tools_in_history:
            at = self._tools_entry
            self._entries[at], self._edited = extended(self._entries[at], self._tools_path, added), True
        else:
            super()._list_tools(added)

    def _refer_to(self, name: str) -> Part:
        return {"type": "function", "name": name}

    def _name_of(self, tool: Part) -> str:
        return as_text(tool.get("name") or tool.get("type"))

    def _read_tool(self, tool: Part) -> ToolDefinition | None:
        return (
            definition_in(tool) if tool.get("type") == "function" and not tool.get("defer_loading") else None
        )

    def _write_tool(self, tool: ToolDefinition) -> Part:
        # Without the key, this API would make it strict, and then it would need every parameter.
        return {"type": "function", **tool.fields, "strict": tool.strict}

    def _merge(
        self, rounds: Sequence[bytes], _delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        items = [*map(exact_json.load_object, rounds)]
        end = max(
            (n + 1 for n, item in enumerate(items) if item.get("type") != "function_call_output"), default=0
        )
        calls = [as_text(item.get("call_id")) for item in items[:end]]
        return [*rounds[:end], *in_call_order(calls, rounds[end:], results, "call_id")]


def _role_of(item: Part, hosted: set[str]) -> Role:
    """`hosted` collects the ids of the calls that the server ran. Their outputs are part of its reply."""
    kind, call_id = as_text(item.get("type")), as_text(item.get("call_id"))
    if wire.is_hosted(item) or call_id in hosted:
        hosted.update(filter(None, [call_id]))
        return Role.ASSISTANT
    if kind.endswith("_call_output"):
        return Role.TOOL
    if kind == "reasoning" or kind.endswith(("_call", "_list_tools", "_approval_request")):
        return Role.ASSISTANT
    return _ROLES.get(as_text(item.get("role")), Role.USER)


def _read_reply(items: list[Part]) -> Message:
    calls = [call for item in items if (call := wire.read_call(item))]
    return Message(Role.ASSISTANT, wire.text_of(items), calls)


def _read_message(index: int, item: Part) -> Message:
    role = _role_of(item, set())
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
