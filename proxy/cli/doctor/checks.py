"""The checks of `toolweir doctor`. They change no setting, and none makes a model do any work."""

from dataclasses import dataclass
from functools import partial
from typing import Literal


@dataclass(frozen=True, slots=True)
class Check:
    grade: Literal["PASS", "FAIL", "SKIP"]
    name: str
    finding: str
    mend: str = ""

    def __str__(self) -> str:
        return f"{self.grade} {self.name}: {self.finding}." + (f" Mend: {self.mend}." if self.mend else "")


passed = partial(Check, "PASS")
failed = partial(Check, "FAIL")
skipped = partial(Check, "SKIP")
