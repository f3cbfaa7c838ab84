"""Looks for many patterns in one pass. RE2 takes linear time whatever the text, and has no look-around."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import re2

from storage.text import to_bytes

Name = TypeVar("Name", bound=Hashable)


class Scanner(Generic[Name]):
    """It reads bytes, so a class or a repeat must not be applied to a character beyond ASCII."""

    def __init__(self, patterns: Mapping[Name, Sequence[str]]) -> None:
        self._names = list(patterns)
        self._patterns = [to_bytes("|".join(f"(?:{one})" for one in each)) for each in patterns.values()]
        self._options = re2.Options()
        self._options.encoding = re2.Options.Encoding.LATIN1
        self._options.never_capture = True

    @cached_property
    def _set(self) -> Any:
        patterns = re2.Set.SearchSet(self._options)
        for pattern in self._patterns:
            patterns.Add(pattern)
        patterns.Compile()
        return patterns

    def found_in(self, text: str) -> set[Name]:
        return {self._names[number] for number in self._set.Match(to_bytes(text)) or ()}

    def position(self, name: Name, text: str) -> int:
        """Where a pattern that was found begins, in bytes."""
        pattern = self._patterns[self._names.index(name)]
        return int(re2.compile(pattern, self._options).search(to_bytes(text)).start())
