"""The pieces of Chat Completions that requests, whole replies and streams have in common."""

import time
import uuid
from typing import Any, Literal

import msgspec

from interceptors.dialects import reading
from interceptors.dialects.base import OwnReply, Reply, ReplyOptions, ToolCall, Usage
from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text
from storage.text import to_bytes

CUT_OFF = ("length", "content_filter", "error")


class _TextChoice(msgspec.Struct):
    delta: dict[Literal["content", "reasoning_content", "reasoning", "refusal"], str | None]
    index: int = 0
    finish_reason: None = None


class _TextChunk(msgspec.Struct):
    choices: tuple[_TextChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    timings: None = None
    error: None = None


MORE_TEXT = msgspec.json.Decoder(_TextChunk)
"""Refuses any chunk that does more than continue one choice's text."""


def read_call(call: object) -> ToolCall:
    fields = as_object(call)
    function = as_object(fields.get("function") or fields.get("custom"))
    arguments = function.get("arguments", function.get("input")) or ""
    if not isinstance(arguments, str):  # some local servers send the object itself
        arguments = exact_json.dump(arguments).decode()
    return ToolCall(as_text(fields.get("id")), as_text(function.get("name")), arguments)


def read_text(content: object) -> str:
    return as_text(content) or "".join(as_text(as_object(part).get("text")) for part in as_list(content))


def read_usage(reply: dict[str, Any]) -> Usage | None:
    timings = as_object(reply.get("timings"))  # llama.cpp sends these even when usage was not asked for
    seconds = reading.seconds_in(timings.get("prompt_ms"), 1000)
    if usage := as_object(reply.get("usage")):
        details = as_object(usage.get("prompt_tokens_details"))
        figures = details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), timings.get("cache_n")
        return Usage(
            input=as_count(usage.get("prompt_tokens")),
            cached=max(map(as_count, figures)),
            output=as_count(usage.get("completion_tokens")),
            reasoning=as_count(as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")),
            reports_cache=figures != (None, None, None),
            cache_writes=as_count(details.get("cache_write_tokens")),
            prefill_seconds=seconds,
            costs=reading.costs_in(usage),
        )
    if timings:
        cached = as_count(timings.get("cache_n"))
        read, written = as_count(timings.get("prompt_n")), as_count(timings.get("predicted_n"))
        return Usage(
            cached + read, cached, written, reports_cache="cache_n" in timings, prefill_seconds=seconds
        )
    return None


def is_hidden(call: object, options: ReplyOptions) -> bool:
    return options.hidden_tool(read_call(call).name) is not None


def build_reply(
    head: dict[str, Any],
    turn: dict[str, Any],
    finish: object,
    usage: Usage,
    delivered_text: str,
    options: ReplyOptions,
) -> Reply:
    """`head` is the completion, or a chunk of it."""
    calls, hidden_calls, client_calls = [], [], []
    for call in as_list(turn.get("tool_calls")):
        made = read_call(call)
        if (tool := options.hidden_tool(made.name)) is None:
            client_calls.append(made)
        elif finish in CUT_OFF:
            continue  # the model never finished asking
        else:
            call["id"] = made.id or f"call_{uuid.uuid4().hex[:24]}"
            hidden_calls.append(ToolCall(call["id"], tool, made.arguments))
            if not exact_json.load_object(to_bytes(made.arguments)):
                # Servers refuse a history with malformed arguments, and the client could not mend these.
                call["function"] = {"name": made.name, "arguments": "{}"}
        calls.append(call)

    turn = {"role": "assistant", "content": None} | turn | {"tool_calls": calls}
    if not calls:
        del turn["tool_calls"]
        turn["content"] = turn["content"] or ""
    labels = (as_text(label) for label in (head.get("id"), head.get("model"), finish))
    return Reply(usage, False, hidden_calls, client_calls, delivered_text, turn, *labels)


def own_reply(model: str, text: str, *, streamed: bool, with_usage: bool) -> OwnReply:
    kind = "chat.completion.chunk" if streamed else "chat.completion"
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}
    message = {"role": "assistant", "content": text}
    usage = {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}
    if not streamed:
        choices = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        return OwnReply("application/json", exact_json.dump(head | choices | usage))
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        for delta, finish in ((message, None), ({}, "stop"))
    ]
    chunks += [{"choices": [], **usage}] * with_usage
    events = [*(exact_json.dump(head | chunk) for chunk in chunks), b"[DONE]"]
    return OwnReply("text/event-stream", b"".join(map(sse.encode, events)))
