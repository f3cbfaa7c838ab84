"""Text as stored bytes and back. JSON can carry half a surrogate pair, which plain UTF-8 refuses."""

import codecs
import re
from collections.abc import Iterator
from typing import AnyStr

# A call into C keeps every other thread waiting. On this much text the slowest take about 20 ms.
PIECE_SIZE = 256 * 1024
LINE_BREAK = re.compile("\n")
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def to_bytes(text: str) -> bytes:
    if len(text) <= PIECE_SIZE or text.isascii():
        return text.encode("utf-8", "surrogatepass")
    return b"".join([to_bytes(text[at : at + PIECE_SIZE]) for at in range(0, len(text), PIECE_SIZE)])


def to_text(data: bytes | bytearray) -> str:
    """The inverse of `to_bytes`. Bytes that are not text at all read as U+FFFD."""
    return data.decode("utf-8", "surrogatepass_or_replace")


def _pass_or_replace(error: UnicodeError) -> tuple[str | bytes, int]:
    """Python has a handler for surrogates and one for stray bytes, but none for a text with both."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    is_surrogate = _SURROGATE.match(error.object, error.start)
    return codecs.lookup_error("surrogatepass" if is_surrogate else "replace")(error)


codecs.register_error("surrogatepass_or_replace", _pass_or_replace)


def in_pieces(text: AnyStr, boundary: re.Pattern[AnyStr]) -> Iterator[AnyStr]:
    """Pieces of about `PIECE_SIZE`, each but the first beginning where `boundary` matches."""
    start = 0
    for near in range(PIECE_SIZE, len(text), PIECE_SIZE):
        found = boundary.search(text, near, near + PIECE_SIZE)
        if found and boundary.match(text, found.start()):  # the search could not look beyond its end
            yield text[start : found.start()]
            start = found.start()
    yield text[start:]


def to_column(text: str, limit: int) -> str:
    """Text that a database accepts: no lone surrogate, no NUL, at most `limit` characters."""
    return text[:limit].encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")[:limit]


def character_start(data: bytes, offset: int) -> int:
    """`offset`, moved back to the first byte of the character that it falls in."""
    floor = max(offset - 3, 0)
    while floor < offset < len(data) and data[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset
