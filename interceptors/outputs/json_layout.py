"""Lays JSON out in lines, so that line numbers and searches mean something. The value stays the same."""

import re
from collections.abc import Iterator

from interceptors import exact_json
from storage.text import to_text

# A record in an array stays on one line up to this size, so a hit or an excerpt shows all of it.
_RECORD_BYTES = 2000
_VALUE_BYTES = 160
# Each level scans its text again, so the depth bounds the cost.
_MAX_DEPTH = 8
_LINE_BREAK = re.compile(rb"[\r\n]\s*")
_ESCAPE = re.compile(r"\\\\|\\u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)|\\u(?!00[0-9]|[dD][89a-fA-F])(\w{4})")


def lay_out(raw: bytes) -> str:
    """Raises ValueError if `raw` is not JSON."""
    text = to_text(b"\n".join(_lines(raw.strip(), b"", b"", 0, 0)))
    return _ESCAPE.sub(_unescape, text) if "\\u" in text else text


def _lines(raw: bytes, label: bytes, comma: bytes, depth: int, fits: int) -> Iterator[bytes]:
    indent = b" " * depth
    if len(raw) <= fits or depth == _MAX_DEPTH or raw[:1] not in b"[{":
        # JSON strings hold no raw line break, so these are all between values.
        yield indent + label + (_LINE_BREAK.sub(b"", raw) if b"\n" in raw else raw) + comma
        return
    if raw.startswith(b"{"):
        parts = [(exact_json.dump(name) + b": ", value) for name, value in exact_json.members(raw).items()]
        fits = _VALUE_BYTES if len(parts) < 50 else _RECORD_BYTES
    else:
        parts, fits = [(b"", value) for value in exact_json.items(raw)], _RECORD_BYTES
    yield indent + label + raw[:1]
    for number, (name, value) in enumerate(parts, 1):
        yield from _lines(value, name, b"," * (number < len(parts)), depth + 1, fits)
    yield indent + raw[-1:] + comma


def _unescape(escape: re.Match[str]) -> str:
    """Letters beyond ASCII become themselves, so that a search finds them. Control codes stay escaped."""
    units = [unit for unit in escape.groups() if unit]
    return bytes.fromhex("".join(units)).decode("utf-16-be") if units else escape[0]
