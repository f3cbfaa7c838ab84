"""Finds what matters inside a line that is too long to show, such as a progress row or minified text."""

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


class LongLines:
    def __init__(self, document: Document) -> None:
        self.worth: dict[int, float] = {}
        self._focus: dict[int, int] = {}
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
                self._focus[index] = len(to_text(data[:found]))
                self.worth[index] = worth

    def focus(self, index: int) -> int:
        return self._focus.get(index, 0)


def _rarest_term(lowered: bytes, terms: list[str]) -> int:
    present = [
        (count, term) for term in map(to_bytes, terms[:8]) if len(term) > 4 and (count := lowered.count(term))
    ]
    return lowered.find(min(present)[1]) if present else 0
