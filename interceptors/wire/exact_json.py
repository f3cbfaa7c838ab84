"""JSON that keeps every value exact.

A document is split into the raw bytes of its parts and joined again, so a part that nobody edits is
never decoded. Each function tries a fast parser first. Those refuse lone surrogates and NaN, which
real clients send, so the standard library takes over then. All raise ValueError on bad input.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import orjson

from storage.text import to_text


class TooDeepError(ValueError):
    """Python's parsers give up at about 900 levels. Servers stop far earlier."""

    def __init__(self) -> None:
        super().__init__("nested too deeply")


class _Name:
    """Equal only to itself, so that a dictionary keeps every member."""

    def __init__(self, text: str) -> None:
        self.text = text


_PAIRS = msgspec.json.Decoder(dict[_Name, msgspec.Raw], dec_hook=lambda kind, text: kind(text))
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
# These hooks discard each value. Being Python, they also let other threads run during a long scan.
_SKIPPER = json.JSONDecoder(
    parse_int=lambda _: None, parse_float=lambda _: None, object_pairs_hook=lambda _: None
)
# orjson reads deeper than Python can walk, compare or write back.
_MAX_DEPTH = 256
_SPACE = re.compile(r"[ \t\r\n]*")
# orjson silently turns an integer outside 64 bits into a float.
_LONG_NUMBER = re.compile(rb"\d{19}")


def members(raw: bytes) -> dict[str, bytes]:
    """An object's values by name, in order."""
    try:
        return {name: bytes(value) for name, value in _OBJECT.decode(raw).items()}
    except (ValueError, RecursionError):
        return dict(_pairs_slowly(raw))


def pairs(raw: bytes) -> list[tuple[str, bytes]]:
    """The same, with a name as often as it occurs."""
    try:
        return [(name.text, bytes(value)) for name, value in _PAIRS.decode(raw).items()]
    except (ValueError, RecursionError):
        return _pairs_slowly(raw)


def _pairs_slowly(raw: bytes) -> list[tuple[str, bytes]]:
    parts = list(_split(raw, "{}", ":,"))
    if not all(name.startswith(b'"') for name in parts[::2]):
        raise ValueError("a member's name is not a string")
    return list(zip(map(load, parts[::2]), parts[1::2], strict=True))


def items(raw: bytes) -> list[bytes]:
    try:
        return [bytes(value) for value in _ARRAY.decode(raw)]
    except (ValueError, RecursionError):
        return list(_split(raw, "[]", ","))


def join_members(values: Mapping[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(b"%b:%b" % (dump(name), value) for name, value in values.items())


def join_items(values: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def load(raw: bytes) -> Any:
    if raw.startswith(b'"'):
        return peek(raw)
    value = _load_slowly(raw) if _LONG_NUMBER.search(raw) else peek(raw)
    if len(raw) > 2 * _MAX_DEPTH and raw.count(b"[") + raw.count(b"{") > _MAX_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(_MAX_DEPTH):
        parts = (part for each in level for part in (each.values() if type(each) is dict else as_list(each)))
        if not (level := [part for part in parts if isinstance(part, dict | list)]):
            return
    raise TooDeepError


def peek(raw: bytes, *, any_number: bool = True) -> Any:
    """For values that are not written back: huge integers are rounded, and stray bytes replaced.

    Without `any_number`, an integer too long for Python is refused.
    """
    try:
        return orjson.loads(raw if type(raw) is bytes else memoryview(raw))  # it refuses a subclass
    except orjson.JSONDecodeError:
        return _load_slowly(to_text(raw), parse_int=_rounded if any_number else None)


def _rounded(digits: str) -> int | float:
    """`int` refuses more than 4,300 digits."""
    return int(digits) if len(digits) <= 4300 else float(digits)


def _load_slowly(raw: bytes | str, **hooks: Any) -> Any:
    try:
        return json.loads(raw, **hooks)
    except RecursionError as error:
        raise TooDeepError from error


def load_object(raw: bytes) -> dict[str, Any]:
    """Empty for anything but an object, for input that may be whatever a model or server wrote."""
    try:
        return as_object(load(raw))
    except ValueError:
        return {}


def dump(value: Any) -> bytes:
    try:
        # orjson's result stays in its working buffer, of 4 KiB or ten times its length. A cache that kept it
        # would hold far more than it counts.
        return memoryview(orjson.dumps(value)).tobytes()
    except TypeError:
        # A lone surrogate's backslash form is also its JSON escape.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def dump_text(value: Any) -> str:
    return to_text(dump(value))


def value_end(text: str, start: int = 0) -> int:
    """Where the JSON value that begins at `start` ends."""
    try:
        return _SKIPPER.raw_decode(text, start)[1]
    except RecursionError as error:
        raise TooDeepError from error


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**53 else 0


def _split(raw: bytes, brackets: str, separators: str) -> Iterator[bytes]:
    """The values inside `brackets`, which `separators` divide in turn."""
    raw = raw.strip(b" \t\r\n")
    text = raw.decode("latin-1")  # one character a byte, so that offsets carry over
    if text[:1] + text[-1:] != brackets:
        raise ValueError(f"not enclosed in {brackets}")
    position, last = _skip_space(text, 1), len(text) - 1
    count = 0
    while position < last:
        if count:
            if text[position] != separators[(count - 1) % len(separators)]:
                raise ValueError("a separator is missing")
            position = _skip_space(text, position + 1)
        end = value_end(text, position)
        yield raw[position:end]
        position, count = _skip_space(text, end), count + 1
    if position != last:
        raise ValueError("the closing bracket is missing")


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
