"""An output that was read as data: its tables, and the lines around them."""

import operator
from collections.abc import Sequence
from itertools import pairwise

from interceptors.digests import relevance, wording
from interceptors.digests.dense.markup import without_markup
from interceptors.digests.dense.room import Room, shares
from interceptors.digests.dense.table_form import Gap, TableForm
from interceptors.digests.roles import GRAVE
from interceptors.digests.source import Digest, Frame, Source
from interceptors.digests.vocabulary import Vocabulary
from interceptors.formats import notices
from interceptors.formats.cells import clipped
from interceptors.formats.tables import Block, Lines, Table, joined

HANDLER = "data"

# In less room than this, a table would be all title and legend. It can be read by its rows' numbers instead.
_LEAST_TABLE_ROOM = 1200
_LEAST_LINE_WIDTH = 400
_LINES_JUDGED, _LINES_PICKED = 15_000, 50
_LONGEST_FIELD = 80
_FOOTING_ROOM = 650

_Form = TableForm | Lines


def complete(blocks: Sequence[Block], source: Source, frame: Frame) -> Digest | None:
    """None if that takes more than the room."""
    return _complete([_form(block, source) for block in blocks], source, frame)


def fitted(blocks: Sequence[Block], source: Source, frame: Frame) -> Digest | None:
    """None where a log's digest is the better one, or where the room is too small for any row."""
    plain = [without_markup(block) if isinstance(block, Table) else block for block in blocks]
    but = " but the HTML tags of a column" if any(map(operator.is_not, plain, blocks)) else ""
    forms = [_form(block, source) for block in plain]
    if whole := _complete(forms, source, frame, but):
        return whole
    if any(isinstance(block, Table) and block.is_event_log for block in blocks):
        return None
    size = wording.counted(len(source.text), "character")
    heading = wording.heading(f"({size}), and says below what it left out", source, frame)
    room = Room(frame.room - frame.cost(heading) - min(_FOOTING_ROOM, frame.room // 3), frame.cost)
    forms = _with_few_tables(forms, room)
    needs = [room.size + 1 if _least_size(form) > room.size else room.cost(_whole(form)) for form in forms]
    lines, gaps = [heading], []
    for form, need, share in zip(forms, needs, shares(needs, room.size), strict=True):
        if need <= share:
            lines += _whole(form)
        elif isinstance(form, Lines):
            lines += _some_lines(form.lines, source, room.of(share))
        else:
            drawn, gap = form.fitted(room.of(share))
            lines += drawn
            gaps.append(gap)
    text = "\n".join([*lines, _footing(gaps, source, frame)])
    return Digest(text, HANDLER) if frame.cost(text) <= frame.room else None


def _complete(forms: Sequence[_Form], source: Source, frame: Frame, but: str = "") -> Digest | None:
    if sum(map(_least_size, forms)) > frame.room:
        return None
    heading = wording.heading(f"by laying its data out densely, and left nothing out{but}", source, frame)
    text = "\n".join([heading, *(line for form in forms for line in _whole(form))])
    return Digest(text, HANDLER, complete=True) if frame.cost(text) <= frame.room else None


def _form(block: Block, source: Source) -> _Form:
    return block if isinstance(block, Lines) else TableForm(block, source)


def _whole(form: _Form) -> list[str]:
    return form.lines if isinstance(form, Lines) else form.whole


def _least_size(form: _Form) -> int:
    return sum(map(len, form.lines)) if isinstance(form, Lines) else form.least_size


def _with_few_tables(forms: Sequence[_Form], room: Room) -> list[_Form]:
    """Once the room is used up, each further table becomes one line which says that it was omitted."""
    kept: list[_Form] = []
    left = room.size * 3 // 4
    for form in forms:
        left -= min(_least_size(form) + 200, _LEAST_TABLE_ROOM)
        if isinstance(form, TableForm) and left < 0 and len(kept) > 1:
            rows = wording.span(form.table.first, form.table.last, "row")
            form = Lines([f"[{form.table.name}: {rows} omitted]"])
        kept.append(form)
    return list(joined(kept))


def _some_lines(lines: Sequence[str], source: Source, room: Room) -> list[str]:
    scores = relevance.scores(relevance.terms_of(source), [line.lower() for line in lines])
    asked = sorted(scores, key=lambda index: (-scores[index], index))[:_LINES_PICKED]
    role = Vocabulary().role
    grave = [index for index, line in enumerate(lines[:_LINES_JUDGED]) if role(line) in GRAVE][:_LINES_PICKED]
    first = [*notices.status_lines(lines), *grave, *asked]
    order = list(dict.fromkeys([*first, *range(min(len(lines), room.size))]))
    width = max(room.size * 3 // 4 // len(lines), min(_LEAST_LINE_WIDTH, room.size // 2))

    def draw(count: int) -> list[str]:
        drawn = []
        for before, index in pairwise([-1, *sorted(order[:count]), len(lines)]):
            drawn += [f"[{wording.counted(index - before - 1, 'line')} omitted]"] * (index > before + 1)
            drawn += [clipped(line, width) for line in lines[index : index + 1]]
        return drawn

    return draw(room.most(0, len(order), draw) or 0)


def _footing(gaps: Sequence[Gap], source: Source, frame: Frame) -> str:
    fields = [name for gap in gaps[:1] for name in gap.fields if len(name) <= _LONGEST_FIELD]
    if not fields:
        return wording.footing(frame, 1, min(source.text.removesuffix("\n").count("\n") + 1, 200))
    call = wording.footing(frame, gaps[0].first, gaps[0].last, fields)
    return f"{call} Fields can be any of the columns, and with them the lines count rows."
