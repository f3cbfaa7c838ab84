"""Printing other people's text. On a terminal, control codes in it are shown and not obeyed."""

import codecs
import re
import sys
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def write(chunks: Iterable[bytes]) -> None:
    """Exact bytes into a pipe or a file, and harmless ones onto a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
        return
    for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
        sys.stdout.write(printable(text.replace("\r\n", "\n")))
