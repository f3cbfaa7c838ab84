"""Tables that are printed as text: CSV and its kin, the ruled tables of SQL shells, and aligned columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from interceptors.formats.tables import Block, Lines, Row, Table

_LEAST_ROWS = 8
_SAMPLE_LINES = 60
# How far down the header may stand, below titles and the client's status lines.
_LATEST_HEADER = 30
_LEAST_REGULAR_SHARE = 0.9
_WIDEST_ALIGNED = 2000
_LONGEST_CELL = 20_000
_RULE = re.compile(r"[\s|+:=─-╿-]*[=─━═-]{2}[\s|+:=─-╿-]*+$")
_NAME = re.compile(r"""[\ufeff\s"']*+(?:[^\W\d]|[#(%?]|\d{4}\b)[^={};@]{0,80}$|[\ufeff"]*+$""")
_FIGURE = re.compile(r"""[\s"'$€£(+-]*+\d""")
_LEVEL = re.compile(r"\s*(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR)\s*$")
_QUOTED = re.compile(r'"[^"]*+"')


@dataclass(frozen=True, slots=True)
class _Record:
    text: str
    cells: list[str]


def read_tables(lines: Sequence[str]) -> list[Block] | None:
    """One table, or several that each begin with a clear header after an empty line."""
    after_a_gap = (at for at, line in enumerate(lines[:-2], 1) if not line or line.isspace())
    starts = [at for at in after_a_gap if _opens_a_table(lines, at)]
    blocks: list[Block] = []
    for start, end in pairwise([0, *starts, len(lines)]):
        blocks += _table(lines[start:end]) or [Lines(list(lines[start:end]))]
    others = sum(len(block.lines) for block in blocks if isinstance(block, Lines))
    return blocks if 2 * others < len(lines) else None


def _opens_a_table(lines: Sequence[str], at: int) -> bool:
    first, second = (line[:_WIDEST_ALIGNED] for line in lines[at : at + 2])
    return (first.isupper() and "  " in first) or bool(_RULE.match(first) or _RULE.match(second))


def _table(lines: Sequence[str]) -> list[Block] | None:
    """A reading with a header beats one without. Commas come last, since they also stand inside numbers."""
    guessed = None
    for separator in ("\t", ";", "|", "│", ","):
        if (width := _usual_width(lines, separator)) > 1:
            ruled = separator in "|│"
            records = list(_ruled(lines, separator) if ruled else _delimited(lines, separator, width))
            # Without a rule under it, a first line between bars is as likely a record as a header.
            header_is_usual = not ruled or len(records) < len(lines)
            blocks = _blocks(records, "|" if separator in "\t│" else separator, width, header_is_usual)
            if blocks and not any(isinstance(block, Table) and block.is_guessed for block in blocks):
                return blocks
            guessed = guessed or blocks
    return guessed or _aligned(lines)


