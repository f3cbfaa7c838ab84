"""Server-sent events, split from a byte stream. Each keeps its bytes, so it can be relayed untouched."""

import re
from dataclasses import dataclass

from interceptors.wire.errors import ProxyError
from storage.text import to_text

KEEPALIVE = b": keepalive\n\n"

_EVENT_END = re.compile(rb"(?>\r\n|\n|\r){2}")
_PLAIN_EVENT_END = re.compile(rb"\n\n")  # found ten times as fast
_PING = re.compile(rb'data: ?(?:\{ ?(?:"type": ?"(?:ping|keepalive)" ?)?\}|ping)?')
_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|error)?:")
_LONGEST_FIELD = 9
_LONGEST_PING = 32
_LONGEST_END = len(b"\r\n\r\n")


@dataclass(slots=True)
class Event:
    raw: bytes

    @property
    def data(self) -> bytes | None:
        """None for a comment, or any other event with no data field."""
        raw = self.raw
        if raw[:6] == b"data: " and raw[raw.find(b"\n") :] == b"\n\n" and b"\r" not in raw:
            return raw[6:-2]  # as nearly all are
        lines = [line[5:].removeprefix(b" ") for line in raw.splitlines() if line.startswith(b"data:")]
        return b"\n".join(lines) if lines else None

    @property
    def name(self) -> bytes:
        if b"event:" not in self.raw:
            return b""
        return next((line[6:].strip() for line in self.raw.splitlines() if line.startswith(b"event:")), b"")

    @property
    def id(self) -> str:
        """As a client would send it back in Last-Event-ID."""
        ids = [line[3:].strip() for line in self.raw.splitlines() if line.startswith(b"id:")]
        return to_text(ids[-1]) if ids else ""

    def with_data(self, data: bytes) -> bytes:
        """The event with other data, and its other fields as they are."""
        kept = [line + b"\n" for line in self.raw.splitlines() if line and not line.startswith(b"data:")]
        return b"".join(kept) + encode(data)


def encode(data: bytes) -> bytes:
    return b"data: %b\n\n" % b"\ndata: ".join(data.splitlines())


def shows_its_kind(start: bytes) -> bool:
    """Whether that much of a body is enough for `begins_with_an_event`."""
    start = start.lstrip()
    return len(start) >= _LONGEST_FIELD or start.startswith((b"{", b"[")) or begins_with_an_event(start)


def begins_with_an_event(start: bytes) -> bool:
    """A Content-Type is no proof, since gateways get it wrong."""
    return bool(_FIELD.match(start))


class Splitter:
    """Gives the same events wherever the stream is cut, and scans no byte more than a few times."""

    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._buffer = bytearray()
        self._scanned = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> list[Event]:
        buffer = self._buffer
        buffer += data
        events, start = [], 0
        ends = _PLAIN_EVENT_END if buffer.find(b"\r", self._scanned) < 0 else _EVENT_END
        for end in ends.finditer(buffer, self._scanned):
            # A last CR may be half of a CRLF, unless this stream ends its lines with CR alone.
            if end.end() == len(buffer) and buffer.endswith(b"\n\r"):
                break
            events.append(Event(bytes(buffer[start : end.end()])))
            start = end.end()
        del buffer[:start]
        self._scanned = max(len(buffer) - _LONGEST_END, 0)
        if len(buffer) > self._limit:
            raise ProxyError(
                502,
                "upstream_event_too_large",
                f"The upstream sent one stream event of more than {self._limit:,} bytes. "
                "Raise Toolweir's --max-body if that is expected.",
            )
        return events

    def rest(self) -> Event:
        """What the stream ended with, if that was not a blank line."""
        event = Event(bytes(self._buffer))
        self._buffer.clear()
        self._scanned = 0
        return event


class Activity:
    """Tells a body's news from its keepalives, wherever its chunks are cut."""

    def __init__(self) -> None:
        self._line = b""
        self._has_events: bool | None = None

    def shows_in(self, chunk: bytes) -> bool:
        if self._has_events is None:
            chunk, self._line = (self._line + chunk).lstrip(), b""
            if not shows_its_kind(chunk):
                self._line = chunk
                return False
            self._has_events = begins_with_an_event(chunk)
        if not self._has_events:
            return not chunk.isspace()
        *lines, rest = (self._line + chunk).replace(b"\r", b"\n").split(b"\n")
        self._line = rest[: _LONGEST_PING + 1]
        return any(map(_is_news, lines)) or (len(rest) > _LONGEST_PING and _is_news(rest))


def _is_news(line: bytes) -> bool:
    return line.startswith(b"data:") and not _PING.fullmatch(line)
