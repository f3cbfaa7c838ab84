"""Chooses the parts of a huge output that are worth reading closely, so that time stays linear and small.

The whole text is scanned, but only by operations that run in C. Blocks of lines are kept or dropped
together, so a diagnostic keeps its context.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import re2

from storage.text import to_bytes

MAX_LINES = 15_000
_MAX_CHARACTERS = 1_500_000
_BLOCK_CHARACTERS = 2048
# Little of a very long line is read, so it takes little of the allowance.
_HEAVIEST_BLOCK = 3 * _BLOCK_CHARACTERS
_HEAD_BLOCKS, _TAIL_BLOCKS = 3, 100
# Growing or freeing a larger set stalls other threads. Clearing it only makes known lines count as new.
_MAX_REMEMBERED = 250_000

_HEX_DIGITS = b"0123456789abcdef"
_ALL_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_STEP_FAILED = b"##[error]"
_GRAVE = re2.compile(
    rb"(?i:error|fatal|panic\w*|exception)\b[^ ]*:|\bFAIL|ERROR|FATAL|not ok|Traceback|fault|illed"
)
_TROUBLE = re2.compile(rb"(?i)error|fail|warn|cannot|unable|denied|refused|time[d ]*out")


@dataclass(slots=True)
class _LineBlock:
    first_line: int
    text: str
    line_count: int
    rank: float = 0


def thin(text: str, terms: Sequence[str]) -> tuple[list[int], str]:
    """The line numbers that are kept, and those lines."""
    line_count = text.count("\n") + 1
    if line_count <= MAX_LINES and len(text) <= _MAX_CHARACTERS:
        return list(range(1, line_count + 1)), text

    blocks = list(_blocks(text))
    _rank(blocks, terms)
    kept, lines, characters = [], 0, 0
    for block in sorted(blocks, key=lambda block: (-block.rank, -block.first_line)):
        lines += block.line_count
        characters += min(len(block.text), _HEAVIEST_BLOCK)
        if lines > MAX_LINES or characters > _MAX_CHARACTERS:
            break
        kept.append(block)
    kept.sort(key=lambda block: block.first_line)
    numbers = [n for block in kept for n in range(block.first_line, block.first_line + block.line_count)]
    return numbers, "\n".join(block.text for block in kept)


def _blocks(text: str) -> Iterator[_LineBlock]:
    start, line = 0, 1
    while start <= len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS)
        end = len(text) if end < 0 else end
        block = _LineBlock(line, text[start:end], text.count("\n", start, end) + 1)
        yield block
        start, line = end + 1, line + block.line_count


def _rank(blocks: list[_LineBlock], terms: Sequence[str]) -> None:
    """A block ranks by its lines that no earlier block had: higher if they are grave, and if they are few."""
    wanted = re2.compile(b"(?i)" + b"|".join(re2.escape(to_bytes(term)) for term in terms)) if terms else None
    seen_wordings: set[bytes] = set()
    seen_magnitudes: set[bytes] = set()
    for number, block in enumerate(blocks):
        data = to_bytes(block.text)
        wordings = data.translate(None, _HEX_DIGITS).split(b"\n")
        new = set(wordings) - seen_wordings
        new_magnitudes = set(data.translate(_ALL_NINES).split(b"\n")) - seen_magnitudes
        if len(seen_wordings) + len(seen_magnitudes) > _MAX_REMEMBERED:
            seen_wordings, seen_magnitudes = set(), set()
        seen_wordings |= new
        seen_magnitudes |= new_magnitudes
        rank = 1 / len(new_magnitudes) if new_magnitudes else 0
        if new:
            lines = dict(zip(wordings, data.split(b"\n"), strict=True))
            news = b"\n".join([line for wording, line in lines.items() if wording in new])
            rank += 1 / len(new) + (4 if _GRAVE.search(news) else 2 * bool(_TROUBLE.search(news)))
            rank += 2 * bool(wanted and wanted.search(news))
        block.rank = max(block.rank, rank)
        for neighbour in blocks[max(number - 1, 0) : number + 2]:
            neighbour.rank = max(neighbour.rank, rank - 1)
        if _STEP_FAILED in data and new:
            _raise_toward_end(blocks[max(number - _TAIL_BLOCKS // 4, 0) : number + 1])
    _raise_toward_end(blocks[-_TAIL_BLOCKS:])
    _raise_toward_end(blocks[:_HEAD_BLOCKS][::-1])


def _raise_toward_end(blocks: list[_LineBlock]) -> None:
    for distance, block in enumerate(reversed(blocks)):
        block.rank = max(block.rank, 2 + 10 / (1 + distance))
