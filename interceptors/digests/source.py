"""What a digest is made from, and what it must fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from interceptors.retrieval.definitions import ToolNames


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    tool: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    request: str = ""
    """The user's last message before the call."""
    exit_code: int | None = None


@dataclass(frozen=True, slots=True)
class Frame:
    artifact_id: str
    retrieval: ToolNames
    room: int
    cost: Callable[[str], int] = len
    """The characters that a text takes up where the digest goes, escapes included."""
