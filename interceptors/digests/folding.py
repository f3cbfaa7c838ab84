"""Where folding repeats makes everything fit, nothing needs choosing."""

from collections.abc import Iterable

from interceptors.digests.document import Document
from interceptors.digests.evidence import LEAST_WORTH, Evidence
from interceptors.digests.sheet import Sheet

# A line's number and line break, and the marks for a count and a gap after it.
_LINE_COST, _FOLD_COST = 8, 45
_PADDING = b"\0 _=-"
_WHOLE_LINE = (0, 10**9)


def show_everything(sheet: Sheet) -> bool:
    """Every line, or else every different line with a count. False, and the sheet spoilt, if neither fits."""
    document = sheet.document
    if not document.thinned and sum(map(len, document.lines)) + _LINE_COST * len(document) <= sheet.room:
        return sheet.add(dict.fromkeys(range(len(document)), _WHOLE_LINE))
    if _size(document, (lines[0] for lines in document.by_shape.values()), sheet.room) > sheet.room:
        return False
    same: dict[str, list[int]] = {}
    for index, body in enumerate(document.bodies):
        same.setdefault(body, []).append(index)
    if _size(document, (lines[0] for lines in same.values()), sheet.room) > sheet.room:
        return False
    ending = {len(document) - 1: _WHOLE_LINE}
    return all(
        sheet.add({lines[0]: _WHOLE_LINE}, lines[0], lines) for body, lines in same.items() if body
    ) and sheet.add(ending)


def offer_every_shape(evidence: Evidence, sheet: Sheet) -> None:
    """If lines that differ only in their numbers fold into the room, each kind is worth showing once."""
    document = sheet.document
    if len(document.by_shape) > sheet.room / _LINE_COST:
        return
    merged: dict[bytes, list[int]] = {}
    for shape, lines in document.by_shape.items():
        merged.setdefault(shape.translate(None, _PADDING), []).extend(lines)
    groups = {lines[0]: sorted(lines) for lines in merged.values() if document.bodies[lines[0]]}
    if (
        _size(document, groups, sheet.room) + _FOLD_COST * sum(len(lines) > 1 for lines in groups.values())
        > sheet.room
    ):
        return
    # A passage that repeats is counted once, under its last line.
    continued = {
        first
        for first, lines in groups.items()
        if len(lines) > 1 and len(groups.get(first + 1, ())) > len(lines) / 2
    }
    counted = evidence.repeats
    evidence.repeats = lambda index: counted(index) or (() if index in continued else groups.get(index, ()))
    for first, lines in groups.items():
        evidence.offer(first, 5 * LEAST_WORTH)
        if continued.isdisjoint([first, first - 1]):
            evidence.offer(lines[-1], 1.5 * LEAST_WORTH)  # where a series ended


def _size(document: Document, indices: Iterable[int], enough: int) -> int:
    """It stops counting once past `enough`."""
    size = 0
    for index in indices:
        size += len(document.lines[index]) + _LINE_COST
        if size > enough:
            break
    return size
