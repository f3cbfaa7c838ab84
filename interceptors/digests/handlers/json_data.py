"""JSON and JSON lines: the shape, a few samples, and the records that are odd or asked about."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from interceptors import exact_json
from interceptors.digests import signals, tables
from interceptors.digests.document import Document
from interceptors.digests.evidence import Evidence, Group
from interceptors.digests.handlers.base import FormatHandler
from interceptors.digests.long_lines import LongLines
from storage.text import to_bytes, to_text

_RECORD = re.compile(r'\s*\{\s*".*\},?$')
_JSON_LINE = re.compile(r'\s*(?:[\[\]{}],?$|\{\s*"|"(?:[^"\\]|\\.)*+"(?:: |,?$)|-?\d[\d.e+-]*,?$|\[[\d"\[-])')
_GRAVE = re.compile(
    r'"(?:level|severity|status|state|result|outcome|conclusion|action)": ?"'
    r"(?:err|fatal|crit|fail|panic|crash)"
    r'|"(?:error|exception|stack|traceback)": ?(?:"[^"]|\{"|\{$)|"(?:ok|success|passed)": ?false'
)
_WARNING = re.compile(r'"(?:level|severity)": ?"warn')
_MESSAGE = re.compile(rb'"(?:msg|message|error|event|reason)": ?"([^"]*)', re.IGNORECASE)
_MAX_FIELDS_SHOWN = 14
# Parsing is one call, which other threads wait for.
_LONGEST_PARSED = 2_000_000


def applies(document: Document) -> bool:
    return document.share_matching(_JSON_LINE) > 0.9


def weigh(document: Document) -> Evidence:
    record_lines = document.matching(_RECORD)
    by_line = len(record_lines) > len(document) / 2
    alike: dict[bytes, list[int]] = {}
    evidence = Evidence(
        groups=lambda index: _groups(document, index),
        block=lambda index: () if by_line else enclosing(document, index),
        repeats=lambda index: alike.get(_message(document, index), ()) if index in reported else (),
        focus=LongLines(document).focus,
        width=700 if by_line else 300,
    )
    reported = {index: worth for index, text in enumerate(document.lowered) if (worth := _alarm(text))}
    for index, worth in reported.items():
        alike.setdefault(_message(document, index), []).append(index)
        if len(alike[_message(document, index)]) <= 2:
            evidence.offer(index, worth)
    evidence.offer_all(signals.notable(document))

    if by_line:
        _weigh_records(document, record_lines, evidence)
    else:
        _weigh_tree(document, evidence)
    evidence.offer(len(document) - 1, 2)
    return evidence


def enclosing(document: Document, index: int) -> Iterator[tuple[int, float]]:
    """In JSON with a field to a line: the other fields of a line's object, and the keys that lead to it."""
    share, inner = 0.75, index
    for _ in range(3):
        if (outer := document.parent(inner)) is None:
            return
        depth = document.indent(inner)
        if '"' in document.bodies[outer]:
            yield outer, share * 0.7
        position = 0
        for sibling in range(outer + 1, min(outer + 200, len(document))):
            if document.indent(sibling) < depth or position == _MAX_FIELDS_SHOWN:
                break
            if document.indent(sibling) == depth and not document.bodies[sibling].endswith(tuple("{}[]")):
                yield sibling, share * 0.85**position * ('": ' in document.bodies[sibling])
                position += 1
        share, inner = share * 0.8, outer


def _alarm(lowered: str) -> float:
    return 8 if _GRAVE.search(lowered) else 4 if _WARNING.search(lowered) else 0


def _message(document: Document, index: int) -> bytes:
    match = _MESSAGE.search(document.shapes[index])
    return match[1] if match else document.shapes[index]


def _groups(document: Document, index: int) -> list[Group]:
    return [(_message(document, index), 0.6)]


def _weigh_records(document: Document, lines: list[int], evidence: Evidence) -> None:
    parsed = {index: _parse(document.lines[index].rstrip(",")) for index in lines[: tables.MAX_ROWS]}
    records = {index: record for index, record in parsed.items() if isinstance(record, dict)}
    columns, indices = _columns(list(records.values())), list(records)
    evidence.offer_all({indices[row]: worth for row, worth in tables.odd_rows(columns).items()})
    part = f" In {len(records):,} of them" if document.thinned or len(records) < len(lines) else " Fields"
    evidence.notes.append(
        f"JSON with {document.count(len(lines))} records, one to a line.{part}: {tables.describe(columns)}"
    )
    evidence.offer_all({lines[0]: 7, lines[len(lines) // 2]: 1.5, lines[-1]: 3})
    others = sorted(set(range(len(document))) - set(lines))
    for index in others[:20] + others[-5:]:  # what surrounds the records, or breaks in among them
        evidence.offer(index, 5 if len(document.bodies[index].strip()) > 2 else 0)


def _weigh_tree(document: Document, evidence: Evidence) -> None:
    evidence.offer_all({index: 4 * 0.95**index for index in range(min(25, len(document)))})
    top_level = min(filter(None, map(document.indent, range(min(len(document), 5)))), default=0)
    keys = [index for index, body in enumerate(document.bodies) if body[top_level : top_level + 1] == '"']
    evidence.offer_all({index: 4.5 * 0.96**position for position, index in enumerate(keys[:30])})
    if document.thinned:
        return
    root = _parse("\n".join(document.lines))
    path, entries = max(_collections(root, "", 4), key=lambda found: len(found[1]), default=("", []))
    if entries:
        records = [entry for entry in entries[: tables.MAX_ROWS] if isinstance(entry, dict)]
        fields = f" Fields: {tables.describe(_columns(records))}" if len(records) == len(entries) else ""
        name = path[:80] or "the whole"
        evidence.notes.append(f"JSON whose largest collection, {name}, has {len(entries):,} entries.{fields}")


def _parse(text: str) -> Any:
    try:
        return exact_json.peek(to_bytes(text)) if len(text) <= _LONGEST_PARSED else None
    except ValueError:
        return None


def _collections(value: Any, path: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list):
        yield path, value
    elif isinstance(value, dict) and len(value) > 50:
        yield path, list(value.values())
    elif isinstance(value, dict) and depth:
        for name, member in value.items():
            yield from _collections(member, f"{path}.{to_text(exact_json.dump(name))[1:-1]}", depth - 1)


def _columns(records: Sequence[dict[str, Any]]) -> dict[str, list[tables.Cell]]:
    counts = Counter(name for record in records for name in record)
    names = sorted(counts, key=lambda name: -counts[name])[: tables.MAX_COLUMNS]
    return {name: [_cell(record.get(name)) for record in records] for name in names}


def _cell(value: Any) -> tables.Cell:
    kind = type(value)
    if kind is str or kind is float or value is None:
        return value  # type: ignore[no-any-return]
    if kind is int and abs(value) < 2**53:
        return float(value)
    return to_text(exact_json.dump(value)[:200])


HANDLER = FormatHandler("json", applies, weigh)
