"""When a batch is due, and how much it must free."""

import enum
from dataclasses import dataclass

from interceptors.conversation.estimates import Scale
from interceptors.policy.ageing import AgeingSettings

FULL = 0.95
"""The share of a window beyond which the reply would have too little room."""
NEAR = 0.1
"""Within this share of a window, the next turn is likely to need a batch or a promotion."""

# Each batch has the prompt read again, so one must free nearly all that the settings ask for.
_LEAST_SHARE = 0.95
# The latest reads may take this much of what a batch is to leave.
_WORKING_SET = 0.5
# The rest are shares of the window. When it is full, a small batch is better than an overflow.
_LEAST_WHEN_FULL = 0.045
# When a batch is needed, it must leave room for a few more turns.
_ROOM_TO_GO_ON, _ROOM_TO_REPLY = 0.25, 0.07


class Occasion(enum.StrEnum):
    SIZE = "size"
    IDLE = "idle"
    """The model's turn has ended, so a warm-up can hide the wait."""
    OVERFLOW = "overflow"
    """The server has refused the prompt."""


@dataclass(frozen=True, slots=True)
class Goal:
    """In bytes of tool output."""

    wanted: int
    least: int
    """A batch that would free less is not made."""
    spared: int = 0
    """Room for the reads that the model is working from."""
    needed: int = 0
    """If it can't free this much otherwise, those reads go too."""
    vital: int = 0
    """If it still can't free this much, stubs give up their names."""


def goal_for(
    tokens: int, window: int, occasion: Occasion, settings: AgeingSettings, scale: Scale
) -> Goal | None:
    """None if no batch is due."""
    used = max(tokens / window, 1) if occasion is Occasion.OVERFLOW else tokens / window
    ahead = NEAR * (occasion is Occasion.IDLE)
    if used + ahead < settings.at or used <= settings.down_to:
        return None
    wanted = used - settings.down_to
    least, needed, vital = _LEAST_SHARE * min(wanted, settings.at - settings.down_to), 0.0, 0.0
    if used + ahead >= max(FULL, settings.at):
        # A batch that leaves the prompt too large helps nobody, unless our estimate is wrong.
        # An early one must also last through the next turn, or every turn would end in a batch.
        least = max(_LEAST_WHEN_FULL, ahead, 0 if occasion is Occasion.OVERFLOW else used - 1)
        needed, vital = (min(used - 1 + room, wanted) for room in (_ROOM_TO_GO_ON, _ROOM_TO_REPLY))
    shares = wanted, least, _WORKING_SET * settings.down_to, needed, vital
    return Goal(*(scale.size_of_tool_output(share * window) for share in shares))
