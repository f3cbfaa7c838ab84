"""How long tools took, as the Hermes plugin measured it."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

HEADER = "X-Toolweir-Tool-Ms"

_ENTRY = re.compile(r"([^=,\s]+)=([0-9]{1,9})")


def reported_in(headers: Mapping[str, str]) -> dict[str, float]:
    """Seconds by call id. The header reads `call_1=250,call_2=31`; a malformed entry is passed over."""
    entries = (_ENTRY.fullmatch(entry.strip()) for entry in headers.get(HEADER, "").split(","))
    return {unquote(entry[1]): int(entry[2]) / 1000 for entry in entries if entry}
