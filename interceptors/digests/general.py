"""The digest for any text: its head, its tail, its errors and its warnings."""

import re

from interceptors.digests.sheet import Sheet

_ERROR = re.compile(r"error|fail|fatal|panic|exception|traceback", re.IGNORECASE)
_WARNING = re.compile(r"warn|deprecat", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")
_MAX_FINDINGS = 100


def fill(sheet: Sheet) -> None:
    last = len(sheet.lines) - 1
    errors, warnings = _distinct(sheet.lines, _ERROR), _distinct(sheet.lines, _WARNING)
    sheet.focus = errors[0] if errors else 0
    for index in (*errors[:1], last, 0, last - 1, last - 2, 1, *errors):
        sheet.add([index])
    for index in errors[:5]:
        sheet.add(range(index - 2, index + 4))
    for index in (*warnings[:10], *range(last, last - 10, -1), *range(5)):
        sheet.add([index])


def _distinct(lines: list[str], pattern: re.Pattern[str]) -> list[int]:
    first: dict[str, int] = {}
    for index, line in enumerate(lines):
        if pattern.search(line):
            first.setdefault(_NUMBER.sub("", line[:300]), index)
    return list(first.values())[:_MAX_FINDINGS]
