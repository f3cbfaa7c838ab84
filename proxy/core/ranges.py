"""Line ranges and HTTP byte ranges."""

import re

_LINES = re.compile(r"([0-9]{1,18})(-([0-9]{0,18}))?")
_BYTES = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_TO_THE_END = 2**62


def parse_lines(text: str) -> tuple[int, int]:
    """The first and last line of `A-B`, `A-` or `A`. Raises ValueError."""
    if match := _LINES.fullmatch(text):
        first = int(match[1])
        last = int(match[3] or _TO_THE_END) if match[2] else first
        if 1 <= first <= last:
            return first, last
    raise ValueError(f"{text[:40]!a} is not a range of lines such as 120-180. Lines count from 1.")


def parse_bytes(header: str, size: int) -> range | None:
    """The offsets asked for, empty if there are none. None for a header that RFC 9110 lets us ignore."""
    match = _BYTES.fullmatch(header.strip())
    if not match or not (match[1] or match[2]):
        return None
    if not match[1]:
        return range(max(size - int(match[2]), 0), size)
    first = int(match[1])
    if match[2] and int(match[2]) < first:
        return None
    return range(first, min(int(match[2]) + 1, size) if match[2] else size)
