"""Digests: numbered excerpts that stand in for an oversized result. Each is a pure function of its input."""

import re

from interceptors.digests import general
from interceptors.digests.sheet import Sheet
from interceptors.digests.source import Frame, Source
from storage.artifacts import ID_PATTERN

__all__ = ["SMALLEST_ROOM", "Frame", "Source", "artifacts_named", "digest", "is_ours"]

SMALLEST_ROOM = 700

_HEADING = re.compile(rf"\[toolweir\] [^\n]{{0,200}}?({ID_PATTERN.pattern})")
# Our heading comes first in its field, so only an envelope's small fields can be ahead of it.
_HEADING_WITHIN = 4000


def digest(source: Source, frame: Frame, *, handlers: bool = True) -> str:
    sheet = Sheet(source, frame)
    general.fill(sheet)
    return sheet.render()


def is_ours(text: str) -> bool:
    """Whether `text` is a digest, or a reply of a retrieval tool."""
    return bool(_HEADING.match(text))


def artifacts_named(result: str) -> list[str]:
    """The artifacts of the digests that a result holds."""
    return _HEADING.findall(result, 0, _HEADING_WITHIN)
