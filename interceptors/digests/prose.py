"""Which passages of a text answer the request."""

import re
from collections import Counter
from collections.abc import Sequence

from interceptors.digests import relevance, signals
from interceptors.digests.document import Document
from storage.text import PIECE_SIZE

_SENTENCE_END = re.compile(r"[.!?] +|[。！？]|\\n")
_MAX_SENTENCES = 20_000
_DIGIT = re.compile(r"\d+")


class Passages:
    """A sentence counts by the request's terms in it, and by being said once: boilerplate repeats."""

    def __init__(self, document: Document, lines: Sequence[int]) -> None:
        pieces = [(index, at) for index in lines for at in range(0, len(document.lines[index]), PIECE_SIZE)]
        owners: list[tuple[int, int]] = []
        sentences: list[str] = []
        allowance = max(_MAX_SENTENCES // max(len(pieces), 1), 8)
        for index, start in pieces:
            parts = _SENTENCE_END.split(_lowered_piece(document, index, start), allowance)
            owners += [(index, start)] * len(parts)
            sentences += parts
        wordings = _DIGIT.sub("", "\n".join([sentence[:80].strip(' ".,') for sentence in sentences])).split(
            "\n"
        )
        said = Counter(wordings)

        self.worth: dict[int, float] = {}
        self._best: dict[int, tuple[float, str, int]] = {}
        self._document = document
        for position, score in relevance.scores(document.terms, sentences).items():
            (index, start), score = owners[position], score / said[wordings[position]] ** 0.5
            best = self._best.get(index, (0.0,))[0]
            self.worth[index] = self.worth.get(index, 0) + 6 * (max(score - best, 0) + 0.3 * min(score, best))
            if score > best:
                self._best[index] = (score, sentences[position], start)
        wanted = set(lines)
        for index, worth in signals.rare(document, wanted.__contains__).items():
            self.worth[index] = self.worth.get(index, 0) + worth

    def focus(self, index: int) -> int:
        if index not in self._best:
            return 0
        _, sentence, start = self._best[index]
        first_term = min((at for term in self._document.terms if (at := sentence.find(term)) >= 0), default=0)
        start += _lowered_piece(self._document, index, start).find(sentence)
        return start + (first_term if first_term > 200 else 0)


def _lowered_piece(document: Document, index: int, start: int) -> str:
    return document.lines[index][start : start + PIECE_SIZE].lower()
