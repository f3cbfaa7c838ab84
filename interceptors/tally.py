"""What the interceptors did to one call. The shell turns it into metrics."""

import enum
from dataclasses import dataclass, field


class Decision(enum.StrEnum):
    """What became of a tool result. All but the first mean that it went to the model whole."""

    DIGESTED = "digested"
    SMALL = "small"
    MODE = "mode"
    PROTECTED = "protected"
    NO_RETRIEVAL = "no_retrieval"
    LITTLE_SAVED = "little_saved"
    STORE_FAILED = "store_failed"
    DIGEST_FAILED = "digest_failed"


@dataclass(frozen=True, slots=True)
class NewResult:
    tool: str
    decision: Decision
    size: int
    shown_size: int
    handler: str | None = None


@dataclass(slots=True)
class Tally:
    """Sizes are in bytes. Each thing counts once, when it enters the model's context."""

    results: list[NewResult] = field(default_factory=list)
    retrievals: list[tuple[str, str]] = field(default_factory=list)
    """The tool and the outcome of each."""
    retrieved_bytes: int = 0
    injected_bytes: int = 0
    prefix_breaks: list[str] = field(default_factory=list)
    """The reason for each time that we changed, or may have changed, what the model had seen."""
