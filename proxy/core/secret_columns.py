"""Masks the columns of a table that are named like a secret.

Other masks go by the name that stands beside a value. A table, such as a digest's dense form, gives the name
only once.
"""

import re

from proxy.core.masking import SECRET_NAME

_SHORTEST_SECRET = 6
# A tool's result is often JSON within a string, so its line ends and tabs may be escaped.
_LINE_END = re.compile(r"(\r?\n|(?:\\r)?\\n)")
_SEPARATORS = ("|", "\t", "\\t", ",")
_HEADING = re.compile(rf'(?i)[ \\"]*[\w.-]{{0,60}}(?:{SECRET_NAME})[ \\"]*')
_NAME = re.compile(SECRET_NAME, re.IGNORECASE)


def without_secret_columns(text: str, mask: str) -> str:
    """A table runs to the next blank line. Shorter lines in it, such as notes, are left as they are."""
    parts = _LINE_END.split(text)
    separator, width, secret = "", 0, list[int]()
    for at in range(0, len(parts), 2):
        line = parts[at]
        if not line.strip():
            secret = []
        elif secret and len(cells := line.split(separator)) >= width:
            parts[at] = separator.join(
                mask if index in secret and len(cell.strip(" -:")) >= _SHORTEST_SECRET else cell
                for index, cell in enumerate(cells)
            )
        elif _NAME.search(line) and (heading := _as_heading(line)):
            separator, width, secret = heading
    return "".join(parts)


def _as_heading(line: str) -> tuple[str, int, list[int]] | None:
    """Its separator, its number of columns, and those that are secret."""
    for separator in _SEPARATORS:
        cells = line.split(separator)
        secret = [index for index, cell in enumerate(cells) if _HEADING.fullmatch(cell)]
        # Code and prose put a space after a comma, and CSV does not.
        is_prose = separator == "," and ", " in line
        if secret and not is_prose and sum(bool(cell.strip()) for cell in cells) > 1:
            return separator, len(cells), secret
    return None
