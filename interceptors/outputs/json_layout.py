"""Lays JSON out in lines, so that line numbers and searches mean something.

The result is JSON of the same value, except that a long text stands as its own lines between triple quotes.
"""

import re
from collections.abc import Iterator

from interceptors import exact_json
from storage.text import to_bytes, to_text

# A record in an array stays on one line up to this size, so a hit or an excerpt shows all of it.
_RECORD_BYTES = 2000
_VALUE_BYTES = 160
_TEXT_LINES = 3
# Each level scans its text again, so the depth bounds the cost.
_MAX_DEPTH = 8
_LINE_BREAK = re.compile(rb"[\r\n]\s*")
_ESCAPE = re.compile(rb"\\\\|\\u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)|\\u(?!00[0-9]|[dD][89a-fA-F])(\w{4})")


def lay_out(raw: bytes) -> str:
    """Raises ValueError if `raw` is not JSON."""
    return to_text(b"\n".join(_lines(raw.strip(), b"", b"", 0, 0)))


def _lines(raw: bytes, label: bytes, comma: bytes, depth: int, fits: int) -> Iterator[bytes]:
    indent = b" " * depth
    if len(raw) > _RECORD_BYTES and raw.startswith(b'"') and raw.count(b"\\n") > _TEXT_LINES:
        yield b'%b%b"""\n%b\n%b"""%b' % (indent, label, to_bytes(exact_json.load(raw)), indent, comma)
        return
    if len(raw) <= fits or depth == _MAX_DEPTH or raw[:1] not in b"[{":
        raw = _ESCAPE.sub(_unescape, raw) if b"\\u" in raw else raw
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


def _unescape(escape: re.Match[bytes]) -> bytes:
    """Letters beyond ASCII become themselves, so that a search finds them. Control codes stay escaped."""
    units = [unit for unit in escape.groups() if unit]
    return bytes.fromhex(b"".join(units).decode()).decode("utf-16-be").encode() if units else escape[0]
