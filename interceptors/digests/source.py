"""What a digest is made from, what it must fit, and what it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from interceptors.wire.tool_names import ToolNames


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    tool: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    request: str = ""
    """The user's last message before the call."""
    exit_code: int | None = None
    cut_notice: str = ""
    """The words in which the result says that it was cut before it reached us."""
    may_lack_ends: bool = False
    is_page_text: bool = False
    """The text was taken from the artifact's HTML, so its lines are not the artifact's."""


@dataclass(frozen=True, slots=True)
class Frame:
    artifact_id: str
    retrieval: ToolNames
    room: int
    cost: Callable[[str], int] = len
    """The characters that a text takes up where the digest goes, escapes included."""


@dataclass(frozen=True, slots=True)
class Digest:
    text: str
    handler: str
    """The format's handler, or the log handler that had most to say."""
    complete: bool = False
    """It leaves out nothing but layout and known noise, so the model has no need to read on."""
