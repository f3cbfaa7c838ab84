"""Shows a config's values, and a change to it, without the secrets in them."""

import difflib
import re
from collections.abc import Iterator

from proxy.core.masking import SECRET_NAME, Masker

_SECRET_NAME = rf"(?:{SECRET_NAME}|authorization)"
_HOLDS_SECRETS = re.compile(rf"{_SECRET_NAME}$|headers$|^env$|^args$", re.IGNORECASE)
_REFERENCE = re.compile(r"(?:Bearer )?\$\{[^}]+\}")
# A config's lines are few and need not make sense afterwards, so these err towards hiding.
_SHAPES = (
    rf"""(?i)({_SECRET_NAME}["']?\s*[:=]\s*["']?+)(?!(?:bearer )?\$\{{)[^\s"',}}]+""",
    r"""(://)[^/\s"']*(?=@)""",
    r"""(://[^\s"'?]*\?)[^\s"',]+""",
    r"(?i)\b(sk-)[\w-]{8,}",
    r"(/)(?=[\w-]*\d)[\w-]{24,}",
)
# A shorter secret would be found inside ordinary words. It is still masked where it follows its name.
_SHORTEST_TRACED = 6


def masked(text: str, values: object = None) -> str:
    """`values` is the parsed config, whose secrets are then masked wherever they appear."""
    return Masker("****", _secrets(values), _SHAPES).text(text)


def diff(name: str, before: str, after: str, values: object) -> list[str]:
    """Only the changed lines, under their section's name: a comment nearby could hold anything."""
    old, new = before.splitlines(), after.splitlines()
    lines = [f"--- {name}", f"+++ {name}"]
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for change, start, end, new_start, new_end in changes:
        if change != "equal":
            headings = (re.match(r"\w+:", line) for line in reversed(new[: new_start + 1]))
            section = next((heading[0] for heading in headings if heading), "")
            lines.append(f"@@ -{start + 1},{end - start} +{new_start + 1},{new_end - new_start} @@ {section}")
            lines += [f"-{masked(line, values)}" for line in old[start:end]]
            lines += [f"+{masked(line, values)}" for line in new[new_start:new_end]]
    return lines


def _secrets(value: object, secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets(inner, secret or bool(_HOLDS_SECRETS.search(str(name))))
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, secret)
    elif secret:
        for line in map(str.strip, str(value).splitlines()):
            if len(line) >= _SHORTEST_TRACED and not _REFERENCE.fullmatch(line):
                yield line
