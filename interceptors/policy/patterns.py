"""Lists of names with wildcards, as a policy gives them."""

import fnmatch
import re
from collections.abc import Iterable


class Patterns:
    """`*` stands for any text and `?` for one character. All else is itself, as in `opus[1m]`."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.texts = tuple(patterns)
        translated = (fnmatch.translate(text.replace("[", "[[]")) for text in self.texts)
        self._pattern = re.compile("|".join(translated) or "(?!)")

    def __contains__(self, name: str) -> bool:
        return self._pattern.match(name) is not None

    def __str__(self) -> str:
        return ", ".join(self.texts) or "none"
