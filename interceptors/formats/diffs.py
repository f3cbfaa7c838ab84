"""Unified diffs: whether a text is one, and exactly which files it changes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from interceptors.formats.colours import without_colours

HUNK = re.compile(r"@@+ -\d+(?:,(\d+))? .*?\+\d+(?:,(\d+))? @@")
DIFF_LINE = re.compile(
    r"$|[-+ @\\=]|diff |index |Index: |(?:new|old|deleted) |(?:dis)?similarity |rename |copy |Binary "
    r"|commit |Author|Date:|Merge:|From"
)
_FILE_START = re.compile(r'diff --(?:git (?:"?[a-z]/)?.*? "?[a-z]/|git \S+ |cc )(.+?)"?$')
_EVENTS = {"new file": "new", "deleted file": "deleted", "Binary files": "binary", "new mode": "mode changed"}
_LEAST_SHARE = 0.9
_LEAST_SHARE_BESIDE_OUTPUT, _LEAST_CHANGED_BESIDE_OUTPUT = 0.4, 0.2
_LATEST_START = 200


@dataclass(slots=True)
class FileChange:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)

    @property
    def all_events(self) -> list[str]:
        """With the changes that a reader could not see, since they lie at the ends of lines."""
        removed, added = Counter(self.removed), Counter(self.added)
        removed, added = removed - added, added - removed
        to_crlf = sum(min(count, added[f"{line}\r"]) for line, count in removed.items())
        to_lf = sum(min(count, removed[f"{line}\r"]) for line, count in added.items())
        stripped = Counter(map(str.rstrip, removed.elements())) & Counter(map(str.rstrip, added.elements()))
        counts = {
            "the line ending, LF to CRLF": to_crlf,
            "the line ending, CRLF to LF": to_lf,
            "trailing white space": stripped.total() - to_crlf - to_lf,
        }
        unseen = (f"{n:,} of the lines change only in {what}" for what, n in counts.items() if n > 0)
        return [*self.events, *unseen]


def diff_lines(text: str) -> list[str]:
    """Without colours, and without the margin that `git log --graph` draws."""
    lines = without_colours(text).removesuffix("\n").split("\n")
    first = next((line for line in lines[:_LATEST_START] if "diff --git " in line), "")
    margin = first.partition("diff --git ")[0]
    return [line[len(margin) :] for line in lines] if margin and not margin.strip("| ") else lines


def is_diff(lines: Sequence[str]) -> bool:
    """It may begin anywhere, since clients cut output. A command may also print other things around it."""
    sample = [line[:200] for line in lines[:: len(lines) // 200 + 1]]
    changed = sum(line.startswith(("+", "-", "diff --git")) for line in sample)
    if 20 * changed <= len(sample):
        return False
    share = sum(bool(DIFF_LINE.match(line)) for line in sample) / len(sample)
    if any(line.startswith("diff --git ") for line in lines):
        is_much = share >= _LEAST_SHARE_BESIDE_OUTPUT and changed > _LEAST_CHANGED_BESIDE_OUTPUT * len(sample)
        return is_much or share >= _LEAST_SHARE
    return share >= _LEAST_SHARE and any(line[:2] == "@@" and HUNK.match(line[:200]) for line in lines)


def changed_files(lines: Sequence[str]) -> dict[str, FileChange]:
    """By path. Changes ahead of the first file's name are under the empty path."""
    files: dict[str, FileChange] = {}
    path, left, announced = "", 0, False
    for line in lines:
        sign = line[:1]
        if left > 0 and sign in ("+", "-"):
            change = files.setdefault(path, FileChange())
            (change.added if sign == "+" else change.removed).append(line[1:])
            left -= 1
        elif left > 0 and sign in ("", " ", "\r", "\\"):
            left -= 2 * (sign != "\\")  # A line of context counts on both sides.
        elif hunk := HUNK.match(line[:200]):
            left, announced = int(hunk[1] or 1) + int(hunk[2] or 1), False
        else:
            left, line = 0, line[:1000].rstrip("\r")
            if start := _FILE_START.match(line):
                path, announced = start[1], True
                files.setdefault(path, FileChange())
            elif line.startswith(("--- ", "+++ ")) and not announced and line[4:13] != "/dev/null":
                path = re.sub(r"^[ab]/", "", line[4:].partition("\t")[0])
            elif announced:
                files[path].events += _events(line)
    return files


def _events(line: str) -> list[str]:
    if line.startswith(("rename from ", "copy from ")):
        return [line.replace("rename", "renamed", 1) if line[0] == "r" else line.replace("copy", "copied", 1)]
    return [event for start, event in _EVENTS.items() if line.startswith(start)]
