"""Finds the JSON and Python values in a text, whole or cut off, and keeps each number as it was written."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from interceptors.formats import notices
from interceptors.formats.escapes import unescape

MAX_DEPTH = 100
# A shorter value is part of a sentence, and gains nothing from another form.
_SHORTEST_VALUE = 200
# More text than this between two values shows that the output is no data, so the search ends early.
_LONGEST_ASIDE = 20_000
_LEAST_SHARE = 0.6
# One cut breaks a value, and leaves the ends of a few others. More breaks mean that the data is malformed.
_MAX_BREAKS = 4
# Each refusal by the standard library's parser costs time in proportion to the whole text.
_MAX_REFUSALS = 12

# The bracket comes first and looks behind itself, since a search for a known first character is much faster.
_START = re.compile(r"""[\[{](?<![^\s:,=>].)(?:(?<=\{)\s*+['"\d]|(?<=\[)\s*+[\[{('"\d-])""")
_BETWEEN_VALUES = re.compile(r"\s*+,?\s*+")
_SPACE = re.compile(r"\s*+")
# Text that went through a careless program has bare quotes and line breaks inside its strings. So a quote
# closes a string only where the syntax goes on, and a string may have several lines if it is closed at all,
# unless one of them looks like the mark of a cut.
_CLOSING = r"\1(?=[ \t\r]*+(?:[,:}\])\n]|\Z))"
_STRING = re.compile(
    rf"""(["'])((?:[^"'\\\n]++|\\.|\n(?![\n\[(.…])|(?!{_CLOSING})["'])*+(?=\1)|(?:[^\\\n]++|\\.?)*+)(\1)?"""
)
_ARGUMENTS = r"""(?:[^()'"\n]++|'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"{})*+"""
_CALL = _ARGUMENTS.format(rf"|\({_ARGUMENTS.format(rf'|[(]{_ARGUMENTS.format(str())}[)]')}\)")
_BARE = re.compile(rf"""b'(?:[^'\\\n]|\\.)*+'|[\w.+-]++(?:\({_CALL}\))?|<[^<>\n]{{1,200}}>""")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}


class Bare(str):
    """A value without quotes, as it was written: a number, `None`, `Decimal('1.50')`."""

    __slots__ = ()


class Cut:
    """Marks a value whose end is missing."""


class CutText(str, Cut):
    pass


class CutList(list[Any], Cut):
    pass


class CutObject(dict[str, Any], Cut):
    pass


class Series(list[Any]):
    """Values that follow one another with no brackets around them, as in JSON lines."""


@dataclass(frozen=True, slots=True)
class Found:
    value: Any
    start: int
    end: int


def values_in(text: str) -> list[Found]:
    """The values in order, or nothing unless they are most of the text."""
    if "{" not in text and "[" not in text:
        return []
    parser, found, start = _Parser(text), list[Found](), 0
    # A cut inside a string can leave valid JSON that joins the halves of two records, so no value spans one.
    for end, resume in [*(mark.span() for mark in notices.cut_marks(text)), (len(text), 0)]:
        found += (each for each in parser.runs(start, end) if each.end - each.start >= _SHORTEST_VALUE)
        start = resume
    size = sum(each.end - each.start for each in found)
    breaks = sum(isinstance(each.value, Cut) or _ends_cut(each.value) for each in found)
    return found if size >= _LEAST_SHARE * len(text) and breaks <= _MAX_BREAKS else []


def value_of(text: str) -> Any:
    """The object or array that is all of a string, or None. The string may have been cut off."""
    if not _START.match(text):
        return None
    value, end = _Parser(text).value(0, len(text), 0)
    whole = isinstance(text, Cut) if isinstance(value, Cut) else True
    return value if whole and len(text) - end <= _SHORTEST_VALUE * isinstance(value, Cut) else None


def _ends_cut(value: Any) -> bool:
    return isinstance(value, Series) and isinstance(value[-1], Cut)


def _bare(written: str) -> Bare:
    """A hook written in Python lets other threads run while the standard library's C parser works."""
    return Bare(written)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    members = {}
    for number, (name, value) in enumerate(pairs, 1):
        members[f"{name} (member {number})" if name in members else name] = value
    return members


_JSON = json.JSONDecoder(parse_int=_bare, parse_float=_bare, parse_constant=_bare, object_pairs_hook=_object)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._refusals = 0

    def runs(self, position: int, limit: int) -> Iterator[Found]:
        aside_start = position
        while start := _START.search(self._text, position, min(aside_start + _LONGEST_ASIDE, limit)):
            values, position = Series(), start.start()
            while True:
                value, end = self.value(position, limit, 0)
                values.append(value)
                position = self._skip(_BETWEEN_VALUES, end, limit)
                if isinstance(value, Cut) or not _START.match(self._text, position, limit):
                    break
            yield Found(values if len(values) > 1 else value, start.start(), end)
            if end - start.start() >= _SHORTEST_VALUE:
                aside_start = end

    def value(self, position: int, limit: int, depth: int) -> tuple[Any, int]:
        """The value and its end. Where there is none, the end is `position`."""
        text = self._text
        if position < limit and text[position] in _CLOSERS:
            return self._whole_json(position, limit) or self._container(position, limit, depth)
        if string := _STRING.match(text, position, limit):
            body = unescape(string[2])
            return body if string[3] else CutText(body.removesuffix("\\")), string.end()
        bare = _BARE.match(text, position, limit)
        return (Bare(bare[0]), bare.end()) if bare else (None, position)

    def _whole_json(self, position: int, limit: int) -> tuple[Any, int] | None:
        if self._refusals < _MAX_REFUSALS:
            try:
                if (parsed := _JSON.raw_decode(self._text, position))[1] <= limit:
                    return parsed
            except (ValueError, RecursionError):
                pass
            self._refusals += 1
        return None

    def _container(self, position: int, limit: int, depth: int) -> tuple[Any, int]:
        """If it breaks off, it ends before the entry that is incomplete, so that no half number is shown."""
        if depth > MAX_DEPTH:
            raise ValueError("nested too deeply")
        text, closer = self._text, _CLOSERS[self._text[position]]
        entries: list[Any] = []
        end = position + 1
        while not text.startswith(closer, position := self._skip(_SPACE, end, limit), limit):
            name, position = self._name(position, limit) if closer == "}" else ("", position)
            if name is None:
                break
            value, after = self.value(position, limit, depth + 1)
            following = self._skip(_SPACE, after, limit)
            goes_on = text.startswith((",", closer), following, limit)
            if after > position and (goes_on or not isinstance(value, Bare)):
                entries.append((name, value) if closer == "}" else value)
                end = following + text.startswith(",", following, limit) if goes_on else after
            if after == position or isinstance(value, Cut) or not goes_on:
                break
        else:
            return _object(entries) if closer == "}" else entries, position + 1
        return CutObject(_object(entries)) if closer == "}" else CutList(entries), end

    def _name(self, position: int, limit: int) -> tuple[str | None, int]:
        """A member's name, and where its value begins."""
        name = _STRING.match(self._text, position, limit) or _BARE.match(self._text, position, limit)
        if not name or not self._text.startswith(":", colon := self._skip(_SPACE, name.end(), limit), limit):
            return None, position
        return unescape(name[2]) if name.lastindex else name[0], self._skip(_SPACE, colon + 1, limit)

    def _skip(self, pattern: re.Pattern[str], position: int, limit: int) -> int:
        skipped = pattern.match(self._text, position, limit)
        return skipped.end() if skipped else position
