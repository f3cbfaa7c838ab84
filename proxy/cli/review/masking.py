"""What a review must not send: the policy's keys, and values that are named like a secret."""

import re
from collections.abc import Iterator
from typing import Any

from interceptors.policy.authorise import Grant
from interceptors.policy.model import Policy, Route
from proxy.core.masking import SECRET_NAME, Masker

_MASK = "[masked]"
_SHORTEST_KEY = 8
_WORD = re.compile(rf"[\w.+/~-]{{{_SHORTEST_KEY},}}")
_NAMED_VALUE = rf"(?i)((?:{SECRET_NAME})\\*[\"']?[ \t]{{0,3}}[:=][ \t]{{0,3}}\\*[\"']?)[^\s\"'\\,;&]{{6,}}"


class PolicyMasker(Masker):
    def __init__(self, policy: Policy) -> None:
        super().__init__(_MASK, (key for key in _keys(policy) if len(key) >= _SHORTEST_KEY), [_NAMED_VALUE])
        self._policy = policy

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.value(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _without_known(self, text: str) -> str:
        """Of the callers' keys we hold only hashes, so each word is tried as one."""
        text = super()._without_known(text)
        return _WORD.sub(self._unless_a_callers_key, text) if self._policy.callers else text

    def _unless_a_callers_key(self, word: re.Match[str]) -> str:
        # In JSON, a key after a line break reads \nKEY, so the word begins with that n.
        spellings = {word[0], word[0].rstrip("."), word[0].removeprefix("n")}
        return _MASK if any(map(self._policy.caller_with, spellings)) else word[0]


def _keys(policy: Policy) -> Iterator[str]:
    for upstream in policy.upstreams.values():
        yield from Grant(upstream, Route()).secrets
    for caller in policy.callers.values():
        yield from (route.api_key for route in caller.routes.values() if route.api_key)
