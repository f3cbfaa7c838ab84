"""Digests: what stands in for a large result. Each is a pure function of its input.

Data gets a dense form, from `dense`, and a mid-sized run loses its noise, in `trimming`. All else gets
numbered excerpts. For those a text becomes a `Document`. A format's handler, or else the general engine with
the help of any log handlers, says what its lines are worth: the `Evidence`. A `Selection` puts the best on a
`Sheet`.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

from interceptors.digests import folding, general, wording
from interceptors.digests.document import Document
from interceptors.digests.evidence import GENERAL, Evidence
from interceptors.digests.handlers import diff, read_log, session_search, snapshot, web_page
from interceptors.digests.log import Log
from interceptors.digests.roles import SUMMARIES, LineRole
from interceptors.digests.selection import Selection
from interceptors.digests.sheet import Sheet
from interceptors.digests.source import Digest, Frame, Source
from interceptors.formats.html_text import page_text

log = logging.getLogger(__name__)

_Weigh = Callable[[Document], Evidence]


def of_any_text(source: Source, frame: Frame) -> Digest:
    """By the general engine alone."""
    return _excerpts(source, frame, lambda document: general.weigh(Log(document)))


def of_log(source: Source, frame: Frame) -> Digest:
    return _excerpts(source, frame, lambda document: general.weigh(read_log(document)))


def of_diff(source: Source, frame: Frame) -> Digest:
    return _excerpts(source, frame, lambda document: diff.weigh(document, frame.room), folds=False)


def of_text(source: Source, frame: Frame) -> Digest:
    """For a page, a browser's snapshot, or other text that is read and is no log."""
    weigh = next((each.weigh for each in (session_search, snapshot) if each.applies(source)), web_page.weigh)
    return _excerpts(source, frame, weigh)


def of_html(source: Source, frame: Frame) -> Digest:
    text = "\n".join(page_text(source.text))
    whole = f"{wording.heading('to the text and links of its HTML', source, frame)}\n{text}"
    if frame.cost(whole) <= frame.room:
        return Digest(whole, "html", complete=True)
    return replace(of_text(replace(source, text=text, is_page_text=True), frame), handler="html")


def reports_a_run(source: Source) -> bool:
    """Whether the engine knows much of the text, or its ending, as what programs print when they run."""
    return read_log(Document(source)).is_a_run()


def has_a_verdict(source: Source) -> bool:
    """Whether it names a failed test, or sums up tests or problems."""
    return bool(Log(Document(source)).lines_with(LineRole.FAILURE, *SUMMARIES))


def _excerpts(source: Source, frame: Frame, weigh: _Weigh, *, folds: bool = True) -> Digest:
    document = Document(source)
    sheet = Sheet(document, frame)
    if folds and folding.show_everything(sheet):
        return Digest(sheet.render(), GENERAL)
    try:
        return _fill(Sheet(document, frame), weigh(document))
    except Exception:
        log.exception("a digest handler failed, so the general engine takes over")
    return _fill(Sheet(document, frame), general.weigh(Log(document)))


def _fill(sheet: Sheet, evidence: Evidence) -> Digest:
    folding.offer_every_shape(evidence, sheet)
    Selection(evidence, sheet).fill()
    return Digest(sheet.render(), evidence.handler)
