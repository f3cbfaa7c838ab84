"""The pieces of Responses that requests and replies have in common."""

import time
import uuid
from collections.abc import Iterable

from interceptors.dialects.base import OwnReply, ToolCall, Usage
from interceptors.dialects.reading import Part, costs_in, is_by_program, named_event
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text
from storage.text import to_text

DEFAULT_NAMESPACE = "functions"


def read_call(item: Part) -> ToolCall | None:
    """Any call that the client must answer. Those of built-in tools go by their type."""
    kind = as_text(item.get("type"))
    call_id = item.get("id" if kind.endswith("_approval_request") else "call_id")
    if call_id is None or not kind.endswith(("_call", "_approval_request")) or is_hosted(item):
        return None
    given = next((item[name] for name in ("arguments", "input", "action", "operation") if name in item), "")
    arguments = given if isinstance(given, str) else to_text(exact_json.dump(given))
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    return ToolCall(as_text(call_id), name, arguments, is_by_program(item))


def is_hosted(item: Part) -> bool:
    """Whether the server itself runs this call, or has written this output."""
    place = as_text(as_object(item.get("environment")).get("type"))
    is_program = item.get("type") in ("program", "program_output")
    return is_program or item.get("execution") == "server" or place.startswith("container")


def may_be_ours(item: Part) -> bool:
    """A tool in a namespace of its own is not listed by its name."""
    is_listed = (item.get("namespace") or DEFAULT_NAMESPACE) == DEFAULT_NAMESPACE
    return item.get("type") == "function_call" and is_listed and not is_by_program(item)


def text_of(items: Iterable[Part]) -> str:
    contents = (item.get("content") for item in items if item.get("type", "message") == "message")
    return "".join(
        as_text(content) or "".join(as_text(as_object(part).get("text")) for part in as_list(content))
        for content in contents
    )


def read_usage(response: Part) -> Usage:
    usage = as_object(response.get("usage"))
    details = as_object(usage.get("input_tokens_details"))
    cached = details.get("cached_tokens")
    return Usage(
        as_count(usage.get("input_tokens")),
        as_count(cached),
        as_count(usage.get("output_tokens")),
        as_count(as_object(usage.get("output_tokens_details")).get("reasoning_tokens")),
        reports_cache=cached is not None,
        cache_writes=as_count(details.get("cache_write_tokens")),
        costs=costs_in(usage),
    )


def own_reply(model: str, text: str, *, streamed: bool, response_id: str) -> OwnReply:
    part = {"type": "output_text", "text": text, "annotations": []}
    item: Part = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response = {
        "id": response_id or f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "completed",
        "output": [item],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0, **details},
    }
    if not streamed:
        return OwnReply("application/json", exact_json.dump(response))
    place = {"output_index": 0, "item_id": item["id"], "content_index": 0}
    events: dict[str, Part] = {
        "created": {"response": response | {"status": "in_progress", "output": [], "usage": None}},
        "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
        "content_part.added": place | {"part": part | {"text": ""}},
        "output_text.delta": place | {"delta": text, "logprobs": []},
        "output_text.done": place | {"text": text, "logprobs": []},
        "content_part.done": place | {"part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    numbered = (
        {"type": f"response.{name}", "sequence_number": n, **events[name]} for n, name in enumerate(events)
    )
    return OwnReply("text/event-stream", b"".join(map(named_event, numbered)))
