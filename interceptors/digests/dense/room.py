"""Fitting lines into a number of characters."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True, slots=True)
class Room:
    size: int
    cost_of_text: Callable[[str], int]

    def cost(self, lines: Iterable[str]) -> int:
        return self.cost_of_text("".join([f"{line}\n" for line in lines]))

    def holds(self, lines: Sequence[str]) -> bool:
        return sum(map(len, lines)) <= self.size and self.cost(lines) <= self.size

    def of(self, size: int) -> "Room":
        return Room(size, self.cost_of_text)

    def most(self, least: int, limit: int, draw: Callable[[int], Sequence[str]]) -> int | None:
        """The largest count whose drawing fits, by bisection. None if not even `least` fits."""
        if not self.holds(draw(least)):
            return None
        counts = range(least + 1, limit + 1)
        return least + bisect_left(counts, True, key=lambda count: not self.holds(draw(count)))


def how_many_fit(sizes: Iterable[int], total: int) -> int:
    """Counting from the first."""
    return bisect_right(list(accumulate(sizes)), total)


def shares(needs: Sequence[int], total: int) -> list[int]:
    """Small needs are met in full, and the large ones share the rest equally."""
    given = [0] * len(needs)
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        given[index] = min(needs[index], total // (len(needs) - done))
        total -= given[index]
    return given
