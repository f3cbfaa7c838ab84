"""Where a store is. No message here quotes a URL, since it may hold a password."""

import re
from dataclasses import dataclass, field

_POSTGRES = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?(?P<hosts>[^@/?]*)(?:/[^@?]*)?(?:\?[^@]*)?")
_HOST = re.compile(r"(?:\[[^\]]*\]|[^:\s]*)(?::\d{1,5})?")
_S3 = re.compile(r"s3://[A-Za-z0-9][\w.-]{1,254}(?:/[^\x00-\x20?#@]{0,500})?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Servers:
    """The URLs of the parts that are not in the data folder."""

    ledger: str | None = field(default=None, repr=False)
    artifacts: str | None = None

    def __bool__(self) -> bool:
        return bool(self.ledger or self.artifacts)

    def over(self, others: "Servers") -> "Servers":
        return Servers(self.ledger or others.ledger, self.artifacts or others.artifacts)


def ledger_url(text: str) -> str:
    """Raises ValueError. Misread, part of a password would be taken for a host, and show in an error."""
    match = _POSTGRES.fullmatch(text)
    if not match or not text.isprintable() or not all(map(_HOST.fullmatch, match["hosts"].split(","))):
        raise ValueError(
            "expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ or / in the password "
            "written as %40 or %2F"
        )
    return text


def artifacts_url(text: str) -> str:
    """Raises ValueError."""
    if not _S3.fullmatch(text):
        raise ValueError(
            "expected s3://BUCKET/PREFIX; the keys and the endpoint come from the AWS_ variables"
        )
    return text.rstrip("/")
