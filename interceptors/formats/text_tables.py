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
_RULE = re.compile(r"[\s|+:=─-╿-]*[=─━═-]{2}[\s|+:=─-╿-]*+$")
_NAME = re.compile(r"""[\ufeff\s"']*+(?:[^\W\d]|[#(%?]|\d{4}\b)[^={};]{0,80}$|[\ufeff"]*+$""")
_FIGURE = re.compile(r"""[\s"'$€£(+-]*+\d""")
_LEVEL = re.compile(r"\s*(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR)\s*$")
_QUOTED = re.compile(r'"[^"]*+"')


@dataclass(frozen=True, slots=True)
class _Record:
    text: str
    cells: list[str]


def read_table(lines: Sequence[str]) -> list[Block] | None:
    for separator in ("\t", ",", ";", "|", "│"):
        if (width := _usual_width(lines, separator)) > 1:
            records = list(_ruled(lines, separator) if separator in "|│" else _delimited(lines, separator))
            if blocks := _blocks(records, separator.replace("│", "|").replace("\t", "|"), width):
                return blocks
    return _aligned(lines)


def _usual_width(lines: Sequence[str], separator: str) -> int:
    """The number of cells in most lines. Cells with line breaks in them can make that a minority."""
    sample = [line[:20_000] for line in lines[:: len(lines) // _SAMPLE_LINES + 1] if line.strip()]
    counts = Counter(_QUOTED.sub("", line).count(separator) for line in sample)
    count = max(counts, key=lambda count: counts[count] * min(count, 3), default=0)
    return count + 1 if counts[count] > len(sample) / 5 else 0


def _delimited(lines: Sequence[str], separator: str) -> Iterator[_Record]:
    """Cells keep their quotes, so a row that keeps all of its columns is the file's own line."""
    text = "\n".join(lines) + "\n"
    cell = re.compile(
        rf'("(?:[^"]++|""){{0,2000}}+"|[^{separator}\n]*+)(?:{separator}|(\n))|([^{separator}\n]*+)(?:{separator}|(\n))'
    )
    start, cells = 0, []
    for match in cell.finditer(text):
        value = match[1] or match[3] or ""
        cells.append(_between_bars(value) if separator == "\t" else value)
        if match[2] or match[4]:
            yield _Record(text[start : match.end() - 1], cells)
            start, cells = match.end(), []


def _ruled(lines: Sequence[str], bar: str) -> Iterator[_Record]:
    boundary = re.compile(rf"(?<!\\)[{bar}]")
    for line in lines:
        if not _RULE.match(line[:_WIDEST_ALIGNED]):
            yield _Record(line, [_between_bars(cell.strip()) for cell in boundary.split(line)])


def _between_bars(cell: str) -> str:
    return f'"{cell}"' if "|" in cell and not cell.startswith('"') else cell


def _blocks(records: list[_Record], separator: str, width: int) -> list[Block] | None:
    regular = [at for at, record in enumerate(records) if len(record.cells) == width]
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
    if not (named or _is_plainly_data(body)):
        return None

    names = _distinct(body[0]) if named else [f"column {at + 1}" for at in range(len(used))]
    table = Table([], separator=separator, is_guessed=not named)
    for record in records[start + named : regular[-1] + 1]:
        if len(record.cells) == width:
            table.rows.append({name: record.cells[column] for name, column in zip(names, used, strict=True)})
        elif record.text.strip():
            table.strays.setdefault(len(table.rows), []).append(record.text)
    before, after = (
        [record.text for record in part] for part in (records[:start], records[regular[-1] + 1 :])
    )
    return [Lines(before), table, Lines(after)]


def _is_header(head: list[str], body: list[list[str]]) -> bool:
    """Names are words, and differ in kind from what stands under them."""
    if len(head) < 2 or not all(map(_NAME.match, head)) or 2 * len(set(head)) <= len(head):
        return False
    if any(
        name.strip() and name in column for name, column in zip(head, _sampled_columns(body), strict=True)
    ):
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
    return [
        name if name and counts[name] == 1 else f"{name}(column {at})" for at, name in enumerate(names, 1)
    ]


def _aligned(lines: Sequence[str]) -> list[Block] | None:
    """Columns are parted where every line has a space, and the header has at least two."""
    if max(map(len, lines)) > _WIDEST_ALIGNED:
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
