"""The wire dialects. To add one, implement `base.Dialect` and list it here."""

from interceptors.dialects.base import Dialect
from interceptors.dialects.chat import ChatCompletions

DIALECTS: tuple[Dialect, ...] = (ChatCompletions(),)

FALLBACK = DIALECTS[0]
"""Shapes our errors on paths that belong to no dialect."""


def dialect_for(method: str, path: str) -> Dialect | None:
    return next((dialect for dialect in DIALECTS if dialect.handles(method, path)), None)
