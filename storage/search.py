"""Searching an artifact with a caller's pattern, in bounded time and memory.

RE2 takes time linear in the text. The limits here bound the constant, and a deadline the total.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import re2

from storage.errors import PatternError
from storage.seekable import FRAME_SIZE, SeekableText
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
_ESCAPE = re.compile(r"\\.")


@dataclass(frozen=True, slots=True)
class Place:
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
    place: Place


@dataclass(frozen=True, slots=True)
class Findings:
    hits: list[Hit]
    resume: Place | None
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


def search(text: SeekableText, pattern: Any, context: int, limit: int, start: Place) -> Findings:
    deadline = time.monotonic() + DEADLINE_SECONDS
    hits: list[Hit] = []
    for place, matched in _scan(text, pattern, start):
        if (matched and len(hits) == limit) or (place != start and time.monotonic() > deadline):
            return Findings(hits, place)
        if matched:
            hits.append(_hit(text, place, min(context, MAX_CONTEXT)))
    return Findings(hits, None)


def _scan(text: SeekableText, pattern: Any, start: Place) -> Iterator[tuple[Place, bool]]:
    """Each match, and between them each block's start, so that the caller can stop there."""
    line, line_start = start.line, text.line_start(start.line)
    position = (
        min(line_start + start.offset, text.line_start(start.line + 1) - 1) if start.offset else line_start
    )
    while line <= text.line_count and position < text.size:
        yield Place(line, position - line_start), False
        # One byte on either side tells RE2 whether `^`, `$` and `\b` hold at the block's edges.
        lead = int(position > line_start)
        base = position - lead
        block = text.read(base, position + _BLOCK_BYTES)
        end = edge = len(block)
        if base + end < text.size:
            edge -= 1
            end = block.rfind(b"\n") + 1 or end - _OVERLAP_BYTES

        counted = cursor = lead
        while cursor < end:
            match = pattern.search(block, cursor, edge)
            at = min(match.start(), end) if match else end
            if breaks := block.count(b"\n", counted, at):
                line, line_start = line + breaks, base + block.rfind(b"\n", counted, at) + 1
            counted = at
            if at == end:
                break
            yield Place(line, base + at - line_start), True
            # A short line is reported once; a long one again beyond what this hit shows.
            shown_until = _window_start(base + at - line_start) + LINE_BYTES + line_start - base
            line_end = block.find(b"\n", at)
            cursor = line_end + 1 if 0 <= line_end <= shown_until else max(shown_until, at + 1)
        if breaks := block.count(b"\n", counted, end):
            line, line_start = line + breaks, base + block.rfind(b"\n", counted, end) + 1
        position = base + end


def _window_start(offset: int) -> int:
    return 0 if offset < LINE_BYTES * 2 // 3 else offset - LINE_BYTES // 3


def _hit(text: SeekableText, place: Place, context: int) -> Hit:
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
