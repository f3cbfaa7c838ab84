"""The two kinds of handler. docs/handlers.md is the guide to writing one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.log import Log
from interceptors.digests.roles import Rules


@dataclass(frozen=True, slots=True)
class FormatHandler:
    """For output that is no log. The first that applies replaces the general engine."""

    name: str
    applies: Callable[[Document], bool]
    weigh: Callable[[Document], Evidence]


@dataclass(frozen=True, slots=True)
class LogHandler:
    """Teaches the general engine one tool's habits. All that apply do, since one log holds many tools."""

    name: str
    signs: Sequence[str]
    """It applies if the output holds any of these."""
    rules: Rules = field(default_factory=lambda: Rules({}))
    refine: Callable[[Log], None] = lambda _: None


def path_end(path: str) -> str:
    """For a note, in which many paths share little room."""
    return path if len(path) <= 50 else f"…{path[-50:]}"
