"""Groups a log's reports of trouble, so that one problem reported 200 times is one problem."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from interceptors.digests.evidence import Group
from interceptors.digests.log import Log
from interceptors.digests.roles import Role

REPORTS = (
    Role.ERROR, Role.FAILURE, Role.TROUBLE, Role.DETAIL, Role.WARNING, Role.MENTION,
    Role.EXIT, Role.GOOD_SUMMARY, Role.BAD_SUMMARY,
)  # fmt: skip

_FEW = 12
_PLACE = re.compile(rb"(?<!\S)(?=[^\s/\\:.]*+(?:[/\\]|::|\.\w))\S++|\0")
_QUOTED = re.compile(
    r"""'[^']{0,200}+'|"[^"]{0,200}+"(?!:)|`[^`']{0,200}+[`']|‘.{0,200}?’|\b[a-z]*+_\w++""".encode()
)


@dataclass(frozen=True, slots=True)
class _Wording:
    """What a report says, in ever less detail."""

    message: bytes
    """Less its numbers and places."""
    kind: bytes
    """Less what it quotes, and names from the source, too."""
    opening: tuple[bytes, ...]
    """Its first few words."""
    family: tuple[Role, bytes]
    """Its first word."""


class Problems:
    def __init__(self, log: Log) -> None:
        self._roles = log.roles
        self.by_message: dict[bytes, list[int]] = {}
        self._by_kind: dict[bytes, list[int]] = {}
        self._wordings: dict[int, _Wording] = {}
        known: dict[bytes, _Wording] = {}
        for index in log.lines_with(*REPORTS):
            shape = log.document.shapes[index]
            if shape not in known:
                message = b" ".join(_PLACE.sub(b"", shape[:320]).split())
                words = tuple(message.split(b" ", 3)[:3])
                known[shape] = _Wording(
                    message, _QUOTED.sub(b"", message), words, (log.roles[index], words[0])
                )
            wording = self._wordings[index] = known[shape]
            self.by_message.setdefault(wording.message, []).append(index)
            self._by_kind.setdefault(wording.kind, []).append(index)

        self._families = Counter(wording.family for wording in self._wordings.values())

    def family_size(self, index: int) -> int:
        return self._families[self._wordings[index].family]

    def lines_with(self, *roles: Role) -> list[int]:
        """As the log's, for roles among `REPORTS`, with no pass over all its lines."""
        return [index for index in self._wordings if self._roles[index] in roles]

    @property
    def kinds(self) -> Iterable[list[int]]:
        return self._by_kind.values()

    def __contains__(self, index: int) -> bool:
        return index in self._wordings

    def groups(self, index: int) -> list[Group]:
        wording = self._wordings[index]
        # A few places can all be listed, and each needs mending. Of many, samples are enough.
        decay = 0.4 if len(self._by_kind[wording.kind]) <= _FEW else 1
        return [
            ((1, wording.message), 0.35 * decay),
            ((2, wording.kind), 0.25 * decay),
            (wording.opening, 0.15),
            (wording.family, 0.1),
        ]

    def alike(self, index: int) -> list[int]:
        return self._by_kind[self._wordings[index].kind]
