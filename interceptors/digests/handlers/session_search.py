"""Hermes's search of past sessions: the messages that answer the request, each with its session and date."""

import re
from bisect import bisect_right

from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.prose import passages
from interceptors.digests.source import Source

_SESSION = re.compile(r'\s*\{?"session_id":')
_SESSION_FACT = re.compile(r'\s*"(?:when|title|started_at)":')
_SPEECH = re.compile(r'.*"(?:content|snippet|summary|preview)": ?"')


def applies(source: Source) -> bool:
    return source.tool.endswith("session_search") and '"session_id"' in source.text


def weigh(document: Document) -> Evidence:
    sessions, spoken = document.matching(_SESSION), document.matching(_SPEECH)
    facts, speech = set(document.matching(_SESSION_FACT)), set(spoken)
    worth, focus = passages(document, spoken)

    def session_of(index: int) -> list[int]:
        if not (at := bisect_right(sessions, index)):
            return []
        start = sessions[at - 1]
        return [start, *sorted(facts.intersection(range(start, start + 8)))]

    def exchange(index: int) -> list[tuple[int, float]]:
        """A match is often the question, and what is wanted is the reply."""
        if index not in speech:
            return []
        at = bisect_right(spoken, index)
        near = dict.fromkeys(spoken[at : at + 1], 0.55) | dict.fromkeys(spoken[max(at - 2, 0) : at], 0.3)
        return [(other, share) for other, share in near.items() if session_of(other) == session_of(index)]

    evidence = Evidence(
        "session_search",
        groups=lambda index: [(document.shapes[index], 1), (bisect_right(sessions, index), 0.15)],
        needs=session_of,
        block=exchange,
        focus=focus,
        width=500,
        rest=lambda: spoken,
    )
    evidence.offer_all(worth)
    evidence.offer_all({index: 3 * 0.9**position for position, index in enumerate(sessions[:10])})
    evidence.offer_all(dict.fromkeys(spoken[:2], 2.0))
    return evidence
