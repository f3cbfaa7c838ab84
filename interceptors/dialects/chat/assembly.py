"""Builds an assistant's turn from a stream's deltas, and tells hidden calls from the client's."""

import enum
from dataclasses import dataclass, field
from typing import Any

from interceptors.dialects import reading
from interceptors.dialects.base import ReplyOptions
from interceptors.dialects.chat import wire
from interceptors.wire.exact_json import as_list, as_object, as_text

# Some servers repeat these on every delta. Any other string arrives in pieces.
_LABELS = frozenset(["role", "id", "type", "name", "format", "channel"])
_LONGEST_LABEL = 256


class Owner(enum.Enum):
    UNKNOWN = enum.auto()
    PROXY = enum.auto()
    CLIENT = enum.auto()


class _Pieces(list[str]):
    """A string on its way. Joining once at the end keeps a long reply linear."""


@dataclass(slots=True, eq=False)
class StreamedCall:
    fields: dict[str, Any] = field(default_factory=dict)
    owner: Owner = Owner.UNKNOWN

    @property
    def name(self) -> str:
        return as_text(_finished(self._function.get("name")))

    @property
    def has_arguments(self) -> bool:
        return bool(self._function.get("arguments") or self._function.get("input"))

    @property
    def _function(self) -> dict[str, Any]:
        return as_object(self.fields.get("function") or self.fields.get("custom"))


class Assembly:
    def __init__(self, options: ReplyOptions) -> None:
        self.calls: list[StreamedCall] = []
        self._options = options
        self._fields: dict[str, Any] = {}
        self._by_index: dict[object, StreamedCall] = {}
        self.size = 0

    @property
    def text(self) -> str:
        return wire.read_text(_finished(self._fields.get("content")))

    def add(self, delta: dict[str, Any]) -> list[StreamedCall]:
        """Take in a delta. Returns the call that each of its tool call fragments belongs to."""
        self._merge_turn({name: value for name, value in delta.items() if name != "tool_calls"})
        calls = [self._add_fragment(as_object(fragment)) for fragment in as_list(delta.get("tool_calls"))]
        self._check_size()
        return calls

    def add_text(self, delta: dict[Any, str | None]) -> None:
        """The same, for a delta that has no calls."""
        self._merge_turn(delta)
        self._check_size()

    def settle_owners(self, finish: object) -> None:
        """The names are as complete as they will get."""
        for call in self.calls:
            if call.owner is Owner.UNKNOWN:
                name = call.name
                if (
                    finish in wire.CUT_OFF
                    and name not in self._options.client_tools
                    and self._could_be_ours(name)
                ):
                    call.fields["function"] = {"name": self._could_be_ours(name)}
                call.owner = Owner.PROXY if self._options.hidden_tool(call.name) else Owner.CLIENT

    def turn(self) -> dict[str, Any]:
        calls = [{"id": "", "type": "function"} | _finished(call.fields) for call in self.calls]
        for call in calls:
            if call["type"] == "function":
                call["function"] = {"name": "", "arguments": ""} | as_object(call.get("function"))
        return {**_finished(self._fields), "tool_calls": calls}

    def _check_size(self) -> None:
        if self.size > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)

    def _add_fragment(self, fragment: dict[str, Any]) -> StreamedCall:
        index = fragment.get("index")
        index = index if isinstance(index, int) else None
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none. A new id with a name then starts a call.
        known_id = _finished(call.fields.get("id")) if call else None
        if call is None or (
            known_id and fragment.get("id") not in (None, "", known_id) and wire.read_call(fragment).name
        ):
            call = self._by_index[index] = StreamedCall()
            self.calls.append(call)
        elif known_id:
            fragment = {name: value for name, value in fragment.items() if name != "id"}
        self._merge(call.fields, {name: value for name, value in fragment.items() if name != "index"})
        if call.owner is Owner.UNKNOWN:
            call.owner = self._owner(call)
        return call

    def _owner(self, call: StreamedCall) -> Owner:
        """A name can come in pieces. It is known once it is one of the client's, or arguments follow it."""
        name = call.name
        if self._options.hide_others or self._options.outlined_tools:
            declared_now = Owner.PROXY if self._options.hidden_tool(name) else Owner.CLIENT
            return declared_now if call.has_arguments else Owner.UNKNOWN
        declared, unfinished = name in self._options.client_tools, self._could_be_ours(name)
        if (declared and (call.has_arguments or not unfinished)) or len(name) > _LONGEST_LABEL:
            return Owner.CLIENT
        if call.has_arguments and self._options.hidden_tool(name):
            return Owner.PROXY
        return Owner.CLIENT if call.has_arguments and not unfinished else Owner.UNKNOWN

    def _could_be_ours(self, name: str) -> str | None:
        return next((tool for tool in sorted(self._options.hidden_tools) if tool.startswith(name)), None)

    def _merge_turn(self, delta: dict[str, Any]) -> None:
        """Mistral streams its thinking as parts and its answer as strings, in one `content`."""
        known, content = self._fields.get("content"), delta.get("content")
        if type(known) is list or isinstance(content, list):
            parts = self._fields["content"] = known if type(known) is list else []
            self._add_parts(
                parts, _as_parts(None if parts is known else _finished(known)) + _as_parts(content)
            )
            delta = {name: value for name, value in delta.items() if name != "content"}
        self._merge(self._fields, delta)

    def _add_parts(self, parts: list[dict[str, Any]], added: list[dict[str, Any]]) -> None:
        """A part of the last one's type continues it, if that type is text or thinking."""
        for part in added:
            kind = part.get("type")
            if kind not in ("text", "thinking") or not parts or _finished(parts[-1].get("type")) != kind:
                parts.append({})
            if (
                isinstance(inner := part.get("thinking"), list)
                and type(parts[-1].setdefault("thinking", [])) is list
            ):
                self._add_parts(parts[-1]["thinking"], _as_parts(inner))
                part = {name: value for name, value in part.items() if name != "thinking"}
            self._merge(parts[-1], part)

    def _merge(self, into: dict[str, Any], delta: dict[str, Any]) -> None:
        for name, value in delta.items():
            known = into.get(name)
            if isinstance(value, str):
                if not isinstance(known, _Pieces):
                    known = into[name] = _Pieces()
                if value and (name not in _LABELS or value != "".join(known[:_LONGEST_LABEL])):
                    known.append(value)
                    self.size += len(value)
            elif isinstance(value, dict):
                into[name] = as_object(known)
                self._merge(into[name], value)
            elif isinstance(value, list):
                into[name] = known if type(known) is list else []
                self._extend(into[name], value)
            elif value is not None:
                into[name] = value

    def _extend(self, entries: list[Any], added: list[Any]) -> None:
        """An entry that repeats the last one's index and type continues it, as in `reasoning_details`."""
        for entry in added:
            if not isinstance(entry, dict):
                entries.append(entry)
                continue
            last = as_object(entries[-1]) if entries else {}
            if "index" not in entry or any(_finished(last.get(k)) != entry.get(k) for k in ("index", "type")):
                entries.append({})
            self._merge(entries[-1], entry)


def _as_parts(content: object) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if as_text(content) else reading.as_objects(content)


def _finished(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _finished(member) for name, member in value.items()}
    return [_finished(entry) for entry in value] if isinstance(value, list) else value
