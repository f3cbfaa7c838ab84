"""Takes secrets out of text for people or other models to read: known ones exactly, others by their look."""

import re
from collections.abc import Iterable

SECRET_NAME = r"key|token|secret|passw(?:or)?d|credentials?|cookie"

# Where a token may begin: not inside a name, but also after `\\n`, `\\u4e2d`, `%3D` or a colour code, each of
# which ends in a letter or a digit.
_START = r"(?:(?<![^\W_])(?<![^\W_]_)|(?<=\\[nrt])|(?<=\\u\w{4})|(?<=%\w\w)|(?<=[\[\d][mK]))"


def _token(prefix: str, rest: str) -> str:
    """The prefix is tried first, since it rules out most places sooner."""
    return f"(?a)()(?={prefix}){_START}(?:{prefix}){rest}"


# In a shape, the first group is what leads up to the secret. It stays.
_SHAPES = (
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\Z)",
    # The middle of a private key, where an excerpt has cut its first line off.
    r"(?m)((?:^|\\n)(?:\d+\|)?)(?=[A-Za-z0-9+/]{0,63}[G-Zg-z+/])[A-Za-z0-9+/]{64,76}(?=$|\\n)",
    _token(r"(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai|pypi|npm)[-_]", r"[\w-]{16,}"),
    _token("AKIA|ASIA", "[A-Z0-9]{16}"),
    _token("AIza", r"[\w-]{35}"),
    _token("eyJ", r"[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    # Outside a header, what follows must not be a word, or "a basic overview." would lose it.
    r"(?i)(authorization\W{1,8}(?:bearer|basic) +|bearer +(?=[a-z]*(?:[\d_=]|[.-]\w))|basic +(?=[a-z]*[\d=]))"
    r"[\w.+/=~-]{8,}",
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
