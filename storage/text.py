"""Text as stored bytes and back. JSON can carry half a surrogate pair, which plain UTF-8 refuses."""


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    """The inverse of `to_bytes`. Bytes that are not text at all read as U+FFFD."""
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")


def to_column(text: str, limit: int) -> str:
    """Text that a database accepts: no lone surrogate, no NUL, at most `limit` characters."""
    return text[:limit].encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")[:limit]


def character_start(data: bytes, offset: int) -> int:
    """`offset`, moved back to the first byte of the character that it falls in."""
    floor = max(offset - 3, 0)
    while floor < offset < len(data) and data[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset
