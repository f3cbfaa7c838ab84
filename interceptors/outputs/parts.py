"""A result that comes in several parts of text, which are measured and shortened as one."""

from collections.abc import Sequence

from interceptors.formats.envelope import open_envelope

SHORTENED_ABOVE = "[toolweir] Shortened with the text above."

_SHORT_PART, _ALL_SHORT_PARTS = 600, 2000


def bulk_of(parts: Sequence[str]) -> list[int]:
    """Which parts make up the bulk. A few short ones, such as a client's status lines, stay as they are."""
    short = {number for number, part in enumerate(parts) if len(part) <= _SHORT_PART}
    if sum(len(parts[number]) for number in short) > _ALL_SHORT_PARTS:
        return [number for number, part in enumerate(parts) if part]
    return [number for number in range(len(parts)) if number not in short]


def joined(parts: Sequence[str]) -> str:
    text = "\n".join(parts)
    # Text after JSON would pass for a note on it, which is neither shortened nor searched.
    if len(parts) > 1 and len(open_envelope(text).after) > max(
        _SHORT_PART, len(open_envelope(parts[-1]).after)
    ):
        return f"==> {len(parts)} blocks <==\n{text}"
    return text
