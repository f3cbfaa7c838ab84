"""The wire dialects. To add one, implement `base.Dialect` and list it here."""

from interceptors.dialects.base import Dialect
from interceptors.dialects.chat import ChatCompletions
from interceptors.dialects.messages import Messages
from interceptors.dialects.ollama import OllamaChat
from interceptors.dialects.responses import Responses

DIALECTS: tuple[Dialect, ...] = (ChatCompletions(), Messages(), Responses(), OllamaChat())

FALLBACK = DIALECTS[0]
"""Shapes our errors on paths that belong to no dialect."""


def dialect_for(method: str, path: str) -> Dialect | None:
    return next((dialect for dialect in DIALECTS if dialect.handles(method, path)), None)


def asks_for_a_reply(path: str) -> bool:
    """The others take a conversation, to count its tokens or to compact it. They get it rewritten too."""
    return not path.rstrip("/").endswith(("/count_tokens", "/input_tokens", "/compact"))
