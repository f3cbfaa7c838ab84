"""Turns a parsed value into tables and lines: a row for each record, and a line for each other object."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from interceptors.formats import literals
from interceptors.formats.cells import CUT_OFF, NUMBER, cell, label
from interceptors.formats.literals import MAX_DEPTH, Cut, Series
from interceptors.formats.tables import Block, Lines, Row, Table

# Fewer records than this have too little in common for a header to pay.
_LEAST_ROWS = 3
# An object with this many like members is a map from names to records, and not a record itself.
_LEAST_MAP_ROWS = 8
_LEAST_LIST_ROWS = 30
# A record that holds more records than this is a table in its own right.
_MOST_NESTED = 40
_SHORT_VALUE, _LINE_WIDTH = 120, 300
_SHORTEST_INNER_JSON = 40
_LEVELS = frozenset(["level", "levelname", "severity", "action"])
_MESSAGES = frozenset(["msg", "message", "event", "output"])


def blocks_of(value: Any, path: str = "", depth: int = 0) -> Iterator[Block]:
    """Raises ValueError if the value is nested too deeply."""
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if table := _table(value, path):
        yield table
    elif isinstance(value, dict) and value:
        yield from _members(value, path, depth)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for number, item in enumerate(value):
            name, item = _opened(f"{path}[{number}]", item)
            yield from blocks_of(item, name, depth + 1)
    elif isinstance(value, str) and len(value) > _LINE_WIDTH and "\n" in value:
        yield Lines([f'{path}: """', *value.split("\n"), '"""' + CUT_OFF * isinstance(value, Cut)])
    else:
        yield Lines([f"{path}: {cell(value)}" if path else cell(value)])


def _members(value: dict[str, Any], path: str, depth: int) -> Iterator[Block]:
    """Short members share lines, each of which begins with their path, so any line can be read alone."""
    short: list[str] = []
    long: list[tuple[str, Any]] = []
    for key, member in value.items():
        name, member = _opened(label(key), member)
        if _is_short(member):
            short.append(f"{name}: {cell(member, listed=bool(path))}")
        else:
            long.append((f"{path}.{name}" if path else name, member))
    yield Lines([f"{path}: {{{line}}}" for line in _wrapped(short)] if path else short)
    for number, (name, member) in enumerate(long):
        # An MCP result often has the same value twice, as text and as a structure.
        if number and member == long[number - 1][1]:
            yield Lines([f"{name}: the same as {long[number - 1][0]}"])
        else:
            yield from blocks_of(member, name, depth + 1)


def _wrapped(members: list[str]) -> Iterator[str]:
    line = ""
    for member in members:
        if line and len(line) + len(member) > _LINE_WIDTH:
            yield line
            line = ""
        line += f", {member}" if line else member
    if line:
        yield line


def _is_short(value: Any) -> bool:
    room, waiting = _SHORT_VALUE, [value]
    while waiting and room > 0:
        item = waiting.pop()
        room -= len(item) if isinstance(item, str | list | dict) else 4
        if room > 0 and isinstance(item, list | dict):
            waiting += chain(item, item.values()) if isinstance(item, dict) else item
    return room > 0


def _opened(name: str, value: Any) -> tuple[str, Any]:
    """A string that holds JSON is read too. Its name says so, since a program must decode it first."""
    may_be_json = isinstance(value, str) and len(value) >= _SHORTEST_INNER_JSON and value[0] in "[{"
    if may_be_json and (inner := literals.value_of(value)) is not None:
        return f"{name}(decoded)", inner
    return name, value


def _table(value: Any, path: str) -> Table | None:
    if isinstance(value, dict) and len(value) >= _LEAST_MAP_ROWS and _are_alike(list(value.values())):
        items = list(value.values())
        table = Table([{"(key)": cell(key), **_row(record)} for key, record in value.items()])
    elif isinstance(value, list) and len(value) >= _LEAST_ROWS and (listed := _list_table(value)):
        items, table = value, listed
    else:
        return None
    if sum(map(_nested_count, table.rows)) > _MOST_NESTED * len(table.rows):
        return None
    table.name = path
    table.last_is_partial = isinstance(items[-1], Cut)
    table.cut_off = isinstance(value, Cut) or table.last_is_partial
    return table


def _list_table(items: list[Any]) -> Table | None:
    if _are_records(items):
        table = _tree(items) or Table([_row(item) for item in items])
        names = {name.lower() for row in table.rows[:50] for name in row}
        table.is_event_log = isinstance(items, Series) and bool(names & _LEVELS and names & _MESSAGES)
        return table
    if all(isinstance(item, list) for item in items):
        return _grid(items)
    if len(items) >= _LEAST_LIST_ROWS:
        return Table([_row(item) if isinstance(item, dict) else {"(value)": cell(item)} for item in items])
    return None


def _are_records(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(item, dict) for item in items)


def _are_alike(items: list[Any]) -> bool:
    if not _are_records(items):
        return False
    names = Counter(chain.from_iterable(items))
    return 2 * sum(count for count in names.values() if 2 * count > len(items)) > names.total()


def _grid(rows: list[list[Any]]) -> Table:
    """A sheet's values, or a query's tuples. The first row is a header only if it is clearly no record."""
    head, body = rows[0], rows[1:]
    is_header = (
        all(type(name) is str and name and "@" not in name and not NUMBER.search(name[:1]) for name in head)
        and len(set(head)) == len(head) >= max(map(len, body))
        and any(all(_is_figure(row[at]) for row in body if at < len(row)) for at in range(len(body[0])))
    )
    names = list(map(label, head)) if is_header else [f"[{at}]" for at in range(max(map(len, rows)))]
    return Table([dict(zip(names, map(cell, row), strict=False)) for row in (body if is_header else rows)])


def _is_figure(value: Any) -> bool:
    return isinstance(value, str) and bool(NUMBER.search(value[:2]))


def _tree(records: list[dict[str, Any]]) -> Table | None:
    """Folders, threads and the like, whose records hold more of their own kind."""
    lists = ((each, name, value) for each in records for name, value in each.items() if _are_records(value))
    branches = next((name for record, name, value in lists if {*value[0], name} == record.keys()), None)
    if branches is None:
        return None
    table, waiting = Table([], branches=branches), [(record, 0) for record in reversed(records)]
    while waiting:
        record, depth = waiting.pop()
        if _are_records(children := record.get(branches, [])):
            waiting += [(child, depth + 1) for child in reversed(children)]
            record = {name: value for name, value in record.items() if name != branches}
        table.rows.append(_row(record))
        table.depths.append(depth)
    return table


def _row(record: dict[str, Any], depth: int = 0, prefix: str = "", *, nested: bool = False) -> Row:
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    row: Row = {}
    for key, member in record.items():
        name, value = _opened(prefix + label(key), member)
        if isinstance(value, dict) and value:
            row |= _row(value, depth + 1, f"{name}.", nested=nested)
        elif _are_records(value):
            row[name] = [_row(item, depth + 1, nested=True) for item in value]
        else:
            row[name] = cell(value, listed=nested)
    return row


def _nested_count(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, list))
