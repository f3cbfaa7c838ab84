"""Searching an artifact with a caller's pattern, in bounded time and memory.

RE2 takes time linear in the text. The limits here bound the constant, and a deadline the total.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import re2

from storage.artifacts.seekable import FRAME_SIZE, SeekableText
from storage.errors import PatternError
from storage.text import character_start, to_bytes, to_text

MAX_PATTERN_LENGTH = 1000
MAX_CONTEXT = 20
DEADLINE_SECONDS = 2.0
LINE_BYTES = 600
"""How much of a line a hit shows."""

# RE2's worst case is this many steps for each byte, and the deadline is looked at once a block.
_MAX_PROGRAM_SIZE = 5000
_BLOCK_BYTES = FRAME_SIZE // 4
# A line longer than a block is searched in pieces that overlap by this much.
_OVERLAP_BYTES = 2048
_UNSEEN = re.compile(rb"(?:\x1b|\^\[)\[[0-9;?]*[A-Za-z]|\r$")
_ESCAPE = re.compile(r"\\.")


@dataclass(frozen=True, slots=True)
class Position:
    line: int = 1
    offset: int = 0
    """Bytes into the line."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A line, or the part of a long one that starts `offset` bytes into it."""

    line: int
    offset: int
    text: str
    cut: bool


@dataclass(frozen=True, slots=True)
class Hit:
    match: Excerpt
    before: list[Excerpt]
    after: list[Excerpt]
    place: Position


@dataclass(frozen=True, slots=True)
class Findings:
    hits: list[Hit]
    resume: Position | None
    """Where to search on from, if the limit or the deadline came before the end."""


def compile_pattern(pattern: str, *, literal: bool = False) -> Any:
    """A pattern with no capital letter matches either case."""
    if not 0 < len(pattern) <= MAX_PATTERN_LENGTH:
        raise PatternError(f"The pattern must have 1 to {MAX_PATTERN_LENGTH:,} characters.")
    letters = pattern if literal else _ESCAPE.sub("", pattern)
    options = re2.Options()
    options.log_errors = False
    options.never_nl = True
    options.never_capture = True
    options.case_sensitive = letters != letters.lower()
    source = to_bytes(pattern)
    try:
        compiled = re2.compile(b"(?m)" + (re2.escape(source) if literal else source), options)
    except re2.error as error:
        reason = error.args[0] if isinstance(error.args[0], str) else to_text(error.args[0])
        raise PatternError(
            f"The pattern is not a valid RE2 expression ({reason.replace('(?m)', '')})."
        ) from error
    if compiled.programsize > _MAX_PROGRAM_SIZE:
        raise PatternError("The pattern is too complex: use fewer or smaller repeat counts.")
    return compiled


def search(text: SeekableText, pattern: Any, context: int, limit: int, start: Position) -> Findings:
    deadline = time.monotonic() + DEADLINE_SECONDS
    hits: list[Hit] = []
    for place, matched in _scan(text, pattern, start):
        if (matched and len(hits) == limit) or (place != start and time.monotonic() > deadline):
            return Findings(hits, place)
        if matched:
            hits.append(_hit(text, place, min(context, MAX_CONTEXT)))
    return Findings(hits, None)


def _scan(text: SeekableText, pattern: Any, start: Position) -> Iterator[tuple[Position, bool]]:
    """Each match, and between them each block's start, so that the caller can stop there."""
    line, line_start = start.line, text.line_start(start.line)
    position = line_start
    if start.offset:
        position = min(line_start + start.offset, text.line_start(start.line + 1) - 1)
    while line <= text.line_count and position < text.size:
        yield Position(line, position - line_start), False
        # One byte on either side tells RE2 whether `^`, `$` and `\b` hold at the block's edges.
        lead = int(position > line_start)
        base = position - lead
        block = text.read(base, position + _BLOCK_BYTES)
        end = edge = len(block)
        if base + end < text.size:
            edge -= 1
            end = block.rfind(b"\n") + 1 or end - _OVERLAP_BYTES

        shown = _as_shown(block, end)
        spare, unseen = len(block) - end, len(block) - edge
        for breaks, at in _matches(pattern, shown, lead, position - line_start, spare, unseen):
            yield Position(line + breaks, at), True
        if breaks := block.count(b"\n", lead, end):
            line, line_start = line + breaks, base + block.rfind(b"\n", lead, end) + 1
        position = base + end


def first_match(pattern: Any, excerpt: Excerpt) -> tuple[int, str]:
    """Its place and its text, in characters of the excerpt without its colour codes."""
    shown = _UNSEEN.sub(b"", to_bytes(excerpt.text))
    found = pattern.search(shown)
    return (len(to_text(shown[: found.start()])), to_text(found[0])) if found else (0, "")


def _as_shown(block: bytes, end: int) -> bytes:
    """Digests leave out colour codes and CRs, and a model searches for what it saw.

    Long lines stay as they are, since their hits need true offsets.
    """
    if b"\x1b" not in block and b"\r" not in block and b"^[" not in block:
        return block
    lines = block[:end].split(b"\n")
    shown = [line if len(line) > _OVERLAP_BYTES else _UNSEEN.sub(b"", line) for line in lines]
    return b"\n".join(shown) + block[end:]


def _matches(
    pattern: Any, block: bytes, start: int, offset: int, spare: int, unseen: int
) -> Iterator[tuple[int, int]]:
    """The line breaks before each match, and its offset in its line. `start` is at `offset` in the first.

    No match begins in the last `spare` bytes, or reaches into the last `unseen`.
    """
    breaks, line_start, cursor = 0, start - offset, start
    counted, end = start, len(block) - spare
    while (
        cursor < end and (match := pattern.search(block, cursor, len(block) - unseen)) and match.start() < end
    ):
        at = match.start()
        if passed := block.count(b"\n", counted, at):
            breaks, line_start = breaks + passed, block.rfind(b"\n", counted, at) + 1
        counted = at
        yield breaks, at - line_start
        # A short line is reported once; a long one again beyond what this hit shows.
        shown_until = line_start + _window_start(at - line_start) + LINE_BYTES
        line_end = block.find(b"\n", at)
        cursor = line_end + 1 if 0 <= line_end <= shown_until else max(shown_until, at + 1)


def _window_start(offset: int) -> int:
    return 0 if offset < LINE_BYTES * 2 // 3 else offset - LINE_BYTES // 3


def _hit(text: SeekableText, place: Position, context: int) -> Hit:
    before = range(max(place.line - context, 1), place.line)
    after = range(place.line + 1, min(place.line + context, text.line_count) + 1)
    return Hit(
        before=[_excerpt(text, line, 0) for line in before],
        match=_excerpt(text, place.line, _window_start(place.offset)),
        after=[_excerpt(text, line, 0) for line in after],
        place=place,
    )


def _excerpt(text: SeekableText, line: int, offset: int) -> Excerpt:
    lead = min(offset, 3)  # room to step back to the start of a character
    start = text.line_start(line) + offset - lead
    data = text.read(start, start + lead + LINE_BYTES + 1).partition(b"\n")[0]
    first, end = character_start(data, lead), character_start(data, lead + LINE_BYTES)
    return Excerpt(line, offset - lead + first, to_text(data[first:end]), cut=end < len(data))
