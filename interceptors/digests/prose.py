"""Which passages of a text answer the request."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from interceptors.digests import relevance, signals
from interceptors.digests.document import Document
from storage.text import PIECE_SIZE

_SENTENCE_END = re.compile(r"[.!?] +|[。！？]|\\n")
_MAX_SENTENCES = 20_000
_DIGIT = re.compile(r"\d+")


def passages(document: Document, lines: Sequence[int]) -> tuple[dict[int, float], dict[int, int]]:
    """The worth of each line, and the column of its best sentence.

    A sentence counts by the request's terms in it, and by being said once: boilerplate repeats.
    """
    sentences = list(_sentences(document, lines))
    texts = [text for _, _, text in sentences]
    wordings = [_DIGIT.sub("", text[:80].strip(' ".,')) for text in texts]
    said = Counter(wordings)
    worth: dict[int, float] = {}
    best: dict[int, tuple[float, int, str]] = {}
    for position, score in relevance.scores(document.terms, texts).items():
        index, start, text = sentences[position]
        score, earlier = score / said[wordings[position]] ** 0.5, best.get(index, (0.0,))[0]
        worth[index] = worth.get(index, 0) + 6 * (max(score - earlier, 0) + 0.3 * min(score, earlier))
        if score > earlier:
            best[index] = (score, start, text)
    for index, rarity in signals.rare(document, set(lines).__contains__).items():
        worth[index] = worth.get(index, 0) + rarity
    return worth, {index: _column(document, index, start, text) for index, (_, start, text) in best.items()}


def _sentences(document: Document, lines: Sequence[int]) -> Iterator[tuple[int, int, str]]:
    """Each one's line, where its piece of that line starts, and its text in lower case."""
    pieces = [(index, at) for index in lines for at in range(0, len(document.lines[index]), PIECE_SIZE)]
    allowance = max(_MAX_SENTENCES // max(len(pieces), 1), 8)
    for index, start in pieces:
        piece = document.lines[index][start : start + PIECE_SIZE].lower()
        yield from ((index, start, text) for text in _SENTENCE_END.split(piece, allowance))


def _column(document: Document, index: int, start: int, sentence: str) -> int:
    """Where the sentence begins, or its first term if that lies far inside it."""
    start += document.lines[index][start : start + PIECE_SIZE].lower().find(sentence)
    first_term = min(sentence.find(term) for term in document.terms if term in sentence)
    return start + (first_term if first_term > 200 else 0)
