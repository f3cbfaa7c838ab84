"""The lines that belong with a diagnostic: its title, location, assertion, source and telling frames."""

import re
from collections.abc import Iterator

from interceptors.digests import weights
from interceptors.digests.log import Log
from interceptors.digests.roles import BOUNDARIES, LineRole

_LOCATION = re.compile(r"\w\.\w{1,6}(?::\d|\(\d|\", line \d| line \d)")
_LIBRARY = re.compile(
    r"site-packages|dist-packages|/lib/python|<frozen|node_modules|node:|<anonymous>\)|/gems/|/vendor/"
    r"|/usr/(?:lib|include|share|local|src)|/rustc/|\.cargo/|sanitizer|libc[._-]"
    r"|/src/(?:runtime|testing|reflect)/|/pkg/mod/|at (?:java|jdk|sun|scala|kotlin|junit)"
    r"|at org\.(?:junit|gradle|apache\.maven|springframework|assertj|opentest4j)"
)
_MARKED_CODE = re.compile(r"\s*+>|[^^]*+\^\W*+\w")
_CHANGE = re.compile(r"\s*+(?:E\s++)?[-+](?: ++\S|[^-+ ])")
_BEGUN = re.compile(r"\W*+(?:RUN|Running|Start)\b")
_HEADS = (LineRole.ERROR, LineRole.FAILURE, LineRole.WARNING)
_ENDS_A_BLOCK = BOUNDARIES | {*_HEADS, LineRole.TITLE}
_SOURCE = (LineRole.CODE, LineRole.BLANK)


def block_of(log: Log, head: int, heads: int = 1) -> Iterator[tuple[int, float]]:
    """Each line with its share of the worth of `head`. `heads` counts the reports that begin like it."""
    document = log.document
    for index, share in _around(log, head):
        share *= min(log.weights[index] / log.weights[head], 1)
        is_bulk = len(log.families.get(index, ())) > weights.BULK_CONTEXT_RATIO * heads
        if is_bulk and abs(index - head) > 1 and log.roles[index] is LineRole.PLAIN:
            share *= weights.BULK_CONTEXT_SCALE
        if log.roles[index] is LineRole.CODE and log.roles[index - 1] is LineRole.FRAME:
            share *= not _LIBRARY.search(document.bodies[index - 1])
        yield index, share


def _around(log: Log, head: int) -> Iterator[tuple[int, float]]:
    yield from _below(log, head)
    yield from _above(log, head)
    yield from _own_frames_far_above(log, head)
    if (parent := log.document.parent(head)) is not None and log.roles[parent] not in BOUNDARIES:
        yield parent, weights.PARENT_SHARE
    if (title := log.title_of(head)) is not None and head - title < weights.LINES_TO_TITLE:
        near = head - title < weights.NEAR_TITLE_LINES
        yield title, weights.TITLE_SHARE if near else weights.FAR_TITLE_SHARE


def _below(log: Log, head: int) -> Iterator[tuple[int, float]]:
    document, frames = log.document, _Frames(log)
    depth, introduces = document.indent(head), document.bodies[head].endswith(":")
    share, blanks, changes = weights.BELOW_SHARE, 0, 0
    for index in range(head + 1, min(head + weights.LINES_BELOW, len(document))):
        role = log.roles[index]
        if role is LineRole.BLANK:
            blanks += 1
            share *= weights.MORE_BLANKS_SCALE if blanks > 1 else weights.ONE_BLANK_SCALE
            continue
        inside, blanks = document.indent(index) > depth, 0
        if role in _ENDS_A_BLOCK:
            yield index, _share_of_report(log, head, index)
            if not (inside and role in _HEADS):
                return
        elif role is LineRole.FRAME:
            yield index, frames.share(index)
        elif _CHANGE.match(document.bodies[index]):  # however far down a diff, this is what differs
            yield index, weights.BELOW_SHARE * weights.INDENTED_SCALE**changes
            changes += 1
        else:
            introduced = inside or introduces or index == head + 1
            yield index, _share(log, index, share if introduced else share * weights.UNINTRODUCED_SCALE)
            share *= weights.INDENTED_SCALE if inside or role is LineRole.CODE else weights.UNINDENTED_SCALE


