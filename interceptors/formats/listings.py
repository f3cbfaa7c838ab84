"""Search hits and listings: lines that each name a file or an entry, often behind a shared prefix."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix

_LEAST_ENTRIES = 8
_LEAST_SHARE = 0.9
# The client's status lines, and a program's own headings.
_OTHER_LINES = 12
_READ_CHARACTERS = 600
_SAMPLE_LINES = 150

# A drive, or the revision that `git grep` was given, may stand before it.
_PATH = (
    r"(?:[A-Za-z]:[\\/]|(?:v\d[\d.]*+|[\w~^/-]{2,60}+):(?=[^\s:\d][^\s:]*+:\d++:))?[\w.@+~$%=,()\[\]/\\-]++"
)
_HIT = re.compile(rf"(?!\d++:)(?P<path>{_PATH}(?: [\w.@+~()/\\-]++){{0,4}}):(?!:)(?:(?P<number>\d++):)?")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{0,11}$|^(?!.* ).*[/\\][^/\\]*[A-Za-z][\w-]*$|^[A-Z][A-Za-z]{3,}$")
_CONTEXT_NUMBER = re.compile(r"-\d++-")
_NUMBERED = re.compile(r"\s*+(\d++)[:-](?!\d\d[:-]|\d++ )")
_DIAGNOSTIC = re.compile(
    r"(?:\d++: | )(?:(?:fatal )?error|warning|note|info|in \w++$|[A-Z]{1,5}\d{3,4}\b)|\d++: \S", re.IGNORECASE
)
_FOLDER = re.compile(r".*[/\\](?=[^/\\\s])")
_MODE_AND_OWNER = re.compile(r"[-dlcbps](?:[-r][-w][-xsStT]){3}\S? ++\d++ ++\S++ ++\S++ ")
_NAME = re.compile(r"\w[/\\]|[/\\]\w|\w\.[A-Za-z]\w{0,7}\b|^[\w.@+-]*[A-Za-z][\w.@+-]*$")
_ENTRY = re.compile(
    r"[-dlcbps](?:[-r][-w][-xsStT]){3}\S? |[ │|]*+[├└|`][─-]{2} |\s*+[0-9a-f]{7,64} ++\S|total \d++$"
)
# A state or a size may stand beside a name. With more words than this, a line is a sentence.
_MOST_FIELDS = 4
_ACTIVITY = re.compile(r"\W*+[A-Za-z]{2,}ing\b[ :]|.*(?:::|\b(?:ok|OK|PASS(?:ED)?|FAIL(?:ED)?)\b|\w{41})")


@dataclass(frozen=True, slots=True)
class Listing:
    lines: Sequence[str]
    prefixes: Sequence[str | None]
    """For each line, the start that it may share with its neighbours. None where the line is no entry."""
    are_hits: bool = False
    hit_count: int | None = None
    """Given only where every hit has its file and line number, so that the files can be counted too."""


_Reader = Callable[[Sequence[str], float], Listing | None]


def read_hits(lines: Sequence[str]) -> Listing | None:
    # Hits can be few among their context, so the sample needs only a few.
    return _read(lines, _hits, 0.02) or _read(lines, _hits_under_headings, 0.02)


def read_entries(lines: Sequence[str]) -> Listing | None:
    return _read(lines, _entries, 0.5)


def _read(lines: Sequence[str], read: _Reader, share_of_sample: float) -> Listing | None:
    """A sample is read first, to save the work on what is plainly something else."""
    sample = lines[:: len(lines) // _SAMPLE_LINES + 1]
    is_likely = len(lines) >= _LEAST_ENTRIES and (len(sample) == len(lines) or read(sample, share_of_sample))
    return read(lines, _LEAST_SHARE) if is_likely else None


def is_heading(line: str) -> bool:
    """As `ls -R` puts above the names in each folder."""
    return line.endswith(":") and " " not in line


def _are_most(lines: Sequence[str], prefixes: Sequence[str | None], share: float) -> bool:
    entries = sum(prefix is not None for prefix in prefixes)
    written = sum(line.strip() not in ("", "--") and not is_heading(line) for line in lines)
    return entries >= max(_LEAST_ENTRIES * share, share * max(written - _OTHER_LINES, written * 0.7))


def _hits(lines: Sequence[str], share: float) -> Listing | None:
    matches = (_HIT.match(line, 0, _READ_CHARACTERS) for line in lines)
    hits = {at: hit for at, hit in enumerate(matches) if hit and _is_hit(hit)}
    diagnostics = sum(bool(_DIAGNOSTIC.match(lines[at], hit.end())) for at, hit in hits.items())
    if not hits or 2 * diagnostics > len(hits):
        return None
    prefixes: list[str | None] = [hits[at]["path"] if at in hits else None for at in range(len(lines))]
    # A line of context has dashes for colons. A name may have dashes too, so the nearest hit tells the file.
    for order in (range(len(lines)), reversed(range(len(lines)))):
        path = None
        for at in order:
            is_numbered = at in hits and hits[at]["number"]
            is_own_hit = is_numbered and not _CONTEXT_NUMBER.match(lines[at], len(path or ""))
            if path and not is_own_hit and _is_context(lines[at], path):
                prefixes[at] = path
            elif at in hits:
                path = prefixes[at]
    if not _are_most(lines, prefixes, share):
        return None
    true_hits = [hit for at, hit in hits.items() if prefixes[at] == hit["path"]]
    others = (line for line, prefix in zip(lines, prefixes, strict=True) if prefix is None)
    sure = all(hit["number"] for hit in true_hits) and not any(re.search(r":\d+:", line) for line in others)
    return Listing(lines, prefixes, are_hits=True, hit_count=len(true_hits) if sure else None)


def _is_context(line: str, path: str) -> bool:
    """Some tools give the full path of a line of context, and the short one of a hit."""
    start = line.partition(f"{path}-")[0] if f"{path}-" in line[:_READ_CHARACTERS] else " "
    return not start or (start[0] == start[-1] == "/" and " " not in start and ":" not in start)


def _is_hit(hit: re.Match[str]) -> bool:
    path = hit["path"]
    return bool(_FILE_NAME.search(path)) and bool(hit["number"] or (" " not in path and not path.isalpha()))


def _hits_under_headings(lines: Sequence[str], share: float) -> Listing | None:
    """Hits in one file, or under a line for each file. Numbers that skip tell them from a numbered file."""
    numbers = [int(match[1]) if (match := _NUMBERED.match(line, 0, 20)) else None for line in lines]
    steps = [after - before for before, after in pairwise(filter(None, numbers))]
    rising = sum(step > 0 for step in steps)
    if 2 * rising <= len(steps) or steps.count(1) == len(steps):
        return None
    headings = [bool(_FILE_NAME.search(line[-200:])) and " " not in line.strip() for line in lines]
    counted = ["" if number or heading else None for number, heading in zip(numbers, headings, strict=True)]
    if 3 * len(steps) < len(lines) or not _are_most(lines, counted, share):
        return None
    return Listing(lines, ["" if number else None for number in numbers], are_hits=True)


def _entries(lines: Sequence[str], share: float) -> Listing | None:
    entries = [line for line in lines if _is_entry(line)]
    if 2 * len(set(entries)) <= len(entries):
        return None
    known = set(entries)
    prefixes = [_folder_of(line) if line in known else None for line in lines]
    if not _are_most(lines, prefixes, share):
        return None
    # Where few neighbours share a folder, they may still share the way to it.
    shared = commonprefix([line for line in entries if _folder_of(line)])  # noqa: RUF071 - not only paths
    root = _folder_of(shared + "_")
    by_folder = sum(len(before) for before, after in pairwise(prefixes) if before and before == after)
    if len(root) * len(entries) > by_folder:
        prefixes = [root if prefix and prefix.startswith(root) else prefix for prefix in prefixes]
    return Listing(lines, prefixes)


def _is_entry(line: str) -> bool:
    if len(line) > _READ_CHARACTERS or _ENTRY.match(line):
        return len(line) <= _READ_CHARACTERS
    is_code = line.endswith((";", ",", "{", "(", ":")) or " = " in line
    if is_code or not 0 < len(line.split()) <= _MOST_FIELDS or _ACTIVITY.match(line):
        return False
    return bool(_NAME.search(line.strip()))


def _folder_of(line: str) -> str:
    folder = _MODE_AND_OWNER.match(line) or _FOLDER.match(line)
    return folder[0] if folder else ""
