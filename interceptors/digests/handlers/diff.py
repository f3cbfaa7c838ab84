"""Diffs: which files changed, and each different edit once. The edit that is unlike the rest comes first."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from interceptors.digests import signals, wording
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.grouping import grouped
from interceptors.digests.roles import GRAVE
from interceptors.digests.source import Source
from interceptors.digests.vocabulary import Vocabulary
from interceptors.formats.diffs import DIFF_LINE, HUNK, changed_files, diff_lines

_TOKEN = re.compile(r"\w+|[^\w\s]+")
_GENERATED = re.compile(r"(?:\.lock|lock\.json|lock\.yaml|\.sum|\.min\.js|\.map|\.snap|\.svg)$")
_FILE_EVENT = re.compile(
    r"(?:rename (?:from|to)|deleted file|Binary files|new mode|commit [0-9a-f]{7})|    \S"
)
# The names of the files may take this much of the room, since a review that misses a file is wrong.
_NAMES_SHARE = 0.85
# An edit that is made more often than this is shown once or twice, with a count.
_FEW_REPEATS = 3
_LINES_AT_ONCE = 2


@dataclass(slots=True)
class _Edit:
    """A run of changed lines."""

    path: str
    file_line: int
    hunk_line: int
    removed: list[int] = field(default_factory=list)
    added: list[int] = field(default_factory=list)

    @property
    def first(self) -> int:
        return min(self.removed[:1] + self.added[:1])


def weigh(document: Document, room: int) -> Evidence:
    edits = {edit.first: edit for edit in _edits(document)}
    change_of = {first: _change(document, edit) for first, edit in edits.items()}
    same = grouped((change, first) for first, change in change_of.items())

    def needs(index: int) -> list[int]:
        if not (edit := edits.get(index)):
            return []
        return [edit.file_line, edit.hunk_line, *edit.removed[:_LINES_AT_ONCE], *edit.added[:_LINES_AT_ONCE]]

    def around(index: int) -> Iterator[tuple[int, float]]:
        if edit := edits.get(index):
            for lines, share in ((edit.added, 0.65), (edit.removed, 0.45)):
                yield from ((line, share * 0.94**position) for position, line in enumerate(lines[:40]))
            beside = (index - 1, max(edit.removed + edit.added) + 1)
            yield from ((line, 0.3) for line in beside if line < len(document))

    def unshown() -> Iterator[int]:
        varied = [edit for first, edit in edits.items() if len(same[change_of[first]]) <= _FEW_REPEATS]
        for edit in sorted(varied, key=lambda edit: bool(_GENERATED.search(edit.path))):
            yield from (edit.file_line, edit.hunk_line, *edit.removed, *edit.added)

    evidence = Evidence(
        "diff",
        groups=lambda index: [(change_of[index], 3), (edits[index].path, 0.35)] if index in edits else [],
        needs=needs,
        block=around,
        repeats=lambda index: same[change_of[index]] if index in edits else (),
        notes=[_summary(document.source, int(room * _NAMES_SHARE) - 1000)],
        notes_share=1,
        rest=unshown,
    )
    asked = signals.asked_about(document)
    for firsts in same.values():
        for first in firsts[:2]:
            edit = edits[first]
            worth = 6 + max(asked.get(line, 0) for line in edit.removed + edit.added) / 2 + (len(firsts) > 3)
            evidence.offer(first, worth * (0.25 if _GENERATED.search(edit.path) else 1))
    in_hunks = range(min((edit.hunk_line for edit in edits.values()), default=0), len(document))
    events = [i for i in document.matching(_FILE_EVENT) if document.lines[i][0] != " " or i not in in_hunks]
    # What the program that printed the diff had to say, last first: a formatter's verdict, for one.
    remarks = [index for index, line in enumerate(document.lines) if not DIFF_LINE.match(line)][::-1]
    role = Vocabulary().role
    grave = [index for index in remarks if role(document.bodies[index]) in GRAVE]
    for chosen, worth in ((events, 6), (remarks, 8), (grave, 10)):
        evidence.offer_all({index: worth * 0.93**position for position, index in enumerate(chosen[:30])})
    return evidence


def _edits(document: Document) -> Iterator[_Edit]:
    path, file_line, hunk_line, left = "", 0, 0, 0
    edit = None
    for index, line in enumerate(document.lines):
        sign = line[:1]
        if left > 0 and sign in ("+", "-"):
            edit = edit or _Edit(path, file_line, hunk_line)
            (edit.added if sign == "+" else edit.removed).append(index)
            left -= 1
            continue
        if edit and sign != "\\":
            yield edit
            edit = None
        if hunk := HUNK.match(line[:200]):
            hunk_line, left = index, int(hunk[1] or 1) + int(hunk[2] or 1)
        elif line.startswith(("--- ", "+++ ")) and not line.endswith("/dev/null"):
            path, file_line = re.sub(r"^[ab]/", "", line[4:200].partition("\t")[0]), index
        elif sign != "\\":
            left = left - 2 if sign in ("", " ") else 0  # a line of context counts on both sides
    if edit:
        yield edit


def _change(document: Document, edit: _Edit) -> frozenset[str]:
    """The tokens that an edit takes away and brings. One rename in 200 places is one change."""
    before, after = (
        Counter(_TOKEN.findall(" ".join([document.lines[line][1:] for line in lines])))
        for lines in (edit.removed, edit.added)
    )
    return frozenset([*(f"-{token}" for token in before - after), *(f"+{token}" for token in after - before)])


def _summary(source: Source, size: int) -> str:
    """From the whole text, since the document may be thinned, and has lost the ends of its lines."""
    files = {path: change for path, change in changed_files(diff_lines(source.text)).items() if path}
    events = {path: "".join(f" ({event})" for event in change.all_events) for path, change in files.items()}
    if source.cut_notice:  # Lines just after a cut belong to no known file, so none are counted.
        opening = f"What arrived of this diff names {wording.counted(len(files), 'file')}"
        plain = [path + events[path] for path in files]
    else:
        added = sum(len(change.added) for change in files.values())
        removed = sum(len(change.removed) for change in files.values())
        opening = f"A diff that changes {wording.counted(len(files), 'file')}, +{added:,} -{removed:,}"
        plain = [f"{path} +{len(own.added)} -{len(own.removed)}{events[path]}" for path, own in files.items()]
    folders = grouped((path[: path.rfind("/") + 1], path.rpartition("/")[2] + events[path]) for path in files)
    folded = [f"{folder}{{{', '.join(names)}}}" for folder, names in folders.items()]
    counts = [f"{folder or './'} ({wording.counted(len(folders[folder]), 'file')})" for folder in folders]
    lists = ("; ".join(parts) for parts in (plain, list(files), folded, counts))
    return next((f"{opening}: {names}" for names in lists if len(opening) + len(names) < size), opening)
