"""Takes from a text what was meant for a terminal or added by a log collector. Every line stays a line."""

import re

from interceptors.formats.colours import without_colours

_REPORT = re.compile(r"(?i:error|fatal|warning|exception):|ERROR|FAIL|WARN")
_MAX_SEGMENTS = 5000
_PROGRESS_MARKS = re.compile(r"[\W\d]+")

_DATE_AND_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
# GitHub and Azure, the same behind `gh run view`'s job and step, Jenkins, and GitLab.
_CI_STAMP = re.compile(
    rf"\n(?:(?:[^\t\n]{{1,200}}+\t[^\t\n]{{1,200}}+\t)?\ufeff?{_DATE_AND_TIME}\.\d{{7}}Z ?"
    rf"|\[{_DATE_AND_TIME}\.\d{{3}}Z\] "
    rf"|{_DATE_AND_TIME}\.\d{{6}}Z \d\d[OE][ +])"
)
# Times in a service's log, BuildKit's step and clock, ctest's test, valgrind's process, a Compose service.
_LEAD = re.compile(
    r"\n(?:\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d[.,\d]*+(?:Z|[+-]\d\d:?\d\d)?\]? "
    r"|#\d++ \d++\.\d++ |\d{1,4}: |==\d++== ?|[a-z][\w.-]{0,60}[-_]\d++ ++\| )"
)
# A runner of several tasks puts each one's name before its lines: `web:build:`, `pkg/a test:` or `[api]`.
_TASK = re.compile(r"\n([\w@.][\w@./-]{0,80}+(?:[ :][a-z][\w-]{0,30}+){1,3}+:|\[[a-z@][\w@./: -]{0,60}+\])")
_LEAST_RUN = 7
_TASK_RUN = re.compile(rf"{_TASK.pattern}(?: .*+\n\1){{{_LEAST_RUN - 1}}}")
_VERDICT = re.compile(r"(?i)\b(?:err|warn|fail|fatal|pass|skip|ok\b|info|debug|note|run\b|result)")
_MAX_TASKS = 100


def for_display(text: str) -> tuple[list[str], bool]:
    """The lines as a terminal would leave them, and whether a CI system's time stamps were taken off."""
    text, stamped = _unstamped(without_colours(text))
    lines = text.split("\n")
    if "\r" in text:
        lines = [_last_written(line) if "\r" in line else line for line in lines]
    return list(map(str.rstrip, lines)), stamped


def last_progress(line: str) -> str:
    """Of the states that a progress bar wrote over each other, the last. Other text before a CR stays."""
    parts = line.split("\r")
    shapes = [_PROGRESS_MARKS.sub("", part) for part in parts]
    states = zip(parts, shapes, [*shapes[1:], None], strict=True)
    return "\r".join(part for part, shape, later in states if "%" not in part or shape != later)


def for_judging(text: str) -> tuple[str, list[str]]:
    """The text and its lines without their leads, which say nothing of what a line is."""
    text = _LEAD.sub("\n", "\n" + text)
    lines = text.split("\n")
    if _TASK.search("\n".join(lines[::_LEAST_RUN])):  # any run has one of these lines
        tasks = [task for task in dict.fromkeys(_TASK_RUN.findall(text)) if not _VERDICT.search(task)]
        if tasks:
            text = re.sub(rf"\n(?:{'|'.join(map(re.escape, tasks[:_MAX_TASKS]))})(?: |(?=\n))", "\n", text)
            lines = text.split("\n")
    return text[1:], lines[1:]


def _unstamped(text: str) -> tuple[str, bool]:
    half = text.count("\n") / 2
    if text.count("Z") > half:  # each stamp has one, and counting is far quicker than matching
        unstamped, stamps = _CI_STAMP.subn("\n", "\n" + text)
        if stamps > half:
            return unstamped[1:], True
    return text, False


def _last_written(line: str) -> str:
    """What carriage returns left on the screen, and any report that a progress bar wrote over."""
    *earlier, last = line.rstrip().rsplit("\r", _MAX_SEGMENTS)
    reports = dict.fromkeys(part for part in earlier if part != last and _REPORT.search(part, 0, 300))
    return "\r".join([*list(reports)[:3], last])
