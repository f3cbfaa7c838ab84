"""The checks of `toolweir doctor`. They change no setting, and none makes a model do any work."""

import enum
from dataclasses import dataclass


class Grade(enum.StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    SKIP = "SKIP"


@dataclass(frozen=True, slots=True)
class Check:
    grade: Grade
    name: str
    finding: str
    mend: str = ""

    def __str__(self) -> str:
        return f"{self.grade} {self.name}: {self.finding}." + (f" Mend: {self.mend}." if self.mend else "")


def passed(name: str, finding: str) -> Check:
    return Check(Grade.PASS, name, finding)


def failed(name: str, finding: str, mend: str) -> Check:
    return Check(Grade.FAIL, name, finding, mend)


def skipped(name: str, finding: str) -> Check:
    return Check(Grade.SKIP, name, finding)
