"""CI and image-build logs: which step failed, and which are only set-up and clean-up.

The command that fetched such a log exits with 0 whatever the run did, so only the log can tell.
"""

import re
from bisect import bisect_right
from itertools import pairwise

from interceptors.digests.log import Log, LogHandler
from interceptors.digests.roles import GRAVE, LineRole

# Another step may still hold the cause: one that a later step checks, or one that prints a log afterwards.
_OTHER_STEP, _SUSPECT_STEP, _CLEAN_UP = 0.33, 0.75, 0.12
_SILENT = (LineRole.BLANK, LineRole.NOISE, LineRole.PASS)
_SHORT_STEP = 40
_MAX_ENDINGS = 4

_PRINTS_A_LOG = re.compile(r"\b(?:cat|tail|logs?|journalctl|dmesg)\b")
_GITHUB_STEP = re.compile(
    r"##\[group\]Run |##\[section\]Starting: |Post job cleanup\.|Current runner version"
)
_GITHUB_ERROR = re.compile(r"##\[error\]")
_GITHUB_CLEAN_UP = re.compile(
    r"Post job cleanup\.|Cleaning up orphan|##\[section\]Starting: (?:Post-job|Finalize)"
)
_GITLAB_STEP = re.compile(r"\$ |Executing \"step_script\"")
_GITLAB_SCRIPT_END = re.compile(
    r"section_end:\d+:(?:step|build)_script|section_start:\d+:after_script|Running after.script"
    r"|Uploading artifacts for (?:failed|successful) job"
)
_GITLAB_UPLOAD = re.compile(r"Uploading artifacts for|Cleaning up project directory")
_GITLAB_FAILED = re.compile(r"ERROR: Job failed")
_JENKINS_STEP = re.compile(r"\[Pipeline\] (?:sh|bat|powershell)$")
_JENKINS_BOOK_KEEPING = re.compile(r"\[Pipeline\] ")
_BUILDKIT_FAILED = re.compile(r"#(\d+) ERROR")


def _mark_failed_steps(log: Log, starts: list[int], steps: list[tuple[int, int]], clean_up: int) -> None:
    """`starts` has each step's first line, and `steps` the first and last line of each failed one."""
    log.failed, log.landmarks = True, {}
    log.weigh(0, clean_up, _OTHER_STEP)
    log.weigh(clean_up, len(log.weights), _CLEAN_UP)
    for start, end in pairwise([*(start for start in starts if start < clean_up), clean_up]):
        prints_a_log = start > steps[0][1] and _PRINTS_A_LOG.search(log.document.bodies[start])
        if prints_a_log or not {LineRole.FAILURE, LineRole.BAD_SUMMARY}.isdisjoint(log.roles[start:end]):
            log.weigh(start, end, _SUSPECT_STEP)
    for start, end in steps:
        log.weigh(start, end + 1, 1)
    told = steps[: _MAX_ENDINGS - 1] + steps[_MAX_ENDINGS - 1 :][-1:]
    log.endings = [end for _, end in told]
    for start, end in told:
        said = [index for index in range(start, end) if log.roles[index] not in _SILENT]
        log.landmarks |= dict.fromkeys(said if len(said) <= _SHORT_STEP else said[:3], 2.0) | {start: 8.0}
    first, last = (log.document.numbers[index] for index in steps[0])
    others = f", and {len(steps) - 1} later" * (len(steps) > 1)
    log.notes.append(f"The log shows a step that failed, at lines {first}-{last}{others}.")


def _start_of_step(starts: list[int], index: int) -> int:
    at = bisect_right(starts, index)
    return starts[at - 1] if at else 0


def _refine_github(log: Log) -> None:
    document = log.document
    starts = document.matching(_GITHUB_STEP)
    for start in starts:
        _recast_preamble(log, start)
    steps = {_start_of_step(starts, index): index for index in document.matching(_GITHUB_ERROR)}
    clean_up = _clean_up(log, starts, max(steps.values(), default=0))
    if steps:
        _mark_failed_steps(log, starts, list(steps.items()), clean_up)
        job, step, *rest = [*document.original_lines[log.endings[0]].split("\t", 2), ""]
        if document.stamps_removed and len(rest) > 1 and not job[:4].isdigit():  # `gh run view` names them
            log.notes.append(f"Job: {job[:100]}. Step: {step[:100]}.")
    elif clean_up < len(document):
        _mark_end_of_work(log, clean_up)


def _clean_up(log: Log, starts: list[int], after: int) -> int:
    """Where the last job's clean-up begins."""
    runs = [start for start in starts if log.document.bodies[start].startswith("##[group]Run")]
    after = max([after, *runs])
    return next((at for at in log.document.matching(_GITHUB_CLEAN_UP) if at > after), len(log.document))


