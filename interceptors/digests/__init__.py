"""Digests: numbered excerpts that stand in for an oversized result. Each is a pure function of its input.

A text becomes a `Document`. A format handler, or else the general engine with the help of any log
handlers, says what its lines are worth: the `Evidence`. A `Selection` puts the best on a `Sheet`.
"""

import logging
from dataclasses import dataclass

from interceptors.digests import folding, general
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.handlers import format_handler, log_handlers
from interceptors.digests.log import Log
from interceptors.digests.selection import Selection
from interceptors.digests.sheet import Sheet
from interceptors.digests.source import Frame, Source

log = logging.getLogger(__name__)

GENERAL = "general"


@dataclass(frozen=True, slots=True)
class Digest:
    text: str
    handler: str
    """The format's handler, or the log handler that had most to say."""


def digest(source: Source, frame: Frame, *, handlers: bool = True) -> Digest:
    document = Document(source)
    sheet = Sheet(document, frame)
    if folding.show_everything(sheet):
        return Digest(sheet.render(), GENERAL)
    if handlers:
        try:
            name, evidence = _handled(document)
            return Digest(_fill(evidence, document, frame), name)
        except Exception:
            log.exception("a digest handler failed, so the general engine takes over")
    return Digest(_fill(general.weigh(Log(document)), document, frame), GENERAL)


def _handled(document: Document) -> tuple[str, Evidence]:
    if whole := format_handler(document):
        return whole.name, whole.weigh(document)
    helpers = log_handlers(document)
    run = Log(document, [handler.rules for handler in helpers])
    for handler in helpers:
        handler.refine(run)
    busiest = max(helpers, key=lambda handler: run.rules_used[handler.rules], default=None)
    return busiest.name if busiest and run.rules_used[busiest.rules] else GENERAL, general.weigh(run)


def _fill(evidence: Evidence, document: Document, frame: Frame) -> str:
    sheet = Sheet(document, frame)
    folding.offer_every_shape(evidence, sheet)
    Selection(evidence, sheet).fill()
    return sheet.render()
