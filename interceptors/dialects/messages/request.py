"""A Messages request. A thinking block's signature covers all that came before it, so nothing may drift."""

from collections.abc import Iterator, Mapping, Sequence

from interceptors.dialects.base import History, Message, OwnReply, Reply, Role, ToolDefinition, ToolResult
from interceptors.dialects.messages import wire
from interceptors.dialects.reading import Part, as_objects
from interceptors.dialects.request import ModelRequest, definition_in, in_call_order, is_structured, unmarked
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_object, as_text

_ROLES = {"assistant": Role.ASSISTANT, "system": Role.SYSTEM}
_THINKING = ("thinking", "redacted_thinking")
# This API has no way to leave the length open.
_MODEST_OUTPUT_TOKENS = 4096


class MessagesRequest(ModelRequest):
    mixes_strict_tools = True

    def __init__(self, fields: Mapping[str, bytes], history: History | None = None) -> None:
        super().__init__(fields, history)
        self.messages.append(Message(Role.SYSTEM, wire.text_of(_blocks(self._field("system")))))
        self.max_tokens = as_count(self._field("max_tokens")) or None
        self.allows_hidden_rounds = not self._field("thread")  # The server holds the history.

    @property
    def names_every_tool(self) -> bool:
        return super().names_every_tool and not any(b'"tool_addition"' in each for each in self._sent_entries)

    @property
    def wants_structure(self) -> bool:
        return is_structured(
            as_object(self._field("output_config")).get("format") or self._field("output_format")
        )

    def follow(self, reply: Reply) -> None:
        """Code that is still pending can go on only in its own container."""
        if reply.container:
            given = self._field("container")
            named = given | {"id": reply.container} if isinstance(given, dict) else reply.container
            self.set_fields({"container": exact_json.dump(named)})

    def take_over(self, index: int, dropped: int, text: str) -> None:
        """It moves to that one's place, since a system message in this API must follow a user's."""
        super().take_over(index, dropped, text)
        self._entries[dropped], self._entries[index] = self._entries[index], self._entries[dropped]

    def own_reply(self, text: str) -> OwnReply:
        return wire.own_reply(self.model, text, streamed=self.streamed)

    def encode_round(self, reply: Reply, answers: Sequence[str]) -> list[bytes]:
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": answer}
            for call, answer in zip(reply.hidden_calls, answers, strict=True)
        ]
        # A model may have nothing to add after a result, and the API refuses an empty message.
        entries = (reply.turn, {"role": "user", "content": results})
        return [exact_json.dump(entry) for entry in entries if entry["content"]]

    def _read_from(self, start: int) -> Iterator[tuple[range, Message]]:
        return ((range(n, n + 1), _read_message(n, entry)) for n, entry in self._entries_from(start))

    def _capped_at_one_token(self) -> dict[str, bytes | None]:
        has_a_budget = "budget_tokens" in as_object(self._field("thinking"))  # It must be under the cap.
        return {"max_tokens": b"1", **dict.fromkeys(["thinking"] * has_a_budget)}

    def _uncapped(self) -> dict[str, bytes | None]:
        modest = as_count(as_object(self._field("thinking")).get("budget_tokens")) + _MODEST_OUTPUT_TOKENS
        return {"max_tokens": exact_json.dump(min(modest, self.max_tokens or modest))}

    def _portable(self, entry: Part) -> Part | None:
        blocks = [block for block in _blocks(entry.get("content")) if block.get("type") not in _THINKING]
        return entry | {"content": blocks} if blocks else None

    def _name_of(self, tool: Part) -> str:
        return as_text(tool.get("name"))

    def _read_tool(self, tool: Part) -> ToolDefinition | None:
        is_shown = "input_schema" in tool and not tool.get("defer_loading")
        return definition_in(tool, "input_schema") if is_shown else None

    def _write_tool(self, tool: ToolDefinition) -> Part:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def _merge(
        self, rounds: Sequence[bytes], delivered: Sequence[bytes], results: Sequence[bytes]
    ) -> list[bytes]:
        has_ours = exact_json.load_object(rounds[-1]).get("role") == "user"
        *earlier, turn = rounds[:-1] if has_ours else rounds
        following = (
            [_joined(turn, rounds[-1], results[0]) if results else rounds[-1], *results[1:]]
            if has_ours
            else results
        )
        return [*earlier, _marked_like(turn, delivered[0]), *following]


def _blocks(content: object) -> list[Part]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


def _read_message(index: int, entry: Part) -> Message:
    role, blocks = _ROLES.get(as_text(entry.get("role")), Role.USER), _blocks(entry.get("content"))
    if role is Role.ASSISTANT:
        return Message(
            role, wire.text_of(blocks), [call for block in blocks if (call := wire.read_call(block))]
        )
    results, attachments = [], []
    for number, block in enumerate(blocks):
        if block.get("type") != "tool_result":
            attachments += [unmarked(block)] if block.get("type") != "text" else []
            continue
        content, place = block.get("content") or "", (index, "content", number, "content")
        for inner, part in enumerate(_blocks(content)):
            if isinstance(part.get("text"), str):
                position = place if isinstance(content, str) else (*place, inner, "text")
                results.append(ToolResult(position, as_text(block.get("tool_use_id")), "", part["text"]))
            else:
                attachments.append(unmarked(part))
    answers = any(block.get("type") == "tool_result" for block in blocks)
    return Message(Role.TOOL if answers else role, wire.text_of(blocks), (), results, attachments)


def _joined(turn: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Every result must open the one message after its call."""
    calls = [as_text(block.get("id")) for block in _blocks(exact_json.load_object(turn).get("content"))]
    our_blocks, blocks = (exact_json.items(exact_json.members(each)["content"]) for each in (ours, theirs))
    content = exact_json.join_items(in_call_order(calls, our_blocks, blocks, "tool_use_id"))
    return exact_json.join_members(exact_json.members(theirs) | {"content": content})


def _marked_like(turn: bytes, delivered: bytes) -> bytes:
    """The client's last cache marker in the reply goes on the turn's last block that can bear one."""
    markers = [
        block["cache_control"]
        for block in _blocks(exact_json.load_object(delivered).get("content"))
        if block.get("cache_control")
    ]
    if not markers:
        return turn
    message = exact_json.load_object(turn)
    markable = [block for block in _blocks(message["content"]) if block.get("type") not in _THINKING]
    for block in markable[-1:]:
        block["cache_control"] = markers[-1]
    return exact_json.dump(message)
