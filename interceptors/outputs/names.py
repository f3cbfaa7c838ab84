"""The names in a text that a model could not guess: identifiers, paths, URLs and ids."""

import re
from collections import Counter

# An escaped space, or the number that a search puts between a file's name and a line of context.
_SEPARATOR = re.compile(r"\\[nrt]|(?<=[a-z])-\d+-(?!\d)")
_URL = r"\bhttps?://[^\s\"'<>()\[\]`*,\\]++"
_TOKEN = re.compile(rf"{_URL}|(?<![\w/-])(?:(?:[.~]{{0,2}}/)?\w++(?:[./@-]{{1,3}}+\w++)*+)")
# Unlike a word of the language, a name has parts, inner capitals or digits.
_IS_A_NAME = re.compile(r"[^\W_][_./@]{1,3}[^\W_]|[a-z][A-Z]|[A-Za-z]-?\d|\d[A-Za-z]|\d{5}")
_SHORTEST, _LONGEST, _LONG = 5, 150, 40
_DEFINITION = re.compile(
    r"\b(?:def|class|func|function|fn|type|struct|interface|enum|trait|const|var|let)"
    r"(?: \([^()\n]{0,80}\))? ++(\w++)"
)
_OFTEN = 3


def names_in(text: str) -> Counter[str]:
    """The last part of a path is a name too."""
    tokens = Counter(_TOKEN.findall(_SEPARATOR.sub(" ", text)))
    tokens.update([token.rpartition("/")[2] for token in tokens if "/" in token])
    names = (each for each in tokens if _SHORTEST <= len(each) <= _LONGEST and _IS_A_NAME.search(each))
    return Counter({name: tokens[name] for name in names})


def by_worth(text: str) -> list[str]:
    """Our artifacts' ids, then the names that the text defines, then those that it uses most."""
    counts, defined = names_in(text), set(_DEFINITION.findall(text))

    def rank(name: str) -> tuple[bool, bool, int, bool]:
        return not name.startswith("art_"), name not in defined, -min(counts[name], _OFTEN), len(name) > _LONG

    return sorted(counts, key=rank)
