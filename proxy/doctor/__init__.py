"""The checks of `toolweir doctor`. They change no setting, and none makes a model do any work."""

import enum
from dataclasses import dataclass


class Status(enum.StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    SKIP = "SKIP"


@dataclass(frozen=True, slots=True)
class Check:
    status: Status
    name: str
    finding: str
    mend: str = ""

    def __str__(self) -> str:
        return f"{self.status} {self.name}: {self.finding}." + (f" Mend: {self.mend}." if self.mend else "")


def passed(name: str, finding: str) -> Check:
    return Check(Status.PASS, name, finding)


def failed(name: str, finding: str, mend: str) -> Check:
    return Check(Status.FAIL, name, finding, mend)


def skipped(name: str, finding: str) -> Check:
    return Check(Status.SKIP, name, finding)
