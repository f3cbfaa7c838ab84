"""Takes a terminal's colour codes and other escapes out of a text."""

import re

from storage.text import in_pieces

# Each kind's sign, start and whole. GitHub's log viewer has had escapes stored as the two characters ^[.
_ESCAPES = (
    (
        "\x1b",
        re.compile(r"\x1b(?!\\)"),
        re.compile(
            r"\x1b(?:\[[0-?]{0,60}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][A-B0]|[=>78M])"
        ),
    ),
    ("^[[", re.compile(r"\^\[\["), re.compile(r"\^\[\[[0-9;?]{0,60}[A-Za-z]")),
)


def without_colours(text: str) -> str:
    for sign, start, escape in _ESCAPES:
        if sign[0] in text and sign in text:  # one character is found far more quickly
            text = "".join([escape.sub("", piece) for piece in in_pieces(text, start)])
    return text