def _mark_end_of_work(log: Log, clean_up: int) -> None:
    """No step is marked as failed, so the news is in the summaries and at the end of the last step."""
    log.weigh(0, clean_up, 0.6)
    log.weigh(clean_up, len(log.weights), _CLEAN_UP)
    log.endings = [max(clean_up - 1, 0)]


def _recast_preamble(log: Log, start: int) -> None:
    """A step opens by echoing its script and its settings. Words in those report nothing."""
    bodies = log.document.bodies[start + 1 : start + 400]
    if log.document.bodies[start].startswith("##[group]") and "##[endgroup]" in bodies:
        bodies = bodies[: bodies.index("##[endgroup]")]
        script = next(
            (n for n, body in enumerate(bodies) if body.startswith(("shell: ", "with:", "env:"))), 0
        )
        log.recast(range(start + 1, start + 1 + len(bodies)), LineRole.NOISE)
        log.recast(range(start + 2, start + 1 + script), LineRole.CODE)  # the title has the first line


def _refine_gitlab(log: Log) -> None:
    document = log.document
    starts, failed = document.matching(_GITLAB_STEP), document.matching(_GITLAB_FAILED)
    # A terminal never shows these marks, so they are looked for in the lines as they came.
    ends = (at for at, line in enumerate(document.original_lines) if _GITLAB_SCRIPT_END.search(line, 0, 200))
    script_end = min([next(ends, len(document)), *failed[-1:]])
    if failed:
        end = max(script_end - 1, 0)
        after_script = document.matching(_GITLAB_UPLOAD)[:1] or failed[-1:]
        _mark_failed_steps(log, starts, [(_start_of_step(starts, end), end)], max(after_script[0], end))
        log.landmarks[failed[-1]] = 9
    elif script_end < len(document):
        _mark_end_of_work(log, script_end)


def _refine_jenkins(log: Log) -> None:
    """Jenkins does not mark the step that failed. It is the last one with a grave report, if any has one."""
    document = log.document
    starts, marks = document.matching(_JENKINS_STEP), document.matching(_JENKINS_BOOK_KEEPING)
    if not starts or "\nFinished: FAILURE" not in document.text:
        return
    log.failed = True
    ends = dict(zip(marks, [*marks[1:], len(document)], strict=True))
    grave = set(log.lines_with(*GRAVE))
    if suspects := [start for start in starts if not grave.isdisjoint(range(start, ends[start]))]:
        first, end = suspects[-1] + 1, ends[suspects[-1]]
        log.endings.append(end - 1)
        log.weigh(0, marks[-1], 0.6)
        log.weigh(first, end, 1)
        log.landmarks = {first: 6}


def _refine_buildkit(log: Log) -> None:
    """Steps run at once and their lines interleave, so a step is known by its number."""
    lines = log.document.lines
    failed = {f"#{match[1]} " for line in lines if (match := _BUILDKIT_FAILED.match(line))}
    if failed:
        log.failed = True
        for index, line in enumerate(lines):
            step, space, _ = line[:8].partition(" ")
            if step[:1] == "#" and step[1:].isdigit() and step + space not in failed:
                log.weights[index] *= _OTHER_STEP


_CHECKOUT = [r"hint:", r"\* \[new (?:branch|tag|ref)\]", r"remote: \w++ objects", r"Received \d++ of \d"]
GITHUB = {  # and Azure Pipelines
    LineRole.NOISE: [r"##\[(?:endgroup|debug)\]", r"##\[section\]Finishing", r"\[command\]", *_CHECKOUT],
    LineRole.TITLE: [r"##\[group\]Run ", r"##\[section\]Starting"],
}
GITLAB = {LineRole.NOISE: [r"section_(?:start|end):", *_CHECKOUT]}
JENKINS = {LineRole.NOISE: [r"\[Pipeline\] ", r"> git ", *_CHECKOUT]}
BUILDKIT = {
    LineRole.NOISE: [r"#\d++ (?:DONE|CACHED|sha256:|extracting|transferring|resolve|\.\.\.)"],
    LineRole.DETAIL: [r"> \[.*\] [A-Z]++ ", r"\d++ \| >>>", r"\S*Dockerfile\S*:\d++$"],
    LineRole.TITLE: [r"#\d++ \["],
}

HANDLERS = (
    LogHandler("github_actions", ["##[group]", "##[error]", "##[section]"], GITHUB, _refine_github),
    LogHandler("gitlab_ci", ["Running with gitlab-runner", "ERROR: Job failed"], GITLAB, _refine_gitlab),
    LogHandler("jenkins", ["[Pipeline] "], JENKINS, _refine_jenkins),
    LogHandler("buildkit", [" [internal] load "], BUILDKIT, _refine_buildkit),
)
