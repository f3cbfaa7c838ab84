"""Which of a table's columns and rows to keep, when there is no room for all."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice

from interceptors.digests import relevance
from interceptors.digests.dense.layout import Column, Placing
from interceptors.digests.grouping import grouped
from interceptors.digests.outliers import MIN_SAMPLE, extremes
from interceptors.formats.cells import NUMBER
from interceptors.formats.tables import Table, values_of

# A column's use is 1 unless one of these applies. Columns are kept in the order of their use for their size.
# A row that can't be told from the others is of no use at all, so what names a record comes first.
_IDENTIFYING_USE = 4.0
# The user or the call named it. A name that was only partly said gets that part of the gain.
_ASKED_GAIN = 5.0
# Markup, hashes and links that repeat another column are written for programs.
_MECHANICAL_USE = 0.1
# Columns of this use are given up only after rows are, unless their values are long.
ESSENTIAL_USE, LONGEST_ESSENTIAL = 3.0, 120

_SAMPLE = 30
_IDENTIFYING = re.compile(r"(?i)(?:^|[\W_])(?:id|key|name|title|e?mail|path|number|sku|status|state)\W*$")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_MECHANICAL = re.compile(r"</\w+>|[0-9a-f]{32}|[\w+/=]{60}")
# A state that says so, or a text with an error in its first lines.
ALARM = re.compile(
    r"(?i:err|fatal|crit|fail|panic|crash)\w{0,16}$|.{0,300}?(?:\b(?:ERROR|FATAL|FAILED)\b|(?:[Ee]rror|Exception):)"
)
# A state is rare if at most one row in so many has it, and the column has few states.
_RARE_ONE_IN, _MOST_STATES = 10, 30
# Some countries write a thousand as 1.000, so such a column may not mean what it seems to.
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")
_EMPTY = frozenset(["", '""', "null", "None", "NULL", "NA", "N/A"])
_LISTED_STATES, _LONGEST_STATE = 8, 40


def uses(columns: Sequence[Column], asked: str) -> dict[Column, float]:
    """`asked` is the request and the call's arguments."""
    words = {_stem(word) for word in _WORD.findall(f"{asked} {asked.replace('-', '')}")}
    varying = [column for column in columns if column.placing is Placing.IN_ORDER]
    keys = [each for each in varying[:_SAMPLE] if _IDENTIFYING.search(each.name) or "slug" in each.name]
    found = {}
    for column in columns:
        own = _WORD.findall(column.name.rpartition(".")[2]) or [""]
        use = 1 + _ASKED_GAIN * (sum(_stem(word) in words for word in own) / len(own)) ** 2
        if column in varying[:1] or (column.label == column.name and _IDENTIFYING.search(column.name)):
            use *= _IDENTIFYING_USE / (1 + column.name.count(".")) ** 0.25
        found[column] = use * (_MECHANICAL_USE if is_mechanical(column, keys) else 1)
    return found


def is_mechanical(column: Column, keys: Sequence[Column] = ()) -> bool:
    sample = [(index, value[:2000]) for index, value in islice(column.values.items(), _SAMPLE)]
    links = [(index, value) for index, value in sample if "://" in value[:12]]
    others = (key.values for key in keys if key is not column)
    derived = (sum(values.get(index, "\0") in link for index, link in links) for values in others)
    encoded = sum(bool(_MECHANICAL.search(value)) for _, value in sample)
    return 2 * max([encoded, *derived]) > len(sample)


def asked_rows(table: Table, terms: Sequence[str]) -> dict[int, float]:
    texts = [" ".join([value for _, value in values_of(row)]).lower() for row in table.rows]
    telling = [term for term in terms if 2 * sum(term in text for text in texts[:200]) < len(texts[:200])]
    return relevance.scores(telling, texts)


def odd_rows(table: Table) -> list[int]:
    """The rows that break a column's pattern. The fewer that break it in one way, the earlier they come."""
    columns = grouped(
        (name, (at, text)) for at, row in enumerate(table.rows) for name, text in values_of(row)
    )
    groups = [rows for cells in columns.values() for rows in _exceptions(cells, len(table.rows)) if rows]
    return list(dict.fromkeys(index for rows in sorted(groups, key=len) for index in rows))


def summary(column: Column) -> str:
    """Its few states with their counts, or its range. Nothing where a value could be read in two ways."""
    counts = Counter(column.values.values())
    if len(counts) <= _LISTED_STATES and max(map(len, counts)) <= _LONGEST_STATE:
        return ", ".join(f"{value or '(empty)'} ×{count:,}" for value, count in counts.most_common())
    numbers = [value for value in counts if value not in _EMPTY]
    if not all(map(_PLAIN_NUMBER.fullmatch, numbers)):
        return ""
    dotted = [number for number in numbers if "." in number]
    if len(dotted) < len(numbers) and dotted and all(map(_MAYBE_THOUSANDS.fullmatch, dotted)):
        return ""
    return f"{min(numbers, key=Decimal)} to {max(numbers, key=Decimal)}" if numbers else ""


def _exceptions(cells: Sequence[tuple[int, str]], row_count: int) -> Iterator[list[int]]:
    if len(cells) * _RARE_ONE_IN * 5 <= row_count:
        yield [index for index, _ in cells]  # Hardly any row has this field at all.
    if len(cells) < MIN_SAMPLE:
        return
    by_value = grouped((value, index) for index, value in cells)
    yield from _rare_states(by_value, len(cells))
    figures = {value: float(text) for value in by_value if NUMBER.fullmatch(text := value.strip('"'))}
    if 2 * len(figures) > len(by_value):
        numbers = [(index, figures[value]) for index, value in cells if value in figures]
        yield [numbers[at][0] for at in extremes([number for _, number in numbers])]
        if (len(cells) - len(numbers)) * _RARE_ONE_IN <= len(cells):
            yield [index for index, value in cells if value not in figures]
    elif 0 < len(cells) - len(by_value) <= 3:
        yield [index for index, value in cells if len(by_value[value]) > 1]  # An id is used twice.


def _rare_states(by_value: Mapping[str, list[int]], count: int) -> Iterator[list[int]]:
    largest = max(map(len, by_value.values()))
    is_category = len(by_value) <= min(_MOST_STATES, count // 4) or 2 * largest > count
    for value, rows in by_value.items():
        is_rare = len(rows) * _RARE_ONE_IN <= count and 4 * len(rows) <= largest
        if (is_category and is_rare) or (2 * len(rows) < count and ALARM.match(value)):
            yield rows
    if not is_category and largest * _RARE_ONE_IN > count:
        yield from (by_value.get(value, []) for value in sorted(_EMPTY))


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")[:6]
