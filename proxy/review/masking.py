"""Takes secrets out of text that is about to leave: the policy's keys exactly, and others by their look."""

import re
from typing import Any

from interceptors.policy.model import Policy

MASK = "[masked]"

_SHORTEST_KEY = 8
_WORD = re.compile(r"[\w.+/~-]{8,}")
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
        # The middle of a private key, where an excerpt has cut its first line off.
        r"(?m)((?:^|\\n)(?:\d+\|)?)(?=[A-Za-z0-9+/]{0,63}[G-Zg-z+/])[A-Za-z0-9+/]{64,76}(?=$|\\n)",
        r"()\b(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai|pypi|npm)[-_][\w-]{16,}",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?i)(\b(?:bearer|basic) +)(?=[a-z]*[\d_.=-])[\w.+/=~-]{8,}",
        r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)",
        r"(?i)((?:key|token|secret|passw(?:or)?d|credentials?|cookie)"
        r"\\*[\"']?[ \t]{0,3}[:=][ \t]{0,3}\\*[\"']?)[^\s\"'\\,;&]{6,}",
        r"(?i)(--(?:api-?key|token|password|secret)[ =])[^\s\"'\\]+",
    )
]


class Masker:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        routes = (route for caller in policy.callers.values() for route in caller.routes.values())
        keys = [each.api_key for each in policy.upstreams.values()] + [route.api_key for route in routes]
        keys += [
            part.partition("=")[2] for each in policy.upstreams.values() for part in each.query.split("&")
        ]
        self._keys = sorted((key for key in keys if key and len(key) >= _SHORTEST_KEY), key=len, reverse=True)

    def text(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, MASK)
        if self._policy.callers:  # of their keys we hold only hashes
            text = _WORD.sub(self._unless_a_callers_key, text)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\1{MASK}", text)
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.value(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _unless_a_callers_key(self, word: re.Match[str]) -> str:
        # The n is that of an escaped line break.
        spellings = {word[0], word[0].rstrip("."), word[0].removeprefix("n")}
        return MASK if any(map(self._policy.caller_with, spellings)) else word[0]
