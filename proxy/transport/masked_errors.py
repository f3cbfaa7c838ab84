"""Servers quote the key that they refuse, and some do so under status 200, in a body or in one event.

Only an error is changed, since a model's words and a tool's result must stay exact.
"""

from collections.abc import AsyncIterator, Sequence

from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_object
from proxy.core import credentials


class ErrorMasker:
    """It holds each event, line or body until that is whole, which is when a client could first use it."""

    def __init__(self, secrets: Sequence[str], max_bytes: int) -> None:
        self.is_holding = False
        self._secrets = secrets
        self._max_bytes = max_bytes

    async def masked(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        start = b""
        async for chunk in chunks:
            start += chunk
            if start.isspace():  # a keepalive
                yield start
                start = b""
            elif sse.shows_its_kind(start):
                break
        self.is_holding = True
        rest = _chained(start, chunks)
        if sse.begins_with_an_event(start):
            rest = self._by_event(rest)
        elif start.lstrip().startswith((b"{", b"[")):
            rest = self._by_value(rest, is_compact=start.lstrip().startswith(b'{"'))
        else:
            self.is_holding = False
        async for chunk in rest:
            yield chunk

    async def _by_event(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        splitter = sse.Splitter(self._max_bytes)
        async for chunk in chunks:
            if events := splitter.feed(chunk):
                self.is_holding = splitter.is_holding
                yield b"".join([self._checked(event.raw) for event in events])
        if rest := splitter.rest().raw:
            yield self._checked(rest)

    async def _by_value(self, chunks: AsyncIterator[bytes], *, is_compact: bool) -> AsyncIterator[bytes]:
        """In compact JSON each line is a value, as in Ollama's streams."""
        held = bytearray()
        async for chunk in chunks:
            held += chunk
            if len(held) > self._max_bytes:  # No error is that large.
                async for rest in _chained(bytes(held), chunks):
                    yield rest
                return
            if is_compact and b"\n" in chunk:
                *lines, held = held.split(b"\n")
                self.is_holding = bool(held)
                yield b"".join([self._checked(bytes(line) + b"\n") for line in lines])
        if held:
            yield self._checked(bytes(held))

    def _checked(self, unit: bytes) -> bytes:
        masked = credentials.masked_bytes(unit, self._secrets)
        return masked if masked != unit and _may_be_an_error(unit) else unit


def _may_be_an_error(unit: bytes) -> bool:
    event = sse.Event(unit)
    try:
        value = exact_json.peek(event.data or unit)
    except ValueError:
        return True
    return event.name == b"error" or any(map(_is_error, value if isinstance(value, list) else [value]))


def _is_error(value: object) -> bool:
    """In any of the model APIs, in JSON-RPC or in an agent's events."""
    fields = as_object(value)
    parts = [fields.get("response"), *exact_json.as_list(fields.get("choices"))]
    return bool(
        any(part.get("error") for part in (fields, *map(as_object, parts)))
        or "error" in (fields.get("type"), fields.get("object"))
        or as_object(fields.get("result")).get("isError")
    )


async def _chained(first: bytes, others: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    if first:
        yield first
    async for chunk in others:
        yield chunk
