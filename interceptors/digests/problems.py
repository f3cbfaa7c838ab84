"""Groups a log's reports of trouble, so that one problem reported 200 times is one problem."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from interceptors.digests import weights
from interceptors.digests.evidence import Group
from interceptors.digests.log import Log
from interceptors.digests.roles import LineRole

REPORTS = (
    LineRole.ERROR, LineRole.FAILURE, LineRole.TROUBLE, LineRole.DETAIL, LineRole.WARNING, LineRole.MENTION,
    LineRole.EXIT, LineRole.GOOD_SUMMARY, LineRole.BAD_SUMMARY,
)  # fmt: skip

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
    family: tuple[LineRole, bytes]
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

    def lines_with(self, *roles: LineRole) -> list[int]:
        """As the log's, for roles among `REPORTS`, with no pass over all its lines."""
        return [index for index in self._wordings if self._roles[index] in roles]

    @property
    def kinds(self) -> Iterable[list[int]]:
        return self._by_kind.values()

    def __contains__(self, index: int) -> bool:
        return index in self._wordings

    def groups(self, index: int) -> list[Group]:
        wording = self._wordings[index]
        scale = weights.FEW_PLACES_SCALE if len(self._by_kind[wording.kind]) <= weights.FEW_PLACES else 1
        return [
            ((1, wording.message), weights.SAME_MESSAGE_DECAY * scale),
            ((2, wording.kind), weights.SAME_KIND_DECAY * scale),
            (wording.opening, weights.SAME_OPENING_DECAY),
            (wording.family, weights.SAME_FIRST_WORD_DECAY),
        ]

    def alike(self, index: int) -> list[int]:
        return self._by_kind[self._wordings[index].kind]
