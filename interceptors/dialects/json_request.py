"""What the dialects' requests share: a JSON object with a list of history entries, and a list of tools."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from interceptors.dialects.base import Message, Role, ToolDefinition, ToolResult
from interceptors.dialects.entries import Entry, entries_in
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object, as_text

CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")


class JsonRequest(abc.ABC):
    history_field = "messages"

    def __init__(self, fields: Mapping[str, bytes]) -> None:
        self._fields = dict(fields)
        self._sent_entries = self._split_history()
        self._entries: list[bytes] = list(self._sent_entries)
        self._restored: dict[int, Sequence[bytes]] = {}
        self._edited = False

        self.messages: list[Message] = []
        self._spans: list[range] = []
        """The entries that make up each message."""
        self.model = as_text(self._field("model"))
        self.streamed = self._field("stream") is True
        self._sent_tools = listed = [as_object(tool) for tool in as_list(self._field("tools"))]
        self.tool_names = [self._name_of(tool) for tool in listed] or None
        self.tool_sizes = [len(exact_json.dump(tool)) for tool in listed]

    @property
    def tools(self) -> list[ToolDefinition]:
        return [definition for tool in self._sent_tools if (definition := self._read_tool(tool))]

    def replace_result(self, result: ToolResult, text: str) -> None:
        index, *path = result.position
        sent, current = self._sent_entries[int(index)], self._entries[int(index)]
        asked, outcome = sent.edit
        if current is not sent or asked != (path, text):
            outcome = _replaced(current, path, exact_json.dump(text))
        if current is sent:
            sent.edit = (path, text), outcome
        self._entries[int(index)] = outcome
        self._edited = True

    def drop_results(self, parts: Sequence[ToolResult], instead: str) -> None:
        if not parts:
            return
        index, *path = parts[0].position[:-2]
        items: list[bytes | None] = [*exact_json.items(_at(self._entries[int(index)], path))]
        for *_, number, name in (part.position for part in parts):
            fields = exact_json.members(items[int(number)] or b"{}")
            # The last part always stays, since a client moves its cache marker to it and away again.
            droppable = fields.keys() <= {"type", "text", *CACHE_MARKERS} and int(number) < len(items) - 1
            said = exact_json.join_members(fields | {str(name): exact_json.dump(instead)})
            items[int(number)] = None if droppable else said
        kept = exact_json.join_items(filter(None, items))
        self._entries[int(index)] = _replaced(self._entries[int(index)], path, kept)
        self._edited = True

    def add_tools(self, tools: Sequence[ToolDefinition]) -> None:
        added = [exact_json.dump(self._write_tool(tool)) for tool in tools]
        self.set_fields({"tools": exact_json.join_items(exact_json.items(self._fields["tools"]) + added)})

    def replace_tools(self, tools: Mapping[str, ToolDefinition]) -> None:
        listed = exact_json.items(self._fields["tools"])
        for index, name in enumerate(self.tool_names or ()):
            if name in tools:
                markers = {
                    k: v for k, v in exact_json.load_object(listed[index]).items() if k in CACHE_MARKERS
                }
                listed[index] = exact_json.dump(self._write_tool(tools[name]) | markers)
        self.set_fields({"tools": exact_json.join_items(listed)})

    def set_fields(self, fields: Mapping[str, bytes | None]) -> None:
        self._fields = {
            name: value for name, value in {**self._fields, **fields}.items() if value is not None
        }
        self._edited = True

    def without(self, indices: Collection[int]) -> Self:
        dropped = {entry for index in indices for entry in self._spans[index]}
        kept = [entry for index, entry in enumerate(self._entries) if index not in dropped]
        request = type(self)(self._fields | {self.history_field: exact_json.join_items(kept)})
        request._edited = True
        return request

    def append(self, entries: Sequence[bytes]) -> None:
        self._entries += entries
        self._edited = True

    def restore(self, index: int, entries: Sequence[bytes]) -> None:
        self._restored[index] = entries
        self._edited = True

    def edited_body(self) -> bytes | None:
        if not self._edited:
            return None
        entries = list(self._entries)
        for index in sorted(self._restored, reverse=True):
            reply, last = self._spans[index], index
            while last + 1 < len(self._spans) and self.messages[last + 1].role is Role.TOOL:
                last += 1
            end = self._spans[last].stop
            entries[reply.start : end] = self._merge(
                self._restored[index], entries[reply.start : reply.stop], entries[reply.stop : end]
            )
        history = (
            {} if entries == self._sent_entries else {self.history_field: exact_json.join_items(entries)}
        )
        return exact_json.join_members(self._fields | history)

    def _field(self, name: str) -> Any:
        return exact_json.peek(self._fields.get(name, b"null"))

    def _split_history(self) -> list[Entry]:
        return entries_in(self._fields.get(self.history_field, b""))

    def _history(self) -> list[dict[str, Any]]:
        return [entry.fields for entry in self._sent_entries]

    def _read_once(self, index: int, read: Callable[[int, dict[str, Any]], Message]) -> Message:
        """For a message that depends on no later entry. A known one has its results' hashes already."""
        entry = self._sent_entries[index]
        known = entry.read
        if known is None or known[0] is not type(self):
            entry.read = known = type(self), read(index, entry.fields)
        return known[1]

    def _read_each(self, read: Callable[[int, dict[str, Any]], Message]) -> None:
        self._one_entry_each([self._read_once(index, read) for index in range(len(self._entries))])

    def _one_entry_each(self, messages: list[Message]) -> None:
        self.messages, self._spans = messages, [range(n, n + 1) for n in range(len(messages))]

    def _name_of(self, tool: dict[str, Any]) -> str:
        return as_text(tool.get("name"))

    @abc.abstractmethod
    def _read_tool(self, tool: dict[str, Any]) -> ToolDefinition | None: ...

    @abc.abstractmethod
    def _write_tool(self, tool: ToolDefinition) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _merge(
        self, rounds: Sequence[bytes], delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        """Hidden rounds, in place of the client's copy of the reply, with the client's results for it."""


def definition_in(fields: dict[str, Any], schema_key: str = "parameters") -> ToolDefinition:
    return ToolDefinition(
        as_text(fields.get("name")), as_text(fields.get("description")), as_object(fields.get(schema_key))
    )


def unmarked(part: dict[str, Any]) -> bytes:
    """Clients move cache markers from turn to turn, which is no edit."""
    return exact_json.dump({name: value for name, value in part.items() if name not in CACHE_MARKERS})


def _at(raw: bytes, path: Sequence[int | str]) -> bytes:
    for step in path:
        raw = exact_json.items(raw)[step] if isinstance(step, int) else exact_json.members(raw)[step]
    return raw


def _replaced(raw: bytes, path: Sequence[int | str], value: bytes) -> bytes:
    if not path:
        return value
    step, *rest = path
    if isinstance(step, int):
        items = exact_json.items(raw)
        items[step] = _replaced(items[step], rest, value)
        return exact_json.join_items(items)
    members = exact_json.members(raw)
    return exact_json.join_members(members | {step: _replaced(members[step], rest, value)})
