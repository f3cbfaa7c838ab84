"""How tool results are treated."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interceptors.patterns import Patterns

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
class ToolSettings:
    names: Patterns
    threshold: int | None = None
    budget: int | None = None
    protected: bool | None = None


@dataclass(frozen=True, slots=True)
class OutputSettings:
    mode: Mode = Mode.HANDLERS
    threshold: int = 12_000
    """A result with more characters than this is oversized."""
    budget: int = 6_000
    """The most characters in a digest, with its envelope."""
    protected: bool | None = None
    """Whether a result is working material. None leaves that to its call."""
    tools: Sequence[ToolSettings] = ()

    @property
    def least_threshold(self) -> int:
        return min([self.threshold, *(tool.threshold for tool in self.tools if tool.threshold is not None)])

    def for_tool(self, name: str) -> "OutputSettings":
        for tool in self.tools:
            if name in tool.names:
                threshold = self.threshold if tool.threshold is None else tool.threshold
                return replace(
                    self, threshold=threshold, budget=tool.budget or self.budget, protected=tool.protected
                )
        return self
