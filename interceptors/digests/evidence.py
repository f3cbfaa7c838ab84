"""What lines are worth, and how they bear on each other. `weights` explains the scale."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

GENERAL = "general"

Group = tuple[Hashable, float]
"""A name that similar lines share, and their decay."""


@dataclass(slots=True)
class Evidence:
    handler: str = GENERAL
    worth: dict[int, float] = field(default_factory=dict)
    groups: Callable[[int], Sequence[Group]] = lambda _: ()
    needs: Callable[[int], Iterable[int]] = lambda _: ()
    """The lines without which a line makes no sense, such as its file's name."""
    block: Callable[[int], Iterable[tuple[int, float]]] = lambda _: ()
    """The lines that a shown line makes worth showing, each with its share of that line's worth."""
    repeats: Callable[[int], Sequence[int]] = lambda _: ()
    """All the lines that say what a line says, if they should be counted."""
    focus: dict[int, int] = field(default_factory=dict)
    """For a long line, the column at which the interest lies."""
    width: int = 260
    end: int | None = None
    """The last line worth reading on to, if the rest is clean-up."""
    notes: list[str] = field(default_factory=list)
    """Facts about the whole, in our words."""
    notes_share: float = 1 / 3
    """How much of the room a note may take."""
    rest: Callable[[], Iterable[int]] = tuple
    """The lines to show, in this order, in the room that the worthy ones leave."""

    def offer(self, index: int, worth: float) -> None:
        if worth > self.worth.get(index, 0):
            self.worth[index] = worth

    def offer_all(self, worths: dict[int, float], scale: float = 1) -> None:
        for index, worth in worths.items():
            self.offer(index, worth * scale)
