"""Whose turn it is at a server with few slots. Callers take turns, and each one's calls keep their order.

A new call is put in the round after the one being served, or after its caller's last if that is later. So
however many calls one caller has queued, another waits for two of them at most.
"""

from collections.abc import Sequence
from operator import attrgetter

from storage.tables.tickets import Ticket

# One caller must not be able to fill the queue, and so have all others refused.
_CALLERS_SHARE = 0.75


def advance(tickets: Sequence[Ticket], slots: int, queue: int, *, is_shared_out: bool) -> list[Ticket]:
    """Gives each new ticket its round, and fills the free slots. A new one that finds no room is left out."""
    line = _with_slots_filled([each for each in tickets if each.round], slots)
    for new in sorted((each for each in tickets if not each.round), key=attrgetter("arrived")):
        waiting = [each.caller for each in line if not each.is_served]
        has_its_share = is_shared_out and waiting.count(new.caller) >= _CALLERS_SHARE * queue
        if len(waiting) < queue and not has_its_share:
            last = max(
                (each.round for each in line if each.is_served or each.caller == new.caller), default=0
            )
            line = _with_slots_filled([*line, new._replace(round=last + 1)], slots)
    return line


def _with_slots_filled(line: Sequence[Ticket], slots: int) -> list[Ticket]:
    ordered = sorted(line, key=lambda each: (not each.is_served, each.round, each.arrived))
    return [each._replace(is_served=True) for each in ordered[:slots]] + ordered[slots:]
