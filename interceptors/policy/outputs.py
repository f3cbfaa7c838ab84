"""How tool results are treated."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interceptors.policy.patterns import Patterns

# A digest's own heading and instructions take about 500 characters.
MIN_BUDGET = 1000
_DATA_BUDGETS = 4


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
    data_budget: int | None = None
    trim_from: int | None = None
    protected: bool | None = None


@dataclass(frozen=True, slots=True)
class OutputSettings:
    mode: Mode = Mode.HANDLERS
    threshold: int = 12_000
    """A result with more characters than this is oversized."""
    budget: int = 6_000
    """The most characters in a log's digest, with its envelope."""
    data_budget: int | None = None
    """The same for data, pages and diffs. None makes it follow the budget."""
    trim_from: int = 2_000
    """A result with this many characters, up to the threshold, is mid-sized."""
    repeats: bool = True
    """Whether a passage that the prompt already shows becomes a pointer."""
    protected: bool | None = None
    """Whether a result is working material. None leaves that to its content and its call."""
    tools: Sequence[ToolSettings] = ()

    @property
    def room_for_data(self) -> int:
        return self.data_budget or _DATA_BUDGETS * self.budget

    @property
    def largest_untouched(self) -> int:
        """No result of this size is stored or shortened."""
        return self.threshold if self.mode is Mode.REFERENCE else min(self.threshold, self.trim_from - 1)

    @property
    def for_each_tool(self) -> list["OutputSettings"]:
        """The settings of any tool are among these."""
        return [self, *map(self._with, self.tools)]

    def for_tool(self, name: str) -> "OutputSettings":
        return next((self._with(tool) for tool in self.tools if name in tool.names), self)

    def within(self, limit: int) -> "OutputSettings":
        """For one tool's results, where no form may have more characters than that."""
        limit = max(limit, MIN_BUDGET)
        sizes = (min(size, limit) for size in (self.threshold, self.budget, self.room_for_data))
        threshold, budget, data_budget = sizes
        return replace(self, threshold=threshold, budget=budget, data_budget=data_budget, tools=())

    def _with(self, tool: ToolSettings) -> "OutputSettings":
        return replace(
            self,
            threshold=self.threshold if tool.threshold is None else tool.threshold,
            budget=tool.budget or self.budget,
            data_budget=tool.data_budget or self.data_budget,
            trim_from=self.trim_from if tool.trim_from is None else tool.trim_from,
            protected=tool.protected,
        )
