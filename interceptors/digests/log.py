"""An output read as the log of a run. Log handlers correct this reading before it is weighed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count

from interceptors.digests import weights
from interceptors.digests.document import Document
from interceptors.digests.evidence import GENERAL
from interceptors.digests.roles import BOUNDARIES, GRAVE, SUMMARIES, LineRole, Rules, compile_rules
from interceptors.digests.vocabulary import Vocabulary

_VERDICTS = GRAVE | SUMMARIES | {LineRole.EXIT}
_PRINTED_BY_RUNS = _VERDICTS | {LineRole.PASS, LineRole.NOISE, LineRole.FRAME, LineRole.WARNING}
_CLOSING_LINES, _RUN_SHARE = 10, 0.1
_BULK_ROLES = frozenset([LineRole.PLAIN, LineRole.NOISE, LineRole.PASS])


@dataclass(frozen=True)
class LogHandler:
    """Teaches the general engine one tool's habits. Several can apply, since one log can hold many tools."""

    name: str
    signs: Sequence[str]
    """It applies if the output holds any of these."""
    rules: Rules = field(default_factory=dict)
    refine: Callable[["Log"], None] = lambda _: None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_rules(self.rules)


class Log:
    def __init__(self, document: Document, handlers: Sequence[LogHandler] = ()) -> None:
        vocabulary, bodies = Vocabulary({each.name: each.pattern for each in handlers}), document.bodies
        role_of = {shape: vocabulary.role(bodies[lines[0]]) for shape, lines in document.by_shape.items()}
        self.document = document
        self.roles = list(map(role_of.__getitem__, document.shapes))
        used = (each.name for each in handlers if vocabulary.credit[each.name])
        self.handler = max(used, key=vocabulary.credit.__getitem__, default=GENERAL)
        self.weights = [1.0] * len(document)
        """Scales each line's worth: low in set-up and clean-up."""
        self.endings = [len(document) - 1]
        """The lines at which the run, or a failed part of it, stopped."""
        self.failed = bool(document.source.exit_code)
        self.landmarks = {0: weights.FIRST_LINE_WORTH, min(1, len(document) - 1): weights.SECOND_LINE_WORTH}
        """Lines with a worth of their own, whatever they say."""
        self.explaining: set[int] = set()
        """Lines known to explain a failed test, however far from its name they stand."""
        self.notes: list[str] = []
        for handler in handlers:
            handler.refine(self)

    @cached_property
    def families(self) -> dict[int, list[int]]:
        """By line, its family: a large group of plain lines with the same first word and word count."""
        families: dict[tuple[int, bytes], list[int]] = {}
        for shape, lines in self.document.by_shape.items():
            if self.roles[lines[0]] in _BULK_ROLES and (words := shape.split()):
                first = b"" if len(words[0].translate(None, b"/\\._")) < len(words[0]) else words[0]
                families.setdefault((len(words), first), []).extend(lines)
        large = (lines for lines in families.values() if len(lines) > weights.FAMILY_SIZE)
        return {index: lines for lines in large for index in lines}

    @cached_property
    def _section_marks(self) -> list[int]:
        return self.lines_with(LineRole.TITLE, *BOUNDARIES)

    def is_a_run(self) -> bool:
        if self.failed or self.endings != [len(self.roles) - 1]:
            return True  # A handler has found the steps of a job.
        said = [role for role in self.roles if role is not LineRole.BLANK]
        ends_as_one = not _VERDICTS.isdisjoint(said[-_CLOSING_LINES:])
        return ends_as_one or sum(map(_PRINTED_BY_RUNS.__contains__, said)) > _RUN_SHARE * len(said)

    def title_of(self, index: int) -> int | None:
        marks = self._section_marks
        at = bisect_left(marks, index) - 1
        return marks[at] if at >= 0 and self.roles[marks[at]] is LineRole.TITLE else None

    def lines_with(self, *roles: LineRole) -> list[int]:
        return list(compress(count(), map(frozenset(roles).__contains__, self.roles)))

    def recast(self, indices: Iterable[int], role: LineRole) -> None:
        for index in indices:
            if self.roles[index] is not LineRole.BLANK:
                self.roles[index] = role

    def weigh(self, start: int, end: int, weight: float) -> None:
        self.weights[start:end] = [weight] * len(self.weights[start:end])
