"""Recognises a history that an earlier request held. Comparing it costs a hundredth of parsing it again."""

import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from interceptors.dialects import Dialect
from interceptors.dialects.base import History
from interceptors.wire import exact_json
from interceptors.wire.payload import Payload, read_payload
from storage.recent import Recent

# About fifteen conversations of a megabyte each. One that has dropped out is only parsed again.
_MEMORY_BYTES = 32 * 2**20
_HEAVIEST_HISTORY = _MEMORY_BYTES * 3 // 4
_SMALLEST_HISTORY = 8192
_ENTRY_BYTES = 1200
_SAMPLE_BYTES = 1024
_OPENING = rb'"%b"[ \t\r\n]*:[ \t\r\n]*(\[)[ \t\r\n]*'
_SEPARATOR = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
# Hermes's tools may come first. Looking further would hold up the event loop.
_OPENING_WITHIN = 256 * 1024
# It stands in for the known entries while the rest of a body is parsed. No client can guess it.
_STAND_IN = b'"%b"' % os.urandom(16).hex().encode()

_Key = tuple[str, str, int, bytes]


@dataclass(frozen=True, slots=True)
class Recognised:
    """A body, and the run of entries in it that needs no parsing."""

    caller: str
    dialect: Dialect
    body: bytes
    bracket: int = 0
    """Where the history seems to open."""
    start: int = 0
    end: int = 0
    known: History = field(default_factory=History)
    outgrown: _Key | None = None
    """Where the history is filed that this one repeats in full."""

    @property
    def unknown_bytes(self) -> int:
        return len(self.body) - (self.end - self.start)

    def read(self, content_type: str) -> tuple[Payload, History | None]:
        """What `read_payload` makes of the whole body, and its history if some of that was known."""
        return self._read_around(content_type) or (read_payload(self.body, content_type), None)

    def key(self, depth: int) -> _Key:
        end = self.start + depth
        return self.caller, self.dialect.name, depth, self.body[end - _SAMPLE_BYTES : end]

    def _read_around(self, content_type: str) -> tuple[Payload, History] | None:
        """None unless the known entries prove to open the body's own history, and not some other array."""
        if not self.known.entries:
            return None
        body, name = memoryview(self.body), self.dialect.history_field
        payload = read_payload(b"".join([body[: self.start], _STAND_IN, body[self.end :]]), content_type)
        stub, ahead = payload.fields.get(name, b""), bytes(body[self.bracket : self.start]) + _STAND_IN
        if not stub.startswith(ahead):
            return None
        try:
            added = exact_json.items(stub)[1:]
        except ValueError:
            return None
        whole = self.body[self.bracket : self.end + len(stub) - len(ahead)]
        history = replace(self.known, entries=[*self.known.entries, *added])
        return replace(payload, fields=payload.fields | {name: whole}), history


class ResentHistories:
    """A history is filed under a sample of its bytes, taken deep enough to lie past the system prompt."""

    def __init__(self) -> None:
        self._known: Recent[_Key, History] = Recent(_MEMORY_BYTES, lambda kept: sum(_weights(kept.entries)))

    def recognise(self, caller: str, dialect: Dialect, body: bytes) -> Recognised:
        pattern = re.compile(_OPENING % dialect.history_field.encode())
        opening = pattern.search(body, 0, _OPENING_WITHIN) if len(body) >= _SMALLEST_HISTORY else None
        if opening is None:
            return Recognised(caller, dialect, body)
        start = opening.end()
        found = Recognised(caller, dialect, body, opening.start(1), start, start)
        depth = _sample_depth(len(body) - start)
        while depth >= _sample_depth(_SMALLEST_HISTORY):
            if earlier := self._known.get(key := found.key(depth)):
                count, end = _common_run(earlier.entries, body, start)
                outgrown = key if count == len(earlier.entries) else None
                return replace(found, end=end, known=earlier.first(count), outgrown=outgrown)
            depth //= 2
        return found

    def clear(self) -> None:
        self._known.clear()

    def keep(self, found: Recognised, history: History) -> None:
        """Of a history that is too heavy, the start is kept, so that only the rest is parsed again."""
        history = history.first(bisect_right([*accumulate(_weights(history.entries))], _HEAVIEST_HISTORY))
        size = sum(map(len, history.entries))
        if found.start and size >= _SMALLEST_HISTORY:
            self._known.put(key := found.key(_sample_depth(size)), history)
            if found.outgrown and found.outgrown != key:
                self._known.drop(found.outgrown)


def _common_run(entries: Sequence[bytes], body: bytes, start: int) -> tuple[int, int]:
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


def _weights(entries: Sequence[bytes]) -> list[int]:
    """Each is held twice: as it came, and as a message."""
    return [2 * len(entry) + _ENTRY_BYTES for entry in entries]
