"""Text that was quoted as a JSON or Python string, even where a cut has left that string open."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from storage.text import in_pieces

_SHORTEST_TEXT = 600
_ESCAPE = re.compile(
    r"""\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"""
    r"""|(?:u(?=\w{4})([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U(000[0-9a-fA-F]{5}))|(["'\\/bfnrt]))"""
)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_BEFORE_A_LINE_BREAK = re.compile(r"(?<!\\)\\n")
# A cut can part an inner quote from its backslash, so a quote closes a string only where syntax follows.
_STRING = re.compile(
    r"""(?:^|(?<=[:=(\[{,]))\s?(?P<quote>["'])"""
    r"""(?P<body>(?:[^"'\\]++|\\.?|(?!(?P=quote)\s?(?:[,:}\])]|\s\w+=|$))["'])*+)(?P=quote)?"""
)
# With no quote to go by, every escape must be valid, or the backslashes may be those of a Windows path.
_UNOPENED = re.compile(r"""(?:[^"\\]++|\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}|$))*+""")
_CHARACTERS_PER_ESCAPE = 400
_NAME = re.compile(r"""(\w{1,40})["']?\s?[:=]\s?["']$""")


@dataclass(frozen=True, slots=True)
class QuotedText:
    name: str
    start: int
    end: int


def unescape(body: str) -> str:
    """An escape that neither language knows stays as it is."""
    if "\\" not in body:
        return body
    return "".join([_ESCAPE.sub(_character, piece) for piece in in_pieces(body, _BEFORE_A_LINE_BREAK)])


def quoted_texts(text: str) -> Iterator[QuotedText]:
    """The insides of the long strings that hold escapes."""
    start = 0
    while (escape := text.find("\\", start)) >= 0:
        start = max(text.rfind("\n", start, escape) + 1, start)
        end = text.find("\n", escape) % (len(text) + 1)
        if end - start > _SHORTEST_TEXT:
            line = text[start:end]
            for first, last in _strings(line):
                if last - first > _SHORTEST_TEXT and line.find("\\", first, last) >= 0:
                    name = _NAME.search(line, max(first - 50, 0), first)
                    yield QuotedText(name[1] if name else "text", start + first, start + last)
        start = end


def _strings(line: str) -> Iterator[tuple[int, int]]:
    position = 0
    first = _STRING.search(line, 0, line.index("\\") + 1)
    unopened = _UNOPENED.match(line)
    if not first and unopened:
        position = unopened.end()
        escapes = line.count("\\n", 0, position) + line.count('\\"', 0, position)
        if escapes * _CHARACTERS_PER_ESCAPE > position:
            yield 0, position
    yield from (string.span("body") for string in _STRING.finditer(line, position))


def _character(escape: re.Match[str]) -> str:
    if plain := escape[6]:
        return _CONTROLS.get(plain, plain)
    if escape[1]:
        return bytes.fromhex(escape[1] + escape[2]).decode("utf-16-be")
    return chr(int(escape[3] or escape[4] or escape[5], 16))
