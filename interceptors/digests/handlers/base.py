"""The two kinds of handler. docs/handlers.md is the guide to writing one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.log import Log
from interceptors.digests.roles import Rules
from interceptors.digests.source import Source


@dataclass(frozen=True, slots=True)
class TextHandler:
    """For text that is neither a log nor data. The first that applies weighs it."""

    name: str
    applies: Callable[[Source], bool]
    weigh: Callable[[Document], Evidence]


@dataclass(frozen=True, slots=True)
class LogHandler:
    """Teaches the general engine one tool's habits. All that apply do, since one log holds many tools."""

    name: str
    signs: Sequence[str]
    """It applies if the output holds any of these."""
    rules: Rules = field(default_factory=lambda: Rules({}))
    refine: Callable[[Log], None] = lambda _: None
