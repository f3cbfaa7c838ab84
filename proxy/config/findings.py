"""What is wrong with a policy file, and where. No finding repeats a value that could be a secret."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Key = tuple[str | int, ...]

_PLAIN_NAME = re.compile(r"(?!sk-)[A-Za-z][a-z_]{0,20}(?:[ .-][a-z]{1,10})?[\d.]{0,4}|<<")


@dataclass(frozen=True, slots=True)
class Finding:
    file: str
    line: int | None
    key: Key
    message: str
    severity: str = "error"

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key)[1:]
        return f"{place}: {self.severity}: {key}{': ' * bool(key)}{self.message}"


class PolicyError(Exception):
    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = sorted(findings, key=lambda finding: finding.line or 0)
        more = f" ({len(findings) - 1} more: run toolweir policy check)" * (len(findings) > 1)
        super().__init__(f"{self.findings[0]}{more}")


def shown(name: str, known: Iterable[str] = ()) -> str:
    """Shows only a plain word or a near miss of a known name, since a typo can put a key in its place."""
    near_miss = difflib.get_close_matches(name.lower(), list(known), 1, 0.75)
    return name if near_miss or _PLAIN_NAME.fullmatch(name) else "(not shown)"


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(wrong.lower(), choices, 1):
        return f"did you mean {close[0]}?"
    listed = ", ".join(choices[:15]) + ", …" * (len(choices) > 15)
    return f"choose from {listed}" if choices else "there are none"
