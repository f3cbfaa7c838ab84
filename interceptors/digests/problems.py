"""Groups a log's reports of trouble, so that one problem reported 200 times is one problem."""

import re
from collections import Counter
from dataclasses import dataclass

from interceptors.digests import weights
from interceptors.digests.evidence import Group
from interceptors.digests.grouping import grouped
from interceptors.digests.log import Log
from interceptors.digests.roles import LineRole

_REPORTS = (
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
    """Without its numbers and paths."""
    kind: bytes
    """Also without its quotations and identifiers."""
    opening: tuple[bytes, ...]
    """Its first few words."""
    family: tuple[LineRole, bytes]
    """Its first word."""


class Problems:
    def __init__(self, log: Log) -> None:
        shapes, lines = log.document.shapes, log.lines_with(*_REPORTS)
        roles = {shapes[index]: log.roles[index] for index in reversed(lines)}
        known = {shape: _wording(shape, role) for shape, role in roles.items()}
        self._wordings = {index: known[shapes[index]] for index in lines}
        self._roles = log.roles
        self.by_message = grouped((wording.message, index) for index, wording in self._wordings.items())
        self.by_kind = grouped((wording.kind, index) for index, wording in self._wordings.items())
        self._families = Counter(wording.family for wording in self._wordings.values())

    def family_size(self, index: int) -> int:
        return self._families[self._wordings[index].family]

    def lines_with(self, *roles: LineRole) -> list[int]:
        """Quicker than `Log.lines_with`, since it looks only at the reports."""
        return [index for index in self._wordings if self._roles[index] in roles]

    def __contains__(self, index: int) -> bool:
        return index in self._wordings

    def groups(self, index: int) -> list[Group]:
        wording = self._wordings[index]
        scale = weights.FEW_PLACES_SCALE if len(self.alike(index)) <= weights.FEW_PLACES else 1
        return [
            (("message", wording.message), weights.SAME_MESSAGE_DECAY * scale),
            (("kind", wording.kind), weights.SAME_KIND_DECAY * scale),
            (wording.opening, weights.SAME_OPENING_DECAY),
            (wording.family, weights.SAME_FIRST_WORD_DECAY),
        ]

    def alike(self, index: int) -> list[int]:
        return self.by_kind[self._wordings[index].kind]


def _wording(shape: bytes, role: LineRole) -> _Wording:
    message = b" ".join(_PLACE.sub(b"", shape[:320]).split())
    words = tuple(message.split(b" ", 3)[:3])
    return _Wording(message, _QUOTED.sub(b"", message), words, (role, words[0]))
