"""The few lines of a run that say how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from interceptors.digests import general
from interceptors.digests.document import Document
from interceptors.digests.handlers import read_log
from interceptors.digests.roles import GRAVE, SUMMARIES, LineRole
from interceptors.digests.source import Source
from interceptors.formats.cells import clipped

_WIDTH = 200


@dataclass(frozen=True, slots=True)
class Outcome:
    failed: bool = False
    lines: Sequence[str] = ()
    """The errors, the failed tests and the summary, in their own order."""


def outcome_of(source: Source, room: int) -> Outcome:
    """Nothing for a text that is not what programs print when they run."""
    document = Document(source)
    run = read_log(document)
    if not run.is_a_run():
        return Outcome()
    failed = run.failed or bool(run.lines_with(*GRAVE))
    reports = run.lines_with(*GRAVE, *SUMMARIES, *[LineRole.TROUBLE, LineRole.DETAIL] * failed)
    worth = general.weigh(run).worth
    if failed and not reports:  # It failed without a word that we know, so its likeliest lines must do.
        reports = list(worth)
    chosen: dict[str, int] = {}
    for index in sorted(reports, key=lambda index: -worth.get(index, 0)):
        line = clipped(document.lines[index].strip(), _WIDTH)
        if 0 < len(line) < room and line not in chosen:
            chosen[line], room = index, room - len(line) - 1
    return Outcome(failed, sorted(chosen, key=chosen.__getitem__))
