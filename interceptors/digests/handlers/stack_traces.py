"""Stack traces. The engine knows what a frame looks like; these add where each language puts the cause."""

import re

from interceptors.digests.log import Log, LogHandler
from interceptors.digests.roles import LineRole

_PYTHON_TRACEBACK = re.compile(r"\s*Traceback \(most recent call last\):")
_DEEPEST_TRACEBACK = 4000


def _refine_python(log: Log) -> None:
    """The first line that is no longer indented is the exception, whatever it is called."""
    document, end = log.document, 0
    for start in document.matching(_PYTHON_TRACEBACK):
        if start < end:
            continue
        depth, end = document.indent(start), start + 1
        while end < min(start + _DEEPEST_TRACEBACK, len(document)) and document.indent(end) > depth:
            end += 1
        quoted = [index for index in range(start, end) if log.roles[index] is not LineRole.FRAME]
        log.recast(quoted, LineRole.CODE)
        if start + 1 < end < len(document):
            log.recast([end], LineRole.ERROR)


PYTHON = {LineRole.BLANK: [r"During handling of the above", r"The above exception was"]}
JVM = {LineRole.ERROR: [r"Caused by: ", r"Exception in thread "]}
NATIVE = {  # Go's panics and races, and the sanitizers
    LineRole.TROUBLE: [r"goroutine \d++ \[(?:semacquire|sync\.|chan send|.* minutes)"],
    LineRole.FRAME: [r"[\w./-]++\.?(?:\(\*?\w++\)\.[\w.]++)?\(.*\)$", r"created by "],
    LineRole.NOISE: [
        r"(?:=>)?0x[0-9a-f]++:(?:[ \[\]]++[0-9a-f]{2}){8}",
        r"Shadow byte",
        r"[A-Z][\w ]++: ++(?:[0-9a-f]{2} ?)++$",
    ],
}

HANDLERS = (
    LogHandler("python_traceback", ["Traceback (most recent call last):"], PYTHON, _refine_python),
    LogHandler("jvm_trace", ["\tat ", "Caused by: "], JVM),
    LogHandler("native_trace", ["goroutine ", "Goroutine ", "Sanitizer: "], NATIVE),
)
