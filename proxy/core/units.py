"""Sizes, durations and counts as people write them."""

import re
from datetime import UTC, datetime

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?([a-z]*)")
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_size(text: str) -> int:
    return int(_parse(text, _BYTES, "a size such as 500000, 64MiB or 2GB"))


def parse_duration(text: str) -> float:
    return _parse(text, _SECONDS, "a duration such as 90s, 15m, 12h or 30d")


def parse_moment(text: str, now: float) -> float:
    """A date or a time, in UTC unless it has an offset, or else a duration before `now`."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        age = _parse(text, _SECONDS, "a time such as 2026-03-01T12:00Z, or an age such as 7d")
        return max(now - age, 0)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def show_size(size: int) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{('es' if noun.endswith('s') else 's') * (number != 1)}"


def _parse(text: str, units: dict[str, int], expected: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"{text!r} is not {expected}")
    return float(match[1]) * units[match[2]]