def _share_of_report(log: Log, head: int, index: int) -> float:
    """The next report usually has nothing to do with this one."""
    role = log.roles[index]
    if role is LineRole.ERROR and log.roles[head] is LineRole.FAILURE:
        return weights.REASON_SHARE
    if role is LineRole.ERROR and log.document.bodies[index].lstrip().startswith("Caused by"):
        return weights.CAUSED_BY_SHARE
    return weights.EXIT_SHARE if role is LineRole.EXIT and index - head < weights.EXIT_LINES else 0


def _above(log: Log, head: int) -> Iterator[tuple[int, float]]:
    frames, share = _Frames(log), weights.ABOVE_SHARE
    # Python prints an error's frames above it. In other languages, frames above belong to the error before.
    for index in range(head - 1, max(head - weights.LINES_ABOVE, -1), -1):
        role = log.roles[index]
        if role in _HEADS and index == head - 1 and LineRole.FRAME in log.roles[head + 1 : head + 2]:
            yield index, weights.ACTIVITY_SHARE  # the logger's own line, which says what was being done
        if role is LineRole.PASS and _BEGUN.match(log.document.bodies[index]):
            yield index, weights.ACTIVITY_SHARE  # it never ended, so this may be where it crashed
        if role in _ENDS_A_BLOCK:
            return
        if role is LineRole.FRAME:
            foreign = log.document.bodies[index].lstrip().startswith("at ")
            yield index, frames.share(index) * (weights.FOREIGN_FRAME_SCALE if foreign else 1)
        elif role is not LineRole.BLANK:
            yield index, _share(log, index, share)
        share *= weights.ABOVE_SCALE


def _own_frames_far_above(log: Log, head: int) -> Iterator[tuple[int, float]]:
    """A Python traceback can leave the project's code pages before it ends."""
    frames, bodies = _Frames(log), log.document.bodies
    for index in range(head - 1, max(head - weights.LINES_TO_TITLE, -1), -1):
        role = log.roles[index]
        quoted = 'File "' in bodies[index] if role is LineRole.FRAME else role in _SOURCE
        if role is LineRole.TITLE or not (quoted or index in log.explaining):
            return
        if role is LineRole.FRAME and (share := frames.share(index)) > weights.LIBRARY_FRAME_SHARE:
            yield index, share


def _share(log: Log, index: int, share: float) -> float:
    role, body = log.roles[index], log.document.bodies[index][:300]
    if role is LineRole.CODE and _MARKED_CODE.match(body):
        return max(share * weights.MARKED_CODE_SCALE, weights.LEAST_MARKED_CODE_SHARE)
    if role is LineRole.CODE:
        return share * weights.CODE_SCALE
    if role is LineRole.DETAIL or (_LOCATION.search(body) and not _LIBRARY.search(body)):
        return min(share + weights.LOCATION_GAIN, weights.MOST_LOCATION_SHARE)
    return min(share + weights.CHANGE_GAIN, weights.BELOW_SHARE) if _CHANGE.match(body) else share


class _Frames:
    """The project's own frames nearest the fault matter. A library's matter only if it is the very first."""

    def __init__(self, log: Log) -> None:
        self._bodies = log.document.bodies
        self._seen = 0
        self._own = 0

    def share(self, index: int) -> float:
        self._seen += 1
        body, following = self._bodies[index], self._bodies[index + 1 : index + 2]
        if not _LOCATION.search(body) and following and following[0].startswith("\t/"):
            # Go gives a frame two lines: the function, then its place.
            if _LIBRARY.search(following[0]):
                return weights.LIBRARY_FUNCTION_SHARE * (self._seen == 1)
            return weights.OWN_FUNCTION_SHARE * weights.NEXT_FRAME_SCALE**self._own
        if _LIBRARY.search(body) or not _LOCATION.search(body):
            return weights.LIBRARY_FRAME_SHARE if self._seen == 1 else 0.0
        self._own += 1
        return weights.OWN_FRAME_SHARE * weights.NEXT_FRAME_SCALE ** (self._own - 1)
