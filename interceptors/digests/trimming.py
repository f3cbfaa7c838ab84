"""Takes the known noise out of a mid-sized run of tests, build or install, and nothing else.

The engine's roles are guesses, good enough for ranking. To be dropped here, a line must be known noise.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from interceptors.digests import cleaning, wording
from interceptors.digests.source import Digest, Frame, Source
from interceptors.formats.colours import without_colours

_PASSING, _PROGRESS = "passing tests", "progress"
_TIME = r"(?: \([\d.]++ ?m?s\))?"
# Each pattern is a whole line, in words that no other program would use.
_KNOWN = {
    _PASSING: (
        r"\S+::.* PASSED(?: ++\[ *+\d++%\])?|PASSED \S+::.*|\[gw\d++\] \[[ \d]++%\] PASSED .*",
        r"(?:\S+\.py )?\.++ *+\[ *+\d++%\]|\.{40,}+",
        r"test_?\w*+ \([\w.]++\) \.\.\. ok|test \S++(?: - .*)? \.\.\. ok|test_\w++ ok",
        r"--- PASS: \S++ \([\d.]++s\)|=== (?:RUN|PAUSE|CONT|NAME) ++\S++|\? ++\t\S++\t\[no test files\]",
        r"ok ++\t\S++\t(?:[\d.]++s|\(cached\))|PASS ++\S+\.[cm]?[jt]sx?" + _TIME,
        r"\[ RUN {6}\] \S++|\[ {7}OK \] .*|PASS \[ *+[\d.]++s\] .*",
        r"Start ++\d++: \S++|\d++/\d++ Test ++#\d++: \S++ \.*+ ++Passed ++[\d.]++ sec",
    ),
    _PROGRESS: (
        r"(?:Compiling|Checking|Downloaded|Downloading|Fresh) [\w-]++ v\d\S*+(?: \(.*\))?",
        r"go: downloading \S++ v\S++",
        r"\[ *+\d++(?:%|/\d++)\] (?:Building \w++ object|Built target|Linking|Compiling|Generating) .*",
        r"g?make(?:\[\d++\])?: (?:Entering|Leaving) directory .*",
        r"Collecting [\w.\[\],-]++(?:[<>=!~]\S*+)?(?: \(from .*\))?",
        r"Requirement already satisfied: .* \(from .*",
        r"(?:Downloading|Using cached) \S+\.(?:whl|gz|zip|metadata)(?: \(.*\))?",
        r"[━╸╺]{10,}+ .*",
        r".{0,60}\d%\|[^|]*+\| \S++ \[[^=\]]*+\]",
        r"Get:\d++ \w++://.*|Selecting previously unselected package .*|\(Reading database .*",
        r"(?:Preparing to unpack|Unpacking|Setting up|Processing triggers for) \S++ (?:\(.*\) )?\.\.\.",
        r"npm http (?:fetch GET 200|cache) .*|Progress: resolved \d.*",
        r"(?:\[INFO\] )?Download(?:ing|ed) from \S++: .*",
        r"> Task :\S++ (?:UP-TO-DATE|NO-SOURCE|FROM-CACHE)",
        r"[0-9a-f]{12}: (?:Pull|Wait|Download|Verif|Already).*",
        r"(?:remote: )?[A-Z][a-z]++ (?:objects|deltas|files): ++\d++%.*",
    ),
}
_KNOWN_LINES = {kind: re.compile("|".join(patterns)) for kind, patterns in _KNOWN.items()}
# Any script can print a tick or "ok" beside a finding, so these count only where a test runner sums up.
_TICKED = re.compile(r"[✓✔√] .*|ok \d++ (?!.*# (?i:skip|todo)).*")
_RUNNER_SUMMARY = re.compile(
    r"^\s*+(?:Tests:? ++\d++ (?:passed|failed|skipped)|\d++ (?:passing|passed) \(|[#ℹ] pass ++\d|1\.\.\d++$)",
    re.MULTILINE,
)
_FAILURE_DETAILS = re.compile(r"● |⎯{3}|\d++ failing")
_BEGINS_A_TEST = re.compile(r"=== |\[ RUN|Start ")
# Not the name of a folder, a file or a class, which all of its tests have.
_NAME = re.compile(r"\b\w{6,}+(?![./]\w|::)")
_LONGEST_LINE = 600


def trimmed(source: Source, frame: Frame) -> Digest | None:
    """None where there is no known noise. The frame's room does not apply, since nothing else may go."""
    written = source.text.removesuffix("\n").split("\n")
    lines = without_colours(source.text.removesuffix("\n")).split("\n")
    lines = [cleaning.last_progress(line) for line in lines]
    kinds = _kinds(lines, source)
    if not any(kinds) and lines == written:
        return None
    heading = wording.heading("by leaving out known noise, and nothing else", source, frame)
    return Digest("\n".join([heading, *_without_noise(lines, kinds)]), "trim", complete=True)


def _kinds(lines: Sequence[str], source: Source) -> list[str]:
    """For each line, the kind of noise that it is, or nothing."""
    ticks_count = bool(_RUNNER_SUMMARY.search("\n".join(lines)))
    # The user asked about these tests, so it matters that they passed.
    words = _NAME.findall(source.request[-8000:])
    named = {word for word in words if not word.isalpha() or not word[1:].islower()}
    kinds, in_failure = [], False
    for line in map(str.strip, lines):
        kind = ""
        in_failure &= not line.startswith(("PASS ", "FAIL "))
        in_failure |= bool(_FAILURE_DETAILS.match(line))
        if len(line) <= _LONGEST_LINE:
            kind = next((kind for kind, known in _KNOWN_LINES.items() if known.fullmatch(line)), "")
            kind = _PASSING if ticks_count and not in_failure and _TICKED.fullmatch(line) else kind
        kinds.append("" if kind == _PASSING and not named.isdisjoint(_NAME.findall(line)) else kind)
    for index, line in enumerate(lines):
        # The line that begins a test says whose the output below it is, or which test never ended.
        if kinds[index] and not any(kinds[index + 1 : index + 2]) and _BEGINS_A_TEST.match(line.strip()):
            kinds[index] = ""
    return kinds


def _without_noise(lines: Sequence[str], kinds: Sequence[str]) -> Iterator[str]:
    for kind, run in groupby(zip(lines, kinds, strict=True), lambda pair: pair[1]):
        texts = [line for line, _ in run]
        mark = f"[{wording.counted(len(texts), 'line')} of {kind} omitted]"
        yield from [mark] if kind and len(texts) > 1 and sum(map(len, texts)) > 2 * len(mark) else texts
