"""When old results make room for new ones."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class AgeingSettings:
    enabled: bool = True
    at: float = 0.8
    """The share of the window at which a batch is made."""
    down_to: float = 0.5
    """The share that a batch aims to leave in use."""
    context: int | None = None
    """The window of any model for which the policy gives none."""
