"""Recognises our own digests and retrieval replies when they come back as tool results."""

import re

from storage.artifacts.originals import ID_PATTERN

_HEADING = re.compile(rf"\[toolweir\] [^\n]{{0,200}}?({ID_PATTERN.pattern})")
# Our heading comes first in its field, so only an envelope's small fields can be ahead of it.
_HEADING_WITHIN = 4000


def artifacts_named(result: str) -> list[str]:
    return _HEADING.findall(result, 0, _HEADING_WITHIN)
