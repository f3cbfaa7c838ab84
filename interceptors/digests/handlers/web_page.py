"""Web pages and all other text: the outline, the passages that answer the request, and then the start."""

import re
from bisect import bisect_right

from interceptors.digests import relevance, signals
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.prose import passages

_HEADING = re.compile(r"(#{1,6}) \S|==> .* <==$")
_LINK = r"\[[^\[\]]*+\]\([^)]*+\)"
_LINKS = re.compile(rf"(?:(?!{_LINK})\W)*+(?:{_LINK}|\W)++$")
_OUTLINE_CHARACTERS = 1600


def weigh(document: Document) -> Evidence:
    headings, fenced = [], False
    for index, line in enumerate(document.lines):
        fenced ^= line.startswith("```")
        if not fenced and _HEADING.match(line):
            headings.append(index)
    skipped = {*headings, *document.matching(_LINKS)}
    body = [index for index, line in enumerate(document.lines) if line and index not in skipped]
    worth, focus = passages(document, body)
    on_topic = relevance.scores(document.terms, [document.lowered[index] for index in headings])
    minority = signals.minority(document)

    def section(index: int) -> int:
        return bisect_right(headings, index) - 1

    def neighbours(index: int) -> list[tuple[int, float]]:
        if index in skipped:
            return []
        at = bisect_right(body, index)
        leads_in = document.lines[index].endswith(":") or len(document.lines[index]) < 100
        after = [(other, (0.65 if leads_in else 0.3) * 0.8**n) for n, other in enumerate(body[at : at + 5])]
        near = [*after, *((other, 0.25) for other in body[max(at - 2, 0) : at])]
        return [(other, share) for other, share in near if section(other) == section(index)]

    evidence = Evidence(
        "web_page",
        groups=lambda index: [] if index in minority else [(section(index), 0.1)],
        needs=lambda index: headings[max(section(index), 0) : section(index) + 1],
        block=neighbours,
        focus=focus,
        width=650,
        rest=lambda: [*body, *range(len(document))],
    )
    for index in body:
        topic = on_topic.get(section(index), 0)
        evidence.offer(index, worth.get(index, 0) * (1 + topic) + 2 * min(topic, 1.5))
    evidence.offer_all(minority)
    _offer_outline(document, headings, evidence)
    evidence.offer_all({index: 4 * 0.7**position for position, index in enumerate(body[:4])})
    firsts = {section(index): index for index in reversed(body)}
    evidence.offer_all(dict.fromkeys(firsts.values(), 1.3))
    return evidence


def _offer_outline(document: Document, headings: list[int], evidence: Evidence) -> None:
    """The upper levels first, as far as the outline's share of the room goes."""
    lines, size = document.lines, 0
    for index in sorted(headings, key=lambda index: len(lines[index]) - len(lines[index].lstrip("#"))):
        size += len(lines[index]) + 28
        evidence.offer(index, 4 if size <= _OUTLINE_CHARACTERS else 0)
