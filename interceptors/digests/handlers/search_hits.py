"""Search hits: where they are, each different one once, definitions first. No hit is merged with another."""

import re
from collections import Counter

from interceptors.digests import signals
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence
from interceptors.digests.handlers.base import FormatHandler, path_end
from interceptors.outputs import shell
from storage.text import to_bytes

_SEARCH_TOOL = re.compile(r"(?:^|_)(?:search_files|grep|ripgrep|code_search|search_code)$", re.IGNORECASE)
_SEARCH_COMMAND = re.compile(r"(?:^|[;&(]\s*)(?:git )?(?:[ef]?grep|rg|ag|ack)\s")
_HITS = (
    re.compile(r'\s*\{"path": ?"(?P<path>[^"]*)", ?"line": ?\d+, ?"content": ?"(?P<text>.*)'),
    re.compile(r"(?P<path>\d*+[^\s:\d][^\s:]*)(?::\d+:|-\d+-|:)(?P<text>.*)"),
    re.compile(r"\s*\d+[:-](?P<text>.*)"),  # under a line that names the file
)
_DEFINITION = re.compile(
    r"\s*(?:(?:export|pub(?:\(\w+\))?|public|private|static|async|default) )*"
    r"(?:def|class|function|func|fn|type|struct|interface|enum|trait|impl|module|#define)\b|.*<- function"
)
_FILES_LISTED = 12


def _layout(document: Document) -> re.Pattern[str] | None:
    source = document.source
    if _SEARCH_TOOL.search(source.tool) or _SEARCH_COMMAND.search(
        shell.command_of(dict(source.arguments))[:2000]
    ):
        sample = [line[:500] for line in document.lines[:: len(document) // 40 + 1]]
        for layout in _HITS:
            if sum(1 for line in sample if layout.match(line)) > 0.6 * len(sample):
                return layout
    return None


def weigh(document: Document) -> Evidence:
    layout = _layout(document) or _HITS[1]
    paths: dict[int, str] = {}
    wording: dict[int, bytes] = {}
    headings: dict[int, int] = {}
    definitions, heading = [], 0
    for index, line in enumerate(document.lines):
        if hit := layout.match(line[:500]):
            paths[index] = hit.groupdict().get("path") or document.lines[heading].strip()
            wording[index] = b" ".join(to_bytes(hit["text"]).translate(None, b"0123456789").split())
            headings |= {} if "path" in layout.groupindex else {index: heading}
            definitions += [index] if _DEFINITION.match(hit["text"]) else []
        elif line.strip("- "):
            heading = index
    same: dict[bytes, list[int]] = {}
    for index, text in wording.items():
        same.setdefault(text, []).append(index)

    per_file = Counter(paths.values())
    listed = ", ".join(f"{path_end(path)} {count}" for path, count in per_file.most_common(_FILES_LISTED))
    counts = f"{document.count(len(paths))} lines in {len(per_file):,} files"
    evidence = Evidence(
        groups=lambda index: (
            [(wording[index], 1.5), (paths[index], 0.3), (wording[index][:4], 0.05)] if index in paths else []
        ),
        needs=lambda index: [headings[index]] if index in headings else [],
        repeats=lambda index: same[wording[index]] if index in paths else (),
        notes=[f"Search hits: {counts}. Most are in: {listed}"],
        width=220,
    )
    commonest = sorted(same.values(), key=lambda lines: -len(lines))
    evidence.offer_all({lines[0]: 1.5 + min(len(lines), 10) / 10 for lines in commonest})
    first_in_file = {path: index for index, path in reversed(paths.items())}
    evidence.offer_all(dict.fromkeys(first_in_file.values(), 1.4))
    evidence.offer_all(dict.fromkeys(definitions, 9 / max(len(definitions) / 4, 1) ** 0.5))
    evidence.offer_all(signals.notable(document), 1.3)
    evidence.offer_all({0: 3, len(document) - 1: 3})
    return evidence


HANDLER = FormatHandler("search_hits", lambda document: _layout(document) is not None, weigh)
