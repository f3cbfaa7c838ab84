"""A target takes any bytes, and raises if a promise is broken. Its seeds are inputs to start from."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    longest_input: int = 16_384
