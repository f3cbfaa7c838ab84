"""The pieces of Messages that requests and replies have in common."""

import uuid
from collections.abc import Iterable

from interceptors.dialects.base import OwnReply, ToolCall, Usage
from interceptors.dialects.reading import Part, costs_in, is_by_program, named_event
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_object, as_text
from storage.text import to_text

CUT_OFF = ("max_tokens", "refusal", "model_context_window_exceeded")


def read_call(block: Part) -> ToolCall | None:
    if block.get("type") != "tool_use":
        return None
    return ToolCall(
        as_text(block.get("id")),
        as_text(block.get("name")),
        to_text(exact_json.dump(block.get("input") or {})),
        is_by_program(block),
    )


def may_be_ours(call: Part) -> bool:
    """A toolset's members have names of their own, and a program needs the tool's real result."""
    return not (call.get("toolset_name") or is_by_program(call))


def text_of(blocks: Iterable[Part]) -> str:
    return "".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")


def read_usage(usage: Part) -> Usage:
    """Anthropic counts cached tokens beside the input, and not within it."""
    cached = as_count(usage.get("cache_read_input_tokens"))
    return Usage(
        as_count(usage.get("input_tokens")) + as_count(usage.get("cache_creation_input_tokens")) + cached,
        cached,
        as_count(usage.get("output_tokens")),
        as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        reports_cache=usage.get("cache_read_input_tokens") is not None,
        cache_writes=as_count(usage.get("cache_creation_input_tokens")),
        costs=costs_in(usage),
    )


def own_reply(model: str, text: str, *, streamed: bool) -> OwnReply:
    ending, usage = (
        {"stop_reason": "end_turn", "stop_sequence": None},
        {"input_tokens": 0, "output_tokens": 0},
    )
    head = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "usage": usage,
    }
    if not streamed:
        return OwnReply(
            "application/json",
            exact_json.dump({**head, "content": [{"type": "text", "text": text}], **ending}),
        )
    events: list[Part] = [
        {"type": "message_start", "message": {**head, "content": [], **dict.fromkeys(ending)}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return OwnReply("text/event-stream", b"".join(map(named_event, events)))