def _usual_width(lines: Sequence[str], separator: str) -> int:
    """The number of cells in most lines. Cells with line breaks in them can make that a minority."""
    sample = [line[:20_000] for line in lines[:: len(lines) // _SAMPLE_LINES + 1] if line.strip()]
    counts = Counter(_QUOTED.sub("", line).count(separator) if separator in line else 0 for line in sample)
    count = max(counts, key=lambda count: counts[count] * min(count, 3), default=0)
    return count + 1 if counts[count] > len(sample) / 5 else 0


def _delimited(lines: Sequence[str], separator: str, width: int) -> Iterator[_Record]:
    """Cells keep their quotes, so a row that keeps all of its columns is the file's own line."""
    text = "\n".join(lines) + "\n"
    plain = re.compile(rf"([^{separator}\n]*+)(?:{separator}|(\n))")
    quoted = re.compile(rf'("(?:[^"]++|"")*+")(?:{separator}|(\n))')
    start, position, cells = 0, 0, []
    while position < len(text):
        match = quoted.match(text, position, position + _LONGEST_CELL)
        # A quote that would take in whole rows is only a character, such as the sign for inches.
        if not match or ("\n" in match[1] and match[1].count(separator) >= max(width - 1, 2)):
            match = plain.match(text, position)
        if not match:
            return
        cells.append(_between_bars(match[1]) if separator == "\t" else match[1])
        position = match.end()
        if match[2]:
            yield _Record(text[start : position - 1], cells)
            start, cells = position, []


def _ruled(lines: Sequence[str], bar: str) -> Iterator[_Record]:
    boundary, has_rule = re.compile(rf"(?<!\\)[{bar}]"), False
    for line in lines:
        # After the header's rule, dashes with spaces around them are values.
        if _RULE.match(line[:_WIDEST_ALIGNED]) and not (has_rule and f" {bar}" in line):
            has_rule = True
        else:
            yield _Record(line, [_between_bars(cell.strip()) for cell in boundary.split(line)])


def _between_bars(cell: str) -> str:
    return f'"{cell}"' if "|" in cell and not cell.startswith('"') else cell


def _blocks(records: list[_Record], separator: str, width: int, header_is_usual: bool) -> list[Block] | None:
    regular = [at for at, record in enumerate(records) if len(record.cells) == width]
    if len(regular) > 1 and separator == "," and ", " in records[regular[-1]].text:
        # A closing sentence may happen to have as many commas as a row.
        regular = regular[: None if any(", " in records[at].text for at in regular[:-1]) else -1]
    if len(regular) <= _LEAST_ROWS or regular[0] > _LATEST_HEADER:
        return None
    if len(regular) < _LEAST_REGULAR_SHARE * (sum(bool(record.text.strip()) for record in records) - 10):
        return None
    # A spreadsheet pads its title rows with empty cells, and a ruled table has such cells outside its border.
    used = [at for at in range(width) if any(records[index].cells[at] for index in regular)]
    used = list(range(used[0], used[-1] + 1)) if used and separator == "|" else list(range(width))
    full = (at for at in regular[:_LATEST_HEADER] if 2 * sum(map(bool, records[at].cells)) > len(used))
    start = next(full, regular[0])
    body = [[records[at].cells[column] for column in used] for at in regular if at >= start]
    named = len(body) > _LEAST_ROWS and _is_header(body[0], body[1:])
    named = named and (header_is_usual or _names_figures(body[0], body[1:]))
    if not (named or _is_plainly_data(body)):
        return None

    names = _distinct(body[0]) if named else [f"column {at + 1}" for at in range(len(used))]
    table = Table([], separator=separator, is_guessed=not named)
    for record in records[start + named : regular[-1] + 1]:
        if len(record.cells) == width and not (named and record.text == records[start].text):
            table.rows.append({name: record.cells[column] for name, column in zip(names, used, strict=True)})
        elif record.text.strip():
            table.strays.setdefault(len(table.rows), []).append(record.text)
    texts = [record.text for record in records]
    return [Lines(texts[:start]), table, Lines(texts[regular[-1] + 1 :])]


def _is_header(head: list[str], body: list[list[str]]) -> bool:
    """Names are words, and differ in kind from what stands under them."""
    if len(head) < 2 or not all(map(_NAME.match, head)) or 2 * len(set(head)) <= len(head):
        return False
    if any(name.strip() and name in cells for name, cells in zip(head, _sampled_columns(body), strict=True)):
        return False
    are_short = all(len(name) <= 30 and not re.search(r"\d|\s.*\s.*\s", name) for name in head)
    return are_short or _names_figures(head, body)


def _names_figures(head: list[str], body: list[list[str]]) -> bool:
    return any(
        not _FIGURE.match(name) and 2 * sum(bool(_FIGURE.match(cell)) for cell in column) > len(column)
        for name, column in zip(head, _sampled_columns(body), strict=True)
    )


def _sampled_columns(body: list[list[str]]) -> list[tuple[str, ...]]:
    return list(zip(*body[:: len(body) // _SAMPLE_LINES + 1], strict=True))


def _is_plainly_data(body: list[list[str]]) -> bool:
    """Without a header it takes several short cells, and none of the spaces or levels that a log has."""
    cells = [cell for row in body[:: len(body) // _SAMPLE_LINES + 1] for cell in row]
    plain = sum(len(cell.split()) <= 3 and not cell.startswith(" ") for cell in cells)
    return len(body[0]) >= 3 and plain > 0.75 * len(cells) and not any(map(_LEVEL.match, cells))


def _distinct(head: list[str]) -> list[str]:
    names = [name.lstrip("\ufeff") for name in head]
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}(column {n})" for n, name in enumerate(names, 1)]


def _aligned(lines: Sequence[str]) -> list[Block] | None:
    """Columns are split where every line has a space, and the header has at least two."""
    if "  " not in "\n".join(lines[: _LATEST_HEADER + 1]) or max(map(len, lines)) > _WIDEST_ALIGNED:
        return None
    padded = [at for at, line in enumerate(lines) if "  " in line.strip() and not _RULE.match(line)]
    if len(padded) <= _LEAST_ROWS or padded[0] > _LATEST_HEADER or len(padded) < 0.9 * (len(lines) - 10):
        return None
    start, end = padded[0], padded[-1] + 1
    rows = [line for line in lines[start:end] if line.strip() and not _RULE.match(line)]
    inked = {at for line in rows for word in re.finditer(r"\S+", line) for at in range(*word.span())}
    runs = [list(run) for is_inked, run in groupby(range(max(inked) + 1), inked.__contains__) if is_inked]
    head = rows[0].ljust(max(inked) + 1)
    # A column begins with the first ink after a gutter that the header, too, shows to be one.
    starts = [0] + [
        run[0]
        for last, run in pairwise(runs)
        if head[run[0] : run[-1] + 1].strip()
        and (run[0] - last[-1] > 2 or " " in head[last[-1]] + head[run[0]])
    ]
    spans = list(pairwise([*starts, _WIDEST_ALIGNED]))
    body = [[_between_bars(line[first:last].strip()) for first, last in spans] for line in rows]
    # A list of options or of settings is aligned too, and its first line is no header.
    is_marked = head.isupper() or bool(_RULE.match(lines[start + 1])) or _names_figures(body[0], body[1:])
    if not (is_marked and _is_header(body[0], body[1:])) or any(map(_LEVEL.match, body[0])):
        return None
    names = _distinct(body[0])
    records: list[Row] = [dict(zip(names, cells, strict=True)) for cells in body[1:]]
    return [Lines(list(lines[:start])), Table(records), Lines(list(lines[end:]))]
