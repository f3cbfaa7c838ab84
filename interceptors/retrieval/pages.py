"""Lines and search hits as a model reads them: numbered, capped, and saying where to continue."""

from dataclasses import dataclass

from interceptors.wire import exact_json
from interceptors.wire.tool_names import READ, SEARCH
from storage.artifacts import search as searching
from storage.artifacts.search import Excerpt, Position
from storage.artifacts.seekable import SeekableText
from storage.errors import PastTheEndError, PatternError
from storage.text import character_start, to_bytes, to_text

_MAX_HITS = 50
# What a page's heading and footing may take, a pattern aside.
FRAME_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class Page:
    """The body is the tool's text. The rest is ours, so it stays outside any wrapper."""

    heading: str
    body: str = ""
    footing: str = ""


def require_line(text: SeekableText, artifact_id: str, line: int) -> None:
    if line > text.line_count:
        raise PastTheEndError(
            f"Line {line} is past the end: {artifact_id} has {text.line_count} lines. "
            f"Ask for lines between 1 and {text.line_count}."
        )


def read(text: SeekableText, artifact_id: str, start: Position, end_line: int, room: int) -> Page:
    require_line(text, artifact_id, start.line)
    end_line = min(end_line, text.line_count)
    room -= FRAME_CHARACTERS
    line_start = text.line_start(start.line)
    length = text.line_start(start.line + 1) - line_start
    if start.offset >= length:
        raise PastTheEndError(f"Line {start.line} has only {length} bytes. Leave offset out, or lower it.")

    lead = min(start.offset, 3)  # room to step back to the start of a character
    begin = line_start + start.offset - lead
    data = text.read(begin, min(begin + lead + room + 1, text.line_start(end_line + 1)))
    skipped = character_start(data, lead)
    offset = start.offset - lead + skipped

    shown: list[str] = []
    resume = None
    lines = data[skipped:].split(b"\n")[: end_line - start.line + 1]
    for number, line in enumerate(lines, start.line):
        label = f"{number}|{'…' if offset else ''}"
        if len(label) + len(line) + 1 > room:
            resume = Position(number)
            if not shown:
                cut = character_start(line, room - len(label) - 2)
                shown.append(f"{label}{to_text(line[:cut])}…")
                resume = Position(number, offset + cut)
            break
        shown.append(label + to_text(line))
        room -= len(label) + len(line) + 1
        offset = 0

    last = start.line + len(shown) - 1
    heading = f"[toolweir] {artifact_id}, lines {start.line}-{last} of {text.line_count}:"
    if resume is None:
        return Page(heading, "\n".join(shown))
    call = f'{READ}(id="{artifact_id}", {_place(resume)}, end_line={end_line})'
    return Page(heading, "\n".join(shown), f"[toolweir] This reply is full. To continue: {call}")


def search(
    text: SeekableText, artifact_id: str, pattern: str, context: int, start: Position, room: int
) -> Page:
    require_line(text, artifact_id, start.line)
    try:
        compiled, remark = searching.compile_pattern(pattern), ""
    except PatternError as error:
        # A model that searches for `foo(` means those characters, and a refusal would cost it a round.
        compiled = searching.compile_pattern(pattern, literal=True)
        remark = f" {str(error)[:120]} It was taken as plain text."
    findings = searching.search(text, compiled, context, _MAX_HITS, start)
    quoted = exact_json.dump_text(pattern)
    room -= FRAME_CHARACTERS + len(quoted) + len(remark)

    excerpts: dict[tuple[int, int], Excerpt] = {}
    resume, count = findings.resume, 0
    for hit in findings.hits:
        added = [e for e in (*hit.before, hit.match, *hit.after) if (e.line, e.offset) not in excerpts]
        if not count and _size(added) > room:
            added = [hit.match]
        elif _size(added) > room:
            resume = hit.place if hit.match.offset else Position(hit.place.line)
            break
        excerpts |= {(excerpt.line, excerpt.offset): excerpt for excerpt in added}
        room -= _size(added)
        count += 1

    lines = ", ".join(str(hit.place.line) for hit in findings.hits[: min(count, 10)]) + ", …" * (count > 10)
    found = f"{count} match{'es' * (count > 1)}, at line{'s' * (count > 1)} {lines}" if count else "no match"
    heading = f"[toolweir] {artifact_id} ({text.line_count} lines): {found}.{remark}"
    footing = "" if count else "[toolweir] Try a shorter pattern, in lower case to match either case."
    if resume:
        call = f'{SEARCH}(id="{artifact_id}", pattern={quoted}, {_place(resume)})'
        footing = f"[toolweir] The search stopped before the end. To continue: {call}"
    return Page(heading, render_excerpts([excerpts[place] for place in sorted(excerpts)]), footing)


def _size(excerpts: list[Excerpt]) -> int:
    return len(render_excerpts(excerpts)) + len("\n--\n")


def render_excerpts(excerpts: list[Excerpt], *, gaps: bool = True) -> str:
    lines = []
    for previous, excerpt in zip([None, *excerpts], excerpts, strict=False):
        if gaps and previous and excerpt.line > previous.line + 1:
            lines.append("--")
        before = f"[from offset {excerpt.offset}]…" if excerpt.offset else ""
        after = f"…[goes on at offset {excerpt.offset + len(to_bytes(excerpt.text))}]" if excerpt.cut else ""
        lines.append(f"{excerpt.line}|{before}{excerpt.text}{after}")
    return "\n".join(lines)


def _place(place: Position) -> str:
    return f"start_line={place.line}" + (f", offset={place.offset}" if place.offset else "")
