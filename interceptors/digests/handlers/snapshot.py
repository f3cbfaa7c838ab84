"""Browser snapshots: what the page is telling the user, and the controls, with the refs that act on them."""

import re

from interceptors.digests import signals
from interceptors.digests.document import JUDGED_WIDTH, Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.grouping import grouped
from interceptors.digests.source import Source

_NODE = re.compile(r"""\s*(?:- '?|uid=\S+ |\[\d+\] ?)(?P<role>/?[A-Za-z]+)(?: "(?P<name>[^"]*)")?""")
_REF = re.compile(r"\[ref=|\buid=|@e\d")
_URGENT = re.compile(
    r"\s*- '?(?:alert|alertdialog|dialog|status)\b|.*\[(?:invalid|aria-invalid|active|focused)\b"
)
_UNUSUAL_STATE = re.compile(r"\[(?:disabled|required|busy)")
_WORTH = {
    "searchbox": 5.0, "textbox": 4.5, "heading": 4.0, "button": 4.0, "combobox": 4.0, "checkbox": 3.5,
    "spinbutton": 3.5, "switch": 3.5, "tab": 3.5, "radio": 3.0, "slider": 3.0, "menuitem": 2.5, "link": 2.4,
    "columnheader": 2.0,
}  # fmt: skip
_BARE_NODE = re.compile(r"\s*- (?:generic|img|list|listitem|group)(?: \[[^\]]*\])*:?$")
_PAGE_FACT = re.compile(r"\W*Page (?:URL|Title):")


def applies(source: Source) -> bool:
    lines = source.text[:20_000].split("\n") if _REF.search(source.text, 0, 5000) else []
    return sum(map(bool, map(_NODE.match, lines))) > 0.6 * len(lines)


def weigh(document: Document) -> Evidence:
    nodes = {index: node for index, node in enumerate(map(_NODE.match, document.lines)) if node}
    kind_of = {
        index: (node["role"], re.sub(r"\d+", "", (node["name"] or "")[:JUDGED_WIDTH]))
        for index, node in nodes.items()
    }
    same = grouped((kind, index) for index, kind in kind_of.items())
    urgent = set(document.matching(_URGENT))
    ordinary = {index: kind for index, kind in kind_of.items() if index not in urgent}

    def around(index: int) -> list[tuple[int, float]]:
        """A message often stands beside or under its control, and a control needs its group's name."""
        near = []
        if (parent := document.parent(index)) in nodes and parent is not None and nodes[parent]["name"]:
            near.append((parent, 0.6))
        if index in urgent:
            for step, other in enumerate(range(index + 1, min(index + 12, len(document)))):
                if step and document.indent(other) <= document.indent(index):
                    break
                near.append((other, 0.9 * 0.9**step))
        return near

    evidence = Evidence(
        "browser_snapshot",
        groups=lambda index: [(kind, 1), (kind[0], 0.03)] if (kind := ordinary.get(index)) else [],
        block=around,
        repeats=lambda index: same[kind] if (kind := ordinary.get(index)) and kind[1] else (),
        width=200,
        rest=lambda: (index for index, line in enumerate(document.lines) if not _BARE_NODE.match(line)),
    )
    for (role, _), lines in same.items():
        evidence.offer_all(dict.fromkeys(lines[:2], _WORTH.get(role, 0)))
    stated = [index for index in nodes if _UNUSUAL_STATE.search(document.bodies[index])]
    evidence.offer_all(dict.fromkeys(stated[:8], 5.0))
    evidence.offer_all(signals.notable(document), 1.2)
    evidence.offer_all(dict.fromkeys([*sorted(urgent)[:20], *document.matching(_PAGE_FACT)], 11.0))
    return evidence
