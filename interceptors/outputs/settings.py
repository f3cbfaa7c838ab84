"""How tool results are treated."""

import enum
from dataclasses import dataclass

# A digest's own heading and instructions take about 500 characters.
MIN_BUDGET = 1000


class Mode(enum.StrEnum):
    """The stages of a rollout, in order."""

    TELEMETRY = "telemetry"
    ADVISORY = "advisory"
    REFERENCE = "reference"
    HANDLERS = "handlers"

    @property
    def stores(self) -> bool:
        return self is not Mode.TELEMETRY

    @property
    def digests(self) -> bool:
        return self in (Mode.REFERENCE, Mode.HANDLERS)


@dataclass(frozen=True, slots=True)
class OutputSettings:
    mode: Mode = Mode.HANDLERS
    threshold: int = 12_000
    """A result with more characters than this is oversized."""
    budget: int = 6_000
    """The most characters in a digest, with its envelope."""
