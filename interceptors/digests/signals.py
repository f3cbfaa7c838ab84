"""What makes a line notable in any text, with no word of trouble in it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from itertools import chain

from interceptors.digests import outliers, relevance, weights
from interceptors.digests.document import Document

_WORD_BYTES = bytes(
    byte if byte >= 128 or byte == 10 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32
    for byte in range(256)
)


def rare(document: Document, eligible: Callable[[int], bool]) -> dict[int, float]:
    """Lines with words that the rest don't use. That means little where most lines are one of a kind."""
    counts = {index: count for index, count in _seldom_words(document).items() if eligible(index)}
    found = list(counts)
    crowding = min(1, weights.RARE_CROWD / max(len(found), 1)) ** weights.RARE_CROWD_POWER
    reach = weights.RARE_NEIGHBOURHOOD
    values = {}
    for index, count in counts.items():
        near = bisect_right(found, index + reach) - bisect_left(found, index - reach)
        worth = weights.RARE_WORTH * crowding * count / (count + 1)
        values[index] = worth * near**-weights.RARE_NEIGHBOURHOOD_POWER
    return values


def _seldom_words(document: Document) -> dict[int, int]:
    """For the first line of each shape, how many of its words stand in few lines, if any do."""
    most = max(2, len(document) // weights.RARE_ONE_IN)
    spaced = b"\n".join(document.by_shape).translate(_WORD_BYTES).split(b"\n")
    shapes = list(zip(map(bytes.split, spaced), document.by_shape.values(), strict=True))
    frequency = Counter(
        chain.from_iterable([*set(words)] * min(len(lines), most + 1) for words, lines in shapes)
    )
    seldom = {word for word, count in frequency.items() if count <= most and len(word) > 1}
    return {lines[0]: count for words, lines in shapes if (count := len(seldom.intersection(words)))}


def outlying(document: Document) -> dict[int, float]:
    lines = outliers.outlying_lines(document)
    crowding = min(1, weights.OUTLIER_CROWD / max(len(lines), 1)) ** weights.OUTLIER_CROWD_POWER
    return dict.fromkeys(lines, weights.OUTLIER_WORTH * crowding)


def minority(document: Document) -> dict[int, float]:
    """Lines of a rare template that are laid out like a common one, such as one deletion among changes."""
    kinds = document.by_template
    bulk = {template: lines for template, lines in kinds.items() if len(lines) > weights.FAMILY_SIZE}
    if sum(map(len, bulk.values())) < weights.BULK_SHARE * sum(map(len, kinds.values())):
        return {}
    largest: Counter[tuple[int, bytes | int]] = Counter()
    for template, lines in bulk.items():
        largest |= Counter(dict.fromkeys(_layouts(template), len(lines)))
    few = [
        index
        for template, lines in kinds.items()
        if len(lines) * weights.MINORITY_ONE_IN <= max(largest[layout] for layout in _layouts(template))
        for index in lines
    ]
    crowding = min(1, weights.MINORITY_CROWD / max(len(few), 1)) ** weights.MINORITY_CROWD_POWER
    return dict.fromkeys(few, weights.MINORITY_WORTH * crowding)


def _layouts(template: bytes) -> list[tuple[int, bytes | int]]:
    """Lines are laid out alike if they are indented alike, and have the same first word or as many words."""
    indent, words = len(template) - len(template.lstrip()), template.split() or [b""]
    return [(indent // 3, words[0]), (indent // 3, len(words))]


def asked_about(document: Document) -> dict[int, float]:
    scores = relevance.scores(document.terms, document.lowered)
    return {at: min(weights.ASKED_WORTH * score, weights.MOST_ASKED_WORTH) for at, score in scores.items()}


def notable(document: Document, eligible: Callable[[int], bool] = lambda _: True) -> dict[int, float]:
    """Lines that are rare, outlying or asked about. Being several of these adds worth."""
    return _combined(_combined(rare(document, eligible), outlying(document)), asked_about(document))


def _combined(one: dict[int, float], other: dict[int, float]) -> dict[int, float]:
    values = one | other
    for index in one.keys() & other.keys():
        lesser, greater = sorted([one[index], other[index]])
        values[index] = greater + weights.SECOND_SIGNAL_SCALE * lesser
    return values
