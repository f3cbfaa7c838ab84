"""What the dialects' readers share."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from interceptors.dialects.base import Reply, ReplyOptions, ToolCall, Usage
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError
from storage.text import to_text

Part = dict[str, Any]

_JSON_LINE = re.compile(rb"^(?:event: ?(?P<name>[\w.]*)\r?\n)?(?:data: ?)?(?P<json>\{.*\})\r?$", re.MULTILINE)


def as_objects(value: object) -> list[Part]:
    return [*map(exact_json.as_object, exact_json.as_list(value))]


class Buffering:
    """The base of a reader whose reply comes as one JSON body."""

    done = False
    has_output = False
    round_has_output = False
    withholding = False

    def __init__(self, options: ReplyOptions) -> None:
        self._options = options
        self._body = bytearray()
        self._first_round = options.unseen_rounds is None

    def feed(self, data: bytes) -> bytes:
        self._body += data
        if len(self._body) > self._options.max_bytes:
            raise reply_too_large(self._options.max_bytes)
        return b""

    def next_round(self) -> bytes:
        self._first_round = False
        self._body.clear()
        return b""

    def _failure(self) -> Reply:
        """For a body that is no reply. In the first round, the client gets it as it came."""
        if not self._first_round:
            said = error_message(bytes(self._body))[:2000]
            message = f"After a retrieval, the upstream sent no reply, but: {said}"
            raise ProxyError(502, "hidden_round_failed", message)
        return Reply(Usage(), failed=True)


@dataclass(slots=True)
class Parts:
    """One round's output, where that is a list of blocks or items."""

    replayed: list[Part] = field(default_factory=list)
    visible: list[Part] = field(default_factory=list)
    hidden_calls: list[ToolCall] = field(default_factory=list)
    client_calls: list[ToolCall] = field(default_factory=list)


def sort_parts(
    parts: Iterable[Part],
    read_call: Callable[[Part], ToolCall | None],
    options: ReplyOptions,
    *,
    cut_off: bool,
    may_be_ours: Callable[[Part], bool] = bool,
) -> Parts:
    """With `cut_off`, our calls are dropped, as the model never finished asking."""
    found = Parts()
    for part in parts:
        call = read_call(part)
        tool = options.hidden_tool(call.name) if call and may_be_ours(part) else None
        if call is None or tool is None:
            found.replayed.append(part)
            found.visible.append(part)
            found.client_calls += [call] if call else []
        elif not cut_off:
            found.replayed.append(part)
            found.hidden_calls.append(replace(call, name=tool))
    return found


def is_by_program(call: Part) -> bool:
    return exact_json.as_object(call.get("caller")).get("type") not in (None, "direct")


def add_output(reply: Part, earlier: Usage, name: str) -> None:
    """Count earlier rounds' output in a reply of OpenAI's, whose two APIs differ in that count's `name`.

    Input stays the last round's: a sum makes Hermes compact.
    """
    usage = exact_json.as_object(reply.get("usage"))
    for holder, count, tokens in (
        (usage, name, earlier.output),
        (usage, "total_tokens", earlier.output),
        (exact_json.as_object(usage.get(f"{name}_details")), "reasoning_tokens", earlier.reasoning),
    ):
        if isinstance(holder.get(count), int):
            holder[count] += tokens
    add_costs(usage, earlier)


def costs_in(usage: Part) -> tuple[tuple[str, float], ...]:
    given = {"cost": usage.get("cost"), **exact_json.as_object(usage.get("cost_details"))}
    return tuple(
        (name, cost) for name, cost in given.items() if isinstance(cost, int | float) and abs(cost) < 1e9
    )


def add_costs(usage: Part, earlier: Usage) -> None:
    """Unlike input tokens, what each round cost has been paid."""
    own = dict(costs_in(usage))
    for name, cost in earlier.costs:
        if name in own:
            holder = usage if name == "cost" else usage["cost_details"]
            holder[name] = round(holder[name] + cost, 12)


def seconds_in(amount: object, units_per_second: float) -> float:
    return amount / units_per_second if isinstance(amount, int | float) and 0 < amount < 1e15 else 0


def named_event(fields: Part) -> bytes:
    """Anthropic's SDK drops an event that has no name."""
    return b"event: %b\n%b" % (fields["type"].encode(), sse.encode(exact_json.dump(fields)))


def error_message(body: bytes) -> str:
    error = exact_json.load_object(body).get("error")
    return exact_json.as_text(error.get("message") if isinstance(error, dict) else error) or to_text(body)


def first_error(stream: bytes, *, has_events: bool, is_all: bool) -> tuple[int, bytes]:
    """Where the stream's first error begins, and its JSON. Without one, where its last whole event ends."""
    endings = (b"\n\n", b"\n\r\n") if has_events else (b"\n",)
    end = (
        len(stream)
        if is_all
        else max(stream.rfind(each) + len(each) if each in stream else 0 for each in endings)
    )
    for line in _JSON_LINE.finditer(stream, 0, end) if b"error" in stream else ():
        fields = exact_json.load_object(line["json"])
        error = fields.get("error") or exact_json.as_object(fields.get("response")).get("error")
        if error or "error" in (fields.get("type"), fields.get("object")) or line["name"] == b"error":
            # A failed response repeats the request's instructions, which may speak of anything.
            return line.start(), exact_json.dump(error) if error else line["json"]
    return end, b""


def paragraph_break(before: str, after: str) -> str:
    """What goes between two rounds' texts, so that their sentences don't run together."""
    return "\n\n" if before.endswith((".", ":", "!", "?")) and after[:1].strip() else ""


def reply_too_large(limit: int) -> ProxyError:
    message = f"The upstream's reply is larger than {limit:,} bytes. If expected, raise --max-body."
    return ProxyError(502, "upstream_reply_too_large", message)


def cut_stream() -> ProxyError:
    return ProxyError(502, "upstream_cut_stream", "The upstream closed the stream before the reply ended.")
