"""Takes secrets out of text for people or other models to read: known ones exactly, others by their look."""

import re
from collections.abc import Iterable

SECRET_NAME = r"key|token|secret|passw(?:or)?d|credentials?|cookie"

# In a shape, the first group is what leads up to the secret. It stays.
_SHAPES = (
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    # The middle of a private key, where an excerpt has cut its first line off.
    r"(?m)((?:^|\\n)(?:\d+\|)?)(?=[A-Za-z0-9+/]{0,63}[G-Zg-z+/])[A-Za-z0-9+/]{64,76}(?=$|\\n)",
    r"()\b(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai|pypi|npm)[-_][\w-]{16,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    r"(?i)(\b(?:bearer|basic) +)(?=[a-z]*[\d_.=-])[\w.+/=~-]{8,}",
    r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)",
    r"(?i)(--(?:api-?key|token|password|secret)[ =])[^\s\"'\\]+",
)


class Masker:
    def __init__(self, mask: str, known: Iterable[str], more_shapes: Iterable[str]) -> None:
        self._mask = mask
        self._known = sorted(set(known), key=len, reverse=True)  # one secret may hold another
        self._shapes = [re.compile(shape) for shape in (*_SHAPES, *more_shapes)]

    def text(self, text: str) -> str:
        return self._without_shapes(self.without_known(text))

    def without_known(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, self._mask)
        return text

    def _without_shapes(self, text: str) -> str:
        for shape in self._shapes:
            text = shape.sub(rf"\1{self._mask}", text)
        return text
