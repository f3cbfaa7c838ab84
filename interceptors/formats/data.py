"""Reads an output as data, whichever format holds its records."""

import re
from itertools import pairwise

from interceptors.formats import literals, records, text_tables
from interceptors.formats.colours import without_colours
from interceptors.formats.tables import Block, Lines, Table, joined
from interceptors.formats.yaml_records import read_yaml

# Reading takes about a second for each 2,000,000 characters, and twenty times their size in memory.
MAX_CHARACTERS = 8_000_000

_LINE_NUMBER = re.compile(r" *+(\d{1,9})(→|\t|\| ?|: ?|\. )")
_YAML_RECORD = re.compile(r"\n *+- ++[\w.-]++: .*\n *+[\w.-]++:(?=[ \n])")
_YAML_COMMENT = re.compile(r"(?<!\S)#")
_LEAST_YAML_RECORDS = 5
_UNNUMBERED_LINES = 12


def read_data(text: str) -> list[Block] | None:
    """None where the text is not data, is malformed, or is too large to read."""
    if len(text) > MAX_CHARACTERS:
        return None
    lines = without_colours(text).replace("\r\n", "\n").removesuffix("\n").split("\n")
    unnumbered, mark = without_line_numbers(lines)
    blocks: list[Block] | None
    try:
        blocks = _values("\n".join(unnumbered)) if mark else _values(text)
    except ValueError:
        return None
    # A column that counts the rows looks like line numbers, but its mark is the table's own separator.
    if not blocks and mark and 2 * sum(mark.strip(" ") in line for line in unnumbered) < len(lines):
        blocks = text_tables.read_tables(unnumbered)
    blocks = blocks or text_tables.read_tables(lines) or _yaml(text)
    return _numbered(blocks) if blocks else None


def without_line_numbers(lines: list[str]) -> tuple[list[str], str]:
    """The lines as they are in the file that a viewer numbered, and the mark that followed each number."""
    sample = [match for match in map(_LINE_NUMBER.match, lines[:60]) if match]
    counted = sum(int(after[1]) == int(before[1]) + 1 for before, after in pairwise(sample))
    if counted < max(min(len(lines), 60) - _UNNUMBERED_LINES, 3):
        return lines, ""
    matches = map(_LINE_NUMBER.match, lines)
    unnumbered = [line[match.end() :] if match else line for line, match in zip(lines, matches, strict=True)]
    return unnumbered, sample[0][2]


def _values(text: str) -> list[Block]:
    blocks: list[Block] = []
    position = 0
    for found in literals.values_in(text):
        blocks += [_aside(text[position : found.start]), *records.blocks_of(found.value)]
        if isinstance(found.value, literals.Cut):
            blocks.append(Lines(["[The data breaks off here.]"]))
        position = found.end
    return [*blocks, _aside(text[position:])] if blocks else []


def _aside(text: str) -> Lines:
    return Lines(text.strip().split("\n") if text.strip() else [])


def _yaml(text: str) -> list[Block]:
    if len(_YAML_RECORD.findall("\n" + text[:100_000])) < _LEAST_YAML_RECORDS or _YAML_COMMENT.search(text):
        return []
    blocks = list(records.blocks_of(read_yaml(text)))
    return blocks if any(isinstance(block, Table) for block in blocks) else []


def _numbered(blocks: list[Block]) -> list[Block]:
    for before, table in pairwise(block for block in blocks if isinstance(block, Table)):
        table.first = before.last + 1
    return list(joined(blocks))
