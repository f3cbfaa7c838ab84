"""Finds what matters inside a line that is too long to show, such as a progress row or minified text."""

from collections.abc import Iterator

import re2

from interceptors.digests import weights
from interceptors.digests.document import Document
from interceptors.digests.vocabulary import JUDGED_CHARACTERS
from storage.text import to_bytes, to_text

_LONG = 1000
_MAX_LINES = 200
_REPORT = re2.compile(
    rb"(?i:\b(?:error|fatal|panic|exception)):|[a-z](?:Error|Exception):|\b(?:ERROR|FATAL|FAILED)\b"
)


def buried(document: Document) -> Iterator[tuple[int, int, float]]:
    """Each long line that holds an error or a word of the request: its index, the column and its worth."""
    if document.width <= _LONG:
        return
    long_lines = [index for index, line in enumerate(document.lines) if len(line) > _LONG]
    for index in long_lines[-_MAX_LINES:]:
        data = to_bytes(document.lines[index])
        if report := _REPORT.search(data):
            found, worth = report.start(), weights.BURIED_ERROR_WORTH
        else:
            found, worth = _rarest_term(data.lower(), document.terms), weights.BURIED_TERM_WORTH
        if found > JUDGED_CHARACTERS:
            yield index, len(to_text(data[:found])), worth


def _rarest_term(lowered: bytes, terms: list[str]) -> int:
    present = [term for term in map(to_bytes, terms[:8]) if len(term) > 4 and term in lowered]
    return lowered.find(min(sorted(present), key=lowered.count)) if present else 0
