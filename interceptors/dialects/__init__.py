"""The wire dialects. To add one, write its request and its two readers, and list it here."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from interceptors.dialects import errors
from interceptors.dialects.base import ReplyOptions, ReplyReader
from interceptors.dialects.chat import stream as chat_stream
from interceptors.dialects.chat import whole as chat_whole
from interceptors.dialects.chat.request import ChatRequest
from interceptors.dialects.last_round import LastRoundReader
from interceptors.dialects.messages import readers as messages_readers
from interceptors.dialects.messages.request import MessagesRequest
from interceptors.dialects.ollama import readers as ollama_readers
from interceptors.dialects.ollama.request import OllamaRequest
from interceptors.dialects.request import ModelRequest
from interceptors.dialects.responses import readers as responses_readers
from interceptors.dialects.responses.request import ResponsesRequest
from interceptors.wire import sse
from interceptors.wire.errors import ProxyError


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    paths: re.Pattern[str]
    parse_request: type[ModelRequest]
    readers: tuple[Callable[[ReplyOptions], ReplyReader], Callable[[ReplyOptions], ReplyReader]]
    """For a reply that comes whole, and for a stream."""
    error_body: Callable[[ProxyError], bytes]
    error_event: Callable[[ProxyError], bytes]
    keepalive: bytes = sse.KEEPALIVE
    """What keeps a silent stream open without meaning anything."""
    streams_json_lines: bool = False
    """Otherwise its streams are server-sent events."""

    @property
    def history_field(self) -> str:
        return self.parse_request.history_field

    def reply_reader(self, options: ReplyOptions, *, streamed: bool) -> ReplyReader:
        new_reader = self.readers[streamed]
        return LastRoundReader(new_reader, options) if options.last_round_only else new_reader(options)


DIALECTS = (
    Dialect(
        "chat_completions",
        re.compile(r"/chat/completions(?:/input_tokens)?/*\Z"),
        ChatRequest,
        (chat_whole.WholeReader, chat_stream.StreamReader),
        errors.openai_body,
        errors.chat_event,
    ),
    Dialect(
        "anthropic_messages",
        re.compile(r"(?:^(?:/to/[^/]+)?|/v1)/messages(?:/count_tokens)?/?$"),
        MessagesRequest,
        (messages_readers.WholeReader, messages_readers.StreamReader),
        errors.messages_body,
        errors.messages_event,
    ),
    Dialect(
        "responses",
        re.compile(r"/responses(?:/input_tokens|/compact)?/*\Z"),
        ResponsesRequest,
        (responses_readers.WholeReader, responses_readers.StreamReader),
        errors.openai_body,
        errors.responses_event,
    ),
    Dialect(
        "ollama",
        re.compile(r"/api/chat/*\Z"),
        OllamaRequest,
        (ollama_readers.WholeReader, ollama_readers.StreamReader),
        errors.ollama_body,
        errors.ollama_line,
        keepalive=b'{"message":{"role":"assistant","content":""},"done":false}\n',
        streams_json_lines=True,
    ),
)

FALLBACK = DIALECTS[0]
"""Shapes our errors on paths that belong to no dialect."""


def dialect_for(method: str, path: str) -> Dialect | None:
    return next((dialect for dialect in DIALECTS if method == "POST" and dialect.paths.search(path)), None)


def asks_for_a_reply(path: str) -> bool:
    """The others take a conversation, to count its tokens or to compact it. They get it rewritten too."""
    return not path.rstrip("/").endswith(("/count_tokens", "/input_tokens", "/compact"))
