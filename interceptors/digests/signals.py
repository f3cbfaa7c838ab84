"""What makes a line notable in any text, with no word of trouble in it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable

from interceptors.digests import outliers, relevance
from interceptors.digests.document import Document

_NEIGHBOURHOOD = 15


def rare(document: Document, eligible: Callable[[int], bool] = lambda _: True) -> dict[int, float]:
    """Lines with words that the rest don't use. That means little where most lines are one of a kind."""
    most = max(2, len(document) // 300)
    seldom = {word for word, count in document.frequency.items() if count <= most and len(word) > 1}
    counts = {}
    for shape, words in document.words.items():
        first = document.by_shape[shape][0]
        if (count := len(seldom.intersection(words))) and eligible(first):
            counts[first] = count
    found = list(counts)
    crowding = min(1, 25 / max(len(found), 1)) ** 0.35
    values = {}
    for index, count in counts.items():
        near = bisect_right(found, index + _NEIGHBOURHOOD) - bisect_left(found, index - _NEIGHBOURHOOD)
        values[index] = 7 * crowding * count / (count + 1) * near**-0.3
    return values


def outlying(document: Document) -> dict[int, float]:
    lines = outliers.outlying_lines(document)
    return dict.fromkeys(lines, 6 * min(1, 5 / max(len(lines), 1)) ** 0.6)


def asked_about(document: Document) -> dict[int, float]:
    return {
        index: min(4 * score, 9)
        for index, score in relevance.scores(document.terms, document.lowered).items()
    }


def notable(document: Document, eligible: Callable[[int], bool] = lambda _: True) -> dict[int, float]:
    """All three. A line that is notable in several ways is worth more than in any one."""
    values: dict[int, float] = {}
    for signal in (rare(document, eligible), outlying(document), asked_about(document)):
        for index, value in signal.items():
            known = values.get(index, 0)
            values[index] = max(known, value) + 0.4 * min(known, value)
    return values
