"""A request to a model. In every dialect it is a JSON object with a list of history entries, and of tools."""

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self

from interceptors.dialects.base import (
    History,
    Message,
    OwnReply,
    Replacement,
    Reply,
    Role,
    ToolDefinition,
    ToolResult,
)
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object, as_text

CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")


class ModelRequest(abc.ABC):
    """Edits touch what they name, and every other value stays exact."""

    history_field = "messages"
    allows_hidden_rounds = True
    most_tools: int | None = None
    """The longest list that the API's own servers take. Others take more."""
    mixes_strict_tools = False
    """Whether every server takes strict and plain tools in one list."""
    lists_tools_in_history = False
    text_part = "text"
    """The type of a part of a user's message."""
    max_tokens: int | None
    window: int | None = None
    """Where the request itself chooses one."""

    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        """From a body's members, whose `history` may be known. Raises ValueError if they are no request."""
        self._fields = dict(fields)
        history = history or History(self._split_history())
        self._sent_entries = history.entries
        self._sent_messages, self._spans = list(history.messages), list(history.spans)
        for span, message in self._read_from(self._spans[-1].stop if self._spans else 0):
            self._spans.append(span)
            self._sent_messages.append(message)
        self._replacements = dict(history.replacements)
        self._entries = list(self._sent_entries)
        self._restored: dict[int, Sequence[bytes]] = {}
        self._opening: Sequence[bytes] = ()
        self._continuation: Sequence[bytes] = ()
        self._edited = False

        self.messages = list(self._sent_messages)
        """As the client sent them. Edits don't show here."""
        self.model = as_text(self._field("model"))
        self.streamed = self._field("stream") is True
        self._sent_tools = listed = self._listed_tools()
        self.tool_names = [self._name_of(tool) for tool in listed] or None
        self.tool_sizes = [len(exact_json.dump(tool)) for tool in listed]

    @property
    def tools(self) -> list[ToolDefinition]:
        return [definition for tool in self._sent_tools if (definition := self._read_tool(tool))]

    @property
    def names_every_tool(self) -> bool:
        """False where the model may rightly call a tool that is not in `tool_names`."""
        return len(self.tools) == len(self._sent_tools)

    @property
    @abc.abstractmethod
    def wants_structure(self) -> bool:
        """Whether the reply's text must be one document, such as JSON of a schema."""

    @property
    def earlier_reply(self) -> str:
        """The id of the reply after which the server is to go on."""
        return ""

    @property
    def may_be_continued_by_id(self) -> bool:
        return False

    @property
    def history(self) -> History:
        """For the next request of the conversation to start from."""
        return History(self._sent_entries, self._sent_messages, self._spans, dict(self._replacements))

    @property
    def entries(self) -> list[bytes]:
        """The history's, as edited."""
        return [*filter(None, self._entries)]

    @property
    def has_signed_thinking(self) -> bool:
        """In the client's history, or in the hidden rounds that have been put back."""
        entries = chain(self._sent_entries, *self._restored.values())
        likely = (each for each in entries if b'"signature"' in each or b'"redacted_thinking"' in each)
        return any(is_signed(exact_json.load_object(each)) for each in likely)

    def is_signed_at(self, index: int) -> bool:
        """Whether that message has signed thinking, as the client sent it."""
        return any(is_signed(exact_json.load_object(self._sent_entries[at])) for at in self._spans[index])

    def of_entries(self, entries: bytes) -> Self:
        """A request of the same dialect whose history is this JSON array."""
        return type(self)({self.history_field: entries})

    def become_a_warm_up(self, entries: Sequence[bytes]) -> None:
        """Ask for one token after these entries, so that the server reads the prompt and keeps it.

        A user's message comes last, since templates show earlier turns differently once one follows them.
        """
        self.continue_with([*entries, b'{"role":"user","content":"."}'])
        self.set_fields({"stream": b"false", "stream_options": None, **self._capped_at_one_token()})

    def replace_result(self, result: ToolResult, text: str) -> None:
        index, path = int(result.position[0]), result.position[1:]
        is_first_edit = self._entries[index] is self._sent_entries[index]
        made = self._replacements.get(index) if is_first_edit else None
        if made is None or (made.path, made.text) != (path, text):
            made = Replacement(path, text, _replaced(self._entries[index], path, exact_json.dump(text)))
        if is_first_edit:
            self._replacements[index] = made
        self._entries[index], self._edited = made.entry, True

    def drop_results(self, parts: Sequence[ToolResult], instead: str) -> None:
        """Remove later parts of one result. A part that holds more than text stays, and says `instead`."""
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
        self._list_tools(added)
        if (path := self._allowed_tools_path()) is not None:
            named = [exact_json.dump(self._refer_to(tool.name)) for tool in tools]
            self.set_fields({"tool_choice": extended(self._fields["tool_choice"], path, named)})

    def replace_tools(self, tools: Mapping[str, ToolDefinition]) -> None:
        listed = exact_json.items(self._fields["tools"])
        for index, name in enumerate(self.tool_names or ()):
            if name in tools:
                markers = only(exact_json.load_object(listed[index]), *CACHE_MARKERS)
                listed[index] = exact_json.dump(self._write_tool(tools[name]) | markers)
        self.set_fields({"tools": exact_json.join_items(listed)})

    def set_fields(self, fields: Mapping[str, bytes | None]) -> None:
        """Members of the body. None removes one."""
        self._fields = {
            name: value for name, value in {**self._fields, **fields}.items() if value is not None
        }
        self._edited |= bool(fields)

    def lift_output_cap(self) -> dict[str, bytes | None]:
        """Leave the reply's length to the server. Returns the members that would put the cap back."""
        lifted = self._uncapped()
        capped = {name: self._fields.get(name) for name in lifted}
        self.set_fields(lifted)
        return capped

    def drop_messages(self, indices: Collection[int]) -> None:
        """An empty system message stands in for each in `messages`, so that the others keep their indices."""
        for index in indices:
            self.messages[index], self._edited = Message(Role.SYSTEM), True
            for entry in self._spans[index]:
                self._entries[entry] = b""

    def take_over(self, index: int, dropped: int, text: str) -> None:
        """A user's message stands for an earlier one that was dropped, and begins with this text of it."""
        if not text:
            return
        entry, written = self._spans[index].start, exact_json.dump(text)
        content = exact_json.members(self._entries[entry]).get("content", b"[]")
        if content.startswith(b"["):
            part = b'{"type":"%b","text":%b}' % (self.text_part.encode(), written)
            content = exact_json.join_items([part, *exact_json.items(content)])
        else:
            content = exact_json.dump(f"{text}\n\n{as_text(exact_json.load(content))}")
        members = exact_json.members(self._entries[entry]) | {"content": content}
        self._entries[entry], self._edited = exact_json.join_members(members), True

    @abc.abstractmethod
    def own_reply(self, text: str) -> OwnReply:
        """Streamed if the request asks for that."""

    @abc.abstractmethod
    def encode_round(self, reply: Reply, answers: Sequence[str]) -> list[bytes]:
        """The history entries for a reply, and for the answers to its hidden calls."""

    def portable(self, entries: Sequence[bytes]) -> list[bytes]:
        """Entries from `encode_round`, less what only the server that wrote them accepts: its reasoning."""
        kept = (self._portable(exact_json.load_object(entry)) for entry in entries)
        return [exact_json.dump(entry) for entry in kept if entry]

    def follow(self, reply: Reply) -> None:
        """Gives the next round what the API wants repeated from this reply, apart from its entries."""
        return

    def go_on_after(self, reply_id: str, entries: Sequence[bytes]) -> None:
        """Name another `earlier_reply`, and put entries before the client's."""
        raise NotImplementedError

    def continue_with(self, entries: Sequence[bytes]) -> None:
        """Set the entries from `encode_round` that follow the client's history."""
        self._continuation, self._edited = entries, True

    def restore(self, index: int, entries: Sequence[bytes]) -> None:
        """Put entries from `encode_round` in place of the message that the client made of them."""
        self._restored[index] = entries
        self._edited = True

    def edited_body(self) -> bytes | None:
        """None while nothing has been edited."""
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
        entries = [*self._opening, *filter(None, entries), *self._continuation]
        if entries == self._sent_entries:
            return exact_json.join_members(self._fields)
        return exact_json.join_members(self._fields | {self.history_field: exact_json.join_items(entries)})

    def _field(self, name: str) -> Any:
        return exact_json.peek(self._fields.get(name, b"null"))

    def _split_history(self) -> list[bytes]:
        return exact_json.items(self._fields.get(self.history_field, b""))

    def _entries_from(self, start: int) -> Iterator[tuple[int, dict[str, Any]]]:
        for index in range(start, len(self._sent_entries)):
            yield index, as_object(exact_json.peek(self._sent_entries[index]))

    def _listed_tools(self) -> list[dict[str, Any]]:
        return [as_object(tool) for tool in as_list(self._field("tools"))]

    def _list_tools(self, added: Sequence[bytes]) -> None:
        self.set_fields({"tools": extended(self._fields["tools"], (), added)})

    def _allowed_tools_path(self) -> Sequence[str] | None:
        """Where `tool_choice` lists the only tools that may be called, if it does."""
        choice = as_object(self._field("tool_choice"))
        path = ("allowed_tools", "tools") if "allowed_tools" in choice else ("tools",)
        return path if as_list(as_object(choice.get("allowed_tools", choice)).get("tools")) else None

    def _refer_to(self, name: str) -> dict[str, Any]:
        return {"type": "function", "function": {"name": name}}

    def _name_of(self, tool: dict[str, Any]) -> str:
        return as_text(as_object(tool.get("function") or tool.get("custom")).get("name"))

    def _read_tool(self, tool: dict[str, Any]) -> ToolDefinition | None:
        return definition_in(as_object(tool["function"])) if "function" in tool else None

    def _write_tool(self, tool: ToolDefinition) -> dict[str, Any]:
        return {"type": "function", "function": tool.fields}

    @abc.abstractmethod
    def _read_from(self, start: int) -> Iterator[tuple[range, Message]]:
        """The messages from that entry on, each with the entries that make it up."""

    @abc.abstractmethod
    def _capped_at_one_token(self) -> dict[str, bytes | None]: ...

    @abc.abstractmethod
    def _uncapped(self) -> dict[str, bytes | None]: ...

    @abc.abstractmethod
    def _portable(self, entry: dict[str, Any]) -> dict[str, Any] | None: ...

    @abc.abstractmethod
    def _merge(
        self, rounds: Sequence[bytes], delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        """Hidden rounds, in place of the client's copy of the reply, with the client's results for it."""


def is_signed(entry: Mapping[str, Any]) -> bool:
    """Anthropic signs thinking together with all that came before it. Gateways pass the signature on."""
    parts = (as_object(part) for value in entry.values() for part in as_list(value))
    return any(each.get("signature") or each.get("type") == "redacted_thinking" for each in parts)


def definition_in(fields: dict[str, Any], schema_key: str = "parameters") -> ToolDefinition:
    return ToolDefinition(
        as_text(fields.get("name")),
        as_text(fields.get("description")),
        as_object(fields.get(schema_key)),
        strict=fields.get("strict") is True,
        for_programs=any(caller != "direct" for caller in as_list(fields.get("allowed_callers"))),
    )


def is_structured(wanted: object) -> bool:
    """Of a request's `response_format`, or what its dialect has in that place."""
    return bool(wanted) and as_object(wanted).get("type") != "text"


def in_call_order(
    call_ids: Sequence[str], ours: Sequence[bytes], theirs: Sequence[bytes], id_field: str
) -> list[bytes]:
    """Our results among the client's. Many chat templates pair results with calls by position alone."""
    order = {call_id: n for n, call_id in enumerate(call_ids) if call_id}

    def place(result: bytes) -> int:
        return order.get(as_text(exact_json.load_object(result).get(id_field)), len(call_ids))

    return sorted([*ours, *theirs], key=place) if ours else list(theirs)


def only(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}


def unmarked(part: dict[str, Any]) -> bytes:
    """Clients move cache markers from turn to turn, which is no edit."""
    return exact_json.dump({name: value for name, value in part.items() if name not in CACHE_MARKERS})


def extended(raw: bytes, path: Sequence[int | str], added: Sequence[bytes]) -> bytes:
    """With more items in the array at `path`."""
    return _replaced(raw, path, exact_json.join_items([*exact_json.items(_at(raw, path)), *added]))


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
