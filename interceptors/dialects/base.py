"""What interceptors know of a wire dialect. They are written against this, never against a format."""

import enum
import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.keys import key
from storage.text import to_bytes

_NOT_IN_A_NAME = re.compile(r"[\W_]+")
# Hermes drops inline reasoning, and stray tags of it, before it stores a reply.
_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning|thought|reasoning_scratchpad)>", re.IGNORECASE)


class Role(enum.StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    name: str
    description: str
    parameters: Mapping[str, Any]
    strict: bool = False
    """The server holds the model's calls to the schema."""
    for_programs: bool = False
    """Code that the server runs may call it."""

    @property
    def fields(self) -> dict[str, Any]:
        fields = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return fields | {"strict": True} if self.strict else fields


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it. It may be malformed."""
    by_program: bool = False
    """Code that the server runs made it, and will parse its result."""

    @cached_property
    def key(self) -> bytes:
        return key(self.id, self.name, self.arguments)

    @property
    def meaning(self) -> str:
        """The arguments in one spelling. Clients parse them, and write them back in their own way."""
        parsed = exact_json.load_object(to_bytes(self.arguments or "{}"))
        return json.dumps(parsed, sort_keys=True) if parsed else self.arguments.strip("{} \n")


@dataclass(frozen=True)
class ToolResult:
    """One piece of text that a tool returned."""

    position: tuple[int | str, ...]
    """Where it sits in the request; only its dialect reads this."""
    call_id: str
    name: str
    text: str

    @property
    def sha256(self) -> bytes:
        return self._measured[0]

    @property
    def size(self) -> int:
        return self._measured[1]

    @cached_property
    def _measured(self) -> tuple[bytes, int]:
        data = to_bytes(self.text)
        return hashlib.sha256(data).digest(), len(data)


@dataclass(frozen=True)
class Message:
    role: Role
    text: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    attachments: Sequence[bytes] = ()
    """Images and other parts that are not text, less their cache markers."""

    @cached_property
    def size(self) -> int:
        """The bytes of its text and its calls."""
        return len(to_bytes(self.text)) + sum(len(call.name) + len(call.arguments) for call in self.calls)

    @cached_property
    def fingerprint(self) -> bytes:
        """The same for two copies of a message, whatever a client does to one that is no edit."""
        if self.role is Role.ASSISTANT:
            return key(self.outline, *(part for call in self.calls for part in (call.name, call.meaning)))
        results = (part for result in self.results for part in (result.call_id, result.sha256))
        return key(self.role, self.text.strip(), *results, *self.attachments)

    @property
    def outline(self) -> bytes:
        """What is left of a reply's fingerprint after a client has mended its calls' names and arguments."""
        return key(self.spoken, *(call.id for call in self.calls))

    @property
    def spoken(self) -> str:
        """A reply without its inline reasoning, and without the space that clients tidy in their own ways."""
        first, *rest = _REASONING_TAG.split(self.text)
        outside = [first, *(part for closing, part in zip(rest[::2], rest[1::2], strict=True) if closing)]
        return "".join("".join(outside).split())


@dataclass(frozen=True, slots=True)
class Replacement:
    """A history's entry with another text in place of one result."""

    path: Sequence[int | str]
    text: str
    entry: bytes


@dataclass(frozen=True, slots=True)
class History:
    """A request's entries, and what has been worked out from the first of them. It is never changed."""

    entries: Sequence[bytes] = ()
    messages: Sequence[Message] = ()
    spans: Sequence[range] = ()
    """The entries that make up each message."""
    replacements: Mapping[int, Replacement] = field(default_factory=dict)
    """By the index of the entry."""

    def first(self, count: int) -> "History":
        """A reply at the end must be read again, since the entries after it may be part of it."""
        read = bisect_right(self.spans, count, key=lambda span: span.stop)
        read -= bool(read) and self.messages[read - 1].role is Role.ASSISTANT
        replacements = {index: made for index, made in self.replacements.items() if index < count}
        return History(self.entries[:count], self.messages[:read], self.spans[:read], replacements)


@dataclass(frozen=True, slots=True)
class Usage:
    input: int = 0
    """Includes the cached tokens."""
    cached: int = 0
    output: int = 0
    """Includes the reasoning tokens."""
    reasoning: int = 0
    reports_cache: bool = False
    """False where `cached` is 0 only because the server doesn't say."""
    cache_writes: int = 0
    prefill_seconds: float = 0
    """Where the server says how long it took to read the tokens that were not cached."""
    costs: tuple[tuple[str, float], ...] = ()
    """What a gateway charged: its `cost`, and each of its `cost_details`. A name may repeat."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.output + other.output,
            self.reasoning + other.reasoning,
            self.reports_cache or other.reports_cache,
            self.cache_writes + other.cache_writes,
            costs=self.costs + other.costs,
        )


@dataclass(frozen=True, slots=True)
class Reply:
    """What the model said in one upstream round."""

    usage: Usage
    failed: bool = False
    """The upstream reported an error in the reply, and the client is told so."""
    hidden_calls: Sequence[ToolCall] = ()
    client_calls: Sequence[ToolCall] = ()
    delivered_text: str = ""
    """The text of all rounds so far, as the client has it."""
    turn: Mapping[str, Any] = field(default_factory=dict)
    """The assistant's turn in the dialect's form, whole."""
    id: str = ""
    model: str = ""
    finish_reason: str = ""
    container: str = ""
    """The id of the one in which the server has been running code."""
    delivered_id: str = ""
    """Where the client knows the reply by an earlier round's id."""


@dataclass(frozen=True, slots=True)
class ReplyOptions:
    max_bytes: int
    """The most that a reader may hold of one event or one reply."""
    hidden_tools: frozenset[str] = frozenset()
    client_tools: Collection[str] = frozenset()
    hide_others: bool = False
    """A call to anything but `client_tools` is ours to answer, under the name that it has."""
    outlined_tools: Collection[str] = frozenset()
    """A call to one of these is ours to answer, until it is among `client_tools`."""
    last_round_only: bool = False
    unseen_rounds: Usage | None = None
    """The usage of earlier rounds, of which this reader and the client get nothing."""

    def hidden_tool(self, name: str) -> str | None:
        """The hidden tool that a call means. Models add prefixes, capitals and stray control tokens."""
        if name not in self.client_tools:
            if name in self.outlined_tools:
                return name
            plain = "_" + _NOT_IN_A_NAME.sub("_", name.partition("<|")[0].lower()).strip("_")
            otherwise = (name or "?") if self.hide_others else None
            return next((tool for tool in self.hidden_tools if plain.endswith(f"_{tool}")), otherwise)
        return None


@dataclass(frozen=True, slots=True)
class OwnReply:
    """A whole reply that no model wrote."""

    content_type: str
    body: bytes


class ReplyReader(Protocol):
    """Makes one reply for the client from one or more upstream rounds. It does no I/O.

    For each round, `feed` until `done` or the end of the body, then `end_round`. After that comes
    either `next_round` or `close`. Whatever bytes a method returns go to the client at once.
    """

    @property
    def done(self) -> bool:
        """The round's last event has arrived."""

    @property
    def has_output(self) -> bool:
        """The client has been given some of the model's output. A role or a ping is none."""

    @property
    def round_has_output(self) -> bool:
        """The model has begun its output in this round, whether or not the client may see it."""

    @property
    def withholding(self) -> bool:
        """The client may be hearing nothing because of us."""

    def feed(self, data: bytes) -> bytes: ...

    def end_round(self) -> Reply:
        """Raises ProxyError if the round was cut short."""

    def next_round(self) -> bytes: ...

    def close(self) -> bytes: ...


class ErrorShape(Protocol):
    def error_body(self, error: ProxyError, /) -> bytes: ...

    def error_event(self, error: ProxyError, /) -> bytes: ...
