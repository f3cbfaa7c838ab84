"""Lays JSON out in lines, so that line numbers and searches mean something.

The result is JSON of the same value, except that a long text stands as its own lines between triple quotes.
"""

import re
from collections.abc import Iterator
from itertools import repeat

from interceptors.wire import exact_json, large_json
from storage.text import in_pieces, to_bytes, to_text

# A record in an array stays on one line up to this size, so a hit or an excerpt shows all of it.
_RECORD_BYTES = 2000
_VALUE_BYTES = 160
_TEXT_LINES = 3
# Each level scans its text again, so the depth bounds the cost.
_MAX_DEPTH = 8
_LINE_BREAK = re.compile(rb"[\r\n]\s*")
_NOT_SPACE = re.compile(rb"\S")
_ESCAPE = re.compile(rb"\\\\|\\u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)|\\u(?!00[0-9]|[dD][89a-fA-F])(\w{4})")


def lay_out(raw: bytes) -> str:
    """Raises ValueError if `raw` is not JSON."""
    text = bytearray()
    _write(text, raw.strip(), b"", 0, 0)
    return to_text(text)


def _write(text: bytearray, raw: bytes, label: bytes, depth: int, fits: int) -> None:
    indent = b" " * depth
    text += indent + label
    if len(raw) > _RECORD_BYTES and raw.startswith(b'"') and raw.count(b"\\n") > _TEXT_LINES:
        text += b'"""\n%b\n%b"""' % (to_bytes(large_json.text_of(raw)), indent)
    elif len(raw) <= fits or depth == _MAX_DEPTH or raw[:1] not in b"[{":
        text += _one_line(raw)
    else:
        parts, fits = _parts(raw)
        text += raw[:1]
        for number, (name, value) in enumerate(parts):
            text += b",\n" if number else b"\n"
            _write(text, value, name, depth + 1, fits)
        text += b"\n" + indent + raw[-1:]


def _parts(raw: bytes) -> tuple[Iterator[tuple[bytes, bytes]], int]:
    """Each part's label and value, and the size up to which a part stays on one line."""
    if not raw.startswith(b"{"):
        return zip(repeat(b""), large_json.items(raw)), _RECORD_BYTES
    members = large_json.members(raw)
    parts = ((exact_json.dump(name) + b": ", value) for name, value in members.items())
    return parts, _VALUE_BYTES if len(members) < 50 else _RECORD_BYTES


def _one_line(raw: bytes) -> bytes:
    if b"\\u" in raw:
        pieces = in_pieces(raw, large_json.BETWEEN_CHARACTERS)
        raw = b"".join([_ESCAPE.sub(_unescape, piece) for piece in pieces])
    if b"\n" in raw:  # JSON strings hold no raw line break, so these are all between values
        raw = b"".join([_LINE_BREAK.sub(b"", piece) for piece in in_pieces(raw, _NOT_SPACE)])
    return raw


def _unescape(escape: re.Match[bytes]) -> bytes:
    """Letters beyond ASCII become themselves, so that a search finds them. Control codes stay escaped."""
    units = [unit for unit in escape.groups() if unit]
    return bytes.fromhex(b"".join(units).decode()).decode("utf-16-be").encode() if units else escape[0]
