"""Recognises a history that an earlier request held. Comparing it costs a hundredth of parsing it again."""

import os
import re
from dataclasses import dataclass, replace

from interceptors.dialects.entries import Entries, Entry, entries_in
from interceptors.wire import exact_json
from interceptors.wire.payload import Payload, read_payload
from storage.recent import Recent

# About fifteen conversations of a megabyte each. One that has dropped out is only parsed again.
_MEMORY_BYTES = 32 * 2**20
_LARGEST_HISTORY = _MEMORY_BYTES // 4
_SMALLEST_HISTORY = 8192
_ENTRY_BYTES = 2000
_SAMPLE_BYTES = 1024
_OPENING = re.compile(rb'"(messages|input)"[ \t\r\n]*:[ \t\r\n]*(\[)[ \t\r\n]*')
_SEPARATOR = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
# Hermes's tools may come first. Looking further would hold up the event loop.
_OPENING_WITHIN = 256 * 1024
# It stands in for the known entries while the rest of a body is parsed. No client can guess it.
_STAND_IN = b'"%b"' % os.urandom(16).hex().encode()

_Key = tuple[str, int, bytes]


@dataclass(frozen=True, slots=True)
class Recognised:
    """A body, and the run of entries in it that needs no parsing."""

    caller: str
    body: bytes
    field: str = ""
    """The member that seems to hold a history."""
    bracket: int = 0
    start: int = 0
    end: int = 0
    entries: tuple[Entry, ...] = ()
    key: _Key | None = None

    @property
    def unknown_bytes(self) -> int:
        return len(self.body) - (self.end - self.start)


class ResentHistories:
    """A history is filed under a sample of its bytes, taken deep enough to lie past the system prompt."""

    def __init__(self) -> None:
        self._known: Recent[_Key, list[Entry]] = Recent(_MEMORY_BYTES, _weight)

    def recognise(self, caller: str, body: bytes) -> Recognised:
        opening = _OPENING.search(body, 0, _OPENING_WITHIN) if len(body) >= _SMALLEST_HISTORY else None
        if opening is None:
            return Recognised(caller, body)
        start = opening.end()
        found = Recognised(caller, body, opening[1].decode(), opening.start(2), start, start)
        depth = _sample_depth(len(body) - start)
        while depth >= _sample_depth(_SMALLEST_HISTORY):
            if earlier := self._known.get(key := _key(found, depth)):
                count, end = _common_run(earlier, body, start)
                return replace(found, end=end, entries=tuple(earlier[:count]), key=key)
            depth //= 2
        return found

    def read(self, found: Recognised, content_type: str) -> Payload:
        """What `read_payload` makes of the whole body."""
        payload = _read_around(found, content_type) or read_payload(found.body, content_type)
        array = payload.fields.get(found.field, b"")
        if _SMALLEST_HISTORY <= len(array) <= _LARGEST_HISTORY and array.startswith(b"["):
            if not isinstance(array, Entries):
                payload.fields[found.field] = array = _split_as(array, entries_in(array))
            if found.key and len(found.entries) == len(self._known.get(found.key) or ()):
                self._known.drop(found.key)  # the conversation has grown
            if _weight(array.items) <= _MEMORY_BYTES // 2:
                self._known.put(_key(found, _sample_depth(len(array))), array.items)
        return payload


def _read_around(found: Recognised, content_type: str) -> Payload | None:
    """None unless the known entries prove to open the body's own history, and not some other array."""
    if not found.entries:
        return None
    body = memoryview(found.body)
    payload = read_payload(b"".join([body[: found.start], _STAND_IN, body[found.end :]]), content_type)
    stub = payload.fields.get(found.field, b"")
    ahead = bytes(body[found.bracket : found.start]) + _STAND_IN
    if not stub.startswith(ahead):
        return None
    try:
        added = [*map(Entry, exact_json.items(stub)[1:])]
    except ValueError:
        return None
    array = body[found.bracket : found.end + len(stub) - len(ahead)]
    payload.fields[found.field] = _split_as(array, [*found.entries, *added])
    return payload


def _split_as(array: bytes | memoryview, items: list[Entry]) -> Entries:
    split = Entries(array)
    split.items = items
    return split


def _common_run(entries: list[Entry], body: bytes, start: int) -> tuple[int, int]:
    """How many of `entries` the body repeats, and where they end. Only an object's bytes show its end."""
    count, end = 0, start
    for entry in entries:
        if not (entry.endswith(b"}") and body.startswith(entry, start)):
            break
        count, end = count + 1, start + len(entry)
        if (separator := _SEPARATOR.match(body, end)) is None:
            break
        start = separator.end()
    return count, end


def _sample_depth(size: int) -> int:
    """In the first half, since clients edit the last entries: they move cache markers."""
    return 1 << max(size.bit_length() - 2, 0)


def _key(found: Recognised, depth: int) -> _Key:
    end = found.start + depth
    return found.caller, depth, found.body[end - _SAMPLE_BYTES : end]


def _weight(entries: list[Entry]) -> int:
    """Each is held as it came, and decoded."""
    return 2 * sum(map(len, entries)) + _ENTRY_BYTES * len(entries)
