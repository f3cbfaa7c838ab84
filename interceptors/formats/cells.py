"""Writes a value in few characters, with quotes only where it could be misread without them."""

import re
from typing import Any

from interceptors.formats.literals import MAX_DEPTH, Bare, Cut
from interceptors.wire import exact_json

CUT_OFF = "…[cut off]"
TEXT_ONLY = "(text only)"
"""Ends the name of a column whose HTML is shown without its tags."""
_NUMBER = r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?"

_MISREAD = (
    rf"""^(?:{_NUMBER}|null|true|false|None|True|False|)$|^[\s"\[{{(]|\s$|[|\x00-\x1f\x7f\u2028\u2029]"""
)
_MISREAD_ALONE = re.compile(_MISREAD)
_MISREAD_IN_A_LIST = re.compile(rf"{_MISREAD}|, |[\[\](){{}}]|^[\w.]++=")
_MISREAD_AS_A_NAME = re.compile(r"""^$|^[\s"(]|\s$|[|.,=\[\]\x00-\x1f]|: """)
NUMBER, _QUOTED_NUMBER = re.compile(_NUMBER), re.compile(rf'"{_NUMBER}"')
_CONSTANTS = {None: "null", True: "true", False: "false"}


def cell(value: Any, *, listed: bool = False, depth: int = 0) -> str:
    """`listed` says that it stands among others, between commas."""
    if type(value) is Bare:
        return value
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    cut = [CUT_OFF] * isinstance(value, Cut)
    if isinstance(value, str):
        misread = _MISREAD_IN_A_LIST if listed else _MISREAD_ALONE
        return "".join([exact_json.dump_text(value) if misread.search(value) else value, *cut])
    if isinstance(value, list):
        return f"[{', '.join([cell(item, listed=True, depth=depth + 1) for item in value] + cut)}]"
    if isinstance(value, dict):
        members = [f"{label(key)}: {cell(item, listed=True, depth=depth + 1)}" for key, item in value.items()]
        return f"{{{', '.join(members + cut)}}}"
    return _CONSTANTS[value]


def label(name: str) -> str:
    """A member's name as one step of a path, in which dots separate the steps."""
    return exact_json.dump_text(name) if _MISREAD_AS_A_NAME.search(name) else name


def unquoted_numbers(values: dict[int, str]) -> dict[int, str]:
    """Quotes tell the text "12" from the number 12. In a column that has no number, they tell nothing."""
    different = set(values.values())
    quoted = {value for value in different if _QUOTED_NUMBER.fullmatch(value)}
    if not quoted or any(map(NUMBER.fullmatch, different)):
        return values
    return {index: value[1:-1] if value in quoted else value for index, value in values.items()}


def clip_mark(count: int) -> str:
    return f"…[+{count} chars]" if count > 0 else ""


def clipped(text: str, width: int) -> str:
    """A text that is only a little too long stays whole, since the mark takes room too."""
    return text if len(text) <= width + 20 else text[:width] + clip_mark(len(text) - width)
