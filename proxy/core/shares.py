"""Divides a limit among callers, so that none can take all of it."""

from collections import Counter

from proxy.core.call import Identified

# A caller may hold this many times what it leaves free. Alone it gets three quarters, and however many
# callers take all that they may, some is left for the next.
_HELD_PER_FREE = 3


def is_fair(held: int, free: int) -> bool:
    return held <= _HELD_PER_FREE * free


class Shares:
    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit
        self._held: Counter[str] = Counter()

    def has_room(self, call: Identified, amount: int, *, own: int = 0) -> bool:
        """`own` is what this call has already. Alone it always fits, or it could never pass."""
        free, held = self._limit - self.total - amount, self._held[call.caller.name]
        leaves_enough = held == own or len(call.policy.callers) < 2 or is_fair(held + amount, free)
        return self.total == own or (free >= 0 and leaves_enough)

    def add(self, call: Identified, amount: int) -> None:
        """A negative amount gives it back."""
        self.total += amount
        self._held[call.caller.name] += amount
