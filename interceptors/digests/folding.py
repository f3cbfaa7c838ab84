"""Where folding repeats makes everything fit, nothing needs choosing."""

from interceptors.digests import weights
from interceptors.digests.evidence import Evidence
from interceptors.digests.sheet import Sheet

# A line's number and line break, and the marks for a count and a gap after it.
_LINE_COST, _FOLD_COST = 8, 45
_PADDING = b"\0 _=-"
_WHOLE_LINE = (0, 10**9)


def show_everything(sheet: Sheet) -> bool:
    """Shows every line, or each different line with a count. If neither fits, discard the sheet."""
    document = sheet.document
    if not document.thinned and sum(map(len, document.lines)) + _LINE_COST * len(document) <= sheet.room:
        return sheet.add(dict.fromkeys(range(len(document)), _WHOLE_LINE))
    same: dict[str, list[int]] = {}
    size = 0
    for index, body in enumerate(document.bodies):
        if body not in same:
            size += len(document.lines[index]) + _LINE_COST
            if size > sheet.room:
                return False
        same.setdefault(body, []).append(index)
    fits = all(sheet.add({lines[0]: _WHOLE_LINE}, lines[0], lines) for body, lines in same.items() if body)
    return fits and sheet.add({len(document) - 1: _WHOLE_LINE})


def offer_every_shape(evidence: Evidence, sheet: Sheet) -> None:
    """If lines that differ only in their numbers fold into the room, each kind is worth showing once."""
    document = sheet.document
    if len(document.by_shape) > sheet.room / _LINE_COST:
        return
    merged: dict[bytes, list[int]] = {}
    size = 0
    for shape, lines in document.by_shape.items():
        alike = merged.setdefault(shape.translate(None, _PADDING), [])
        if not alike and document.bodies[lines[0]]:
            size += len(document.lines[lines[0]]) + _LINE_COST
            if size > sheet.room:
                return
        alike += lines
    groups = {lines[0]: sorted(lines) for lines in merged.values() if document.bodies[lines[0]]}
    repeated = {first: len(lines) for first, lines in groups.items() if len(lines) > 1}
    if size + _FOLD_COST * len(repeated) > sheet.room:
        return
    # A passage that repeats is counted once, under its last line.
    continued = {first for first, count in repeated.items() if len(groups.get(first + 1, ())) > count / 2}
    counted = evidence.repeats
    evidence.repeats = lambda index: counted(index) or (() if index in continued else groups.get(index, ()))
    for first, lines in groups.items():
        evidence.offer(first, weights.EVERY_SHAPE_WORTH)
        if continued.isdisjoint([first, first - 1]):
            evidence.offer(lines[-1], weights.END_OF_SERIES_WORTH)
