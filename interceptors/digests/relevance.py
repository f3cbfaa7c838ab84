"""Which lines speak of what the user and the call asked about.

Terms are matched as stems inside the text, so no language needs a tokeniser or a dictionary.
"""

import math
import re
from collections.abc import Sequence

from interceptors.digests.source import Source

_MAX_TERMS = 24
MANY_TERMS = 120
"""For data, where a request may list the records that it wants."""
_CHARACTERS_PER_TERM = 42
_STEM_LENGTH = 6
# Scripts that put no space between words: Thai, kana and Han. Pairs of characters stand in for words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W{_UNSPACED}]+(?:[-./][^\W{_UNSPACED}]+)*")
_ASKING_ARGUMENTS = ("query", "q", "pattern", "question", "prompt", "task", "user_task", "search")
# Words that any request may hold. In a log they are rare, so rarity alone would not discount them.
_COMMON = frozenset(
    """
    about after again all also and any anything are been before being both broke broken but can check could
    did does doing done each error errors fail failed failing fails failure find fix for from get going had
    has have help here how into its just know let like look make many may more most much must need new not
    now off once one only other our out output over please really run running see should show some something
    still such sure tell test tests than that the their them then there these they thing this those too try
    until use very want was went were what whatever when where whether which while who why will with without
    work would wrong you your
    como con cual cuál cuando cuándo debo del donde dónde esta este las los para por que qué tengo una uno
    avec comment dans des est les pas pour pourquoi quel quelle qui sur une
    auch bitte das dem den der die ein eine für ich ist mit nicht sind und warum welche wie
    для как почему что это
    """.split()  # noqa: SIM905
)


def terms_of(source: Source, limit: int = _MAX_TERMS) -> list[str]:
    request, edge = source.request, limit * _CHARACTERS_PER_TERM
    if len(request) > 2 * edge:  # the question is before or after what was pasted
        request = f"{request[-edge:]} {request[:edge]}"
    asked = (
        value[:200] for name in _ASKING_ARGUMENTS if isinstance(value := source.arguments.get(name), str)
    )
    terms: list[str] = []
    for match in _TERM.finditer(" ".join([*asked, request]).lower()):
        word = match[0]
        if match[1]:
            terms += [word[at : at + 2] for at in range(len(word) - 1)]
        elif word not in _COMMON and len(word) >= (2 if word[0] >= "\uac00" else 3):
            terms.append(_stem(word) if word.isalpha() else word[:80])
    return list(dict.fromkeys(terms))[:limit]


def scores(terms: Sequence[str], lowered: Sequence[str]) -> dict[int, float]:
    """For each text that holds a term, its terms' weights summed: 1 for a unique one, 0 for a universal."""
    found: dict[int, float] = {}
    scale = math.log(len(lowered) + 2)
    whole = "\n".join(lowered)
    for term in filter(whole.__contains__, terms):
        holders = [index for index, text in enumerate(lowered) if term in text]
        if len(term) <= 4 and term.isascii():  # too short to trust inside another word
            starts_word = re.compile(rf"(?<![a-z]){re.escape(term)}")
            holders = [index for index in holders if starts_word.search(lowered[index])]
        if holders:
            weight = (math.log((len(lowered) + 2) / len(holders)) / scale) ** 2
            weight *= 1 if term.isalpha() else 1.5  # a name or a number was chosen with care
            summed = {index: found[index] + weight for index in found.keys() & holders}
            found |= dict.fromkeys(holders, weight) | summed
    return found


def _stem(word: str) -> str:
    return word[: min(max(len(word) - 2, 4), _STEM_LENGTH)] if len(word) > 4 else word
