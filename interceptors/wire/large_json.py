"""Reads JSON as `exact_json` does, but a piece at a time, so that other threads run in between.

All raise ValueError on bad input.
"""

import re
from collections.abc import Callable, Iterator, Sized
from typing import TypeVar

import msgspec

from interceptors.wire import exact_json
from storage.text import PIECE_SIZE, in_pieces

Batch = TypeVar("Batch", bound=Sized)

BETWEEN_CHARACTERS = re.compile(rb"(?<!\\)\\(?!u[dD][c-fC-F])|(?<=[^\\]{6})[^\x80-\xbf]")
"""Where a string can be cut: not inside an escape, a surrogate pair or a character's bytes."""

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# An entry that is nested deeper counts as a large one.
_ENTRY_DEPTH = 8
_SKIPPER = msgspec.json.Decoder(msgspec.Raw)


def _brackets(depth: int) -> bytes:
    inner = b"|" + _brackets(depth - 1) if depth > 1 else b""
    return rb'[\[{](?:[^"\[\]{}]++|%b%b)*+[\]}]' % (_STRING, inner)


_ENTRIES = re.compile(rb'(?:(?:[^"\[\]{},]++|%b|%b)*+,)++' % (_STRING, _brackets(_ENTRY_DEPTH)))


def is_plain_value(raw: bytes) -> bool:
    """A check that builds nothing. It refuses NaN and lone surrogates, which the readers here accept."""
    try:
        _SKIPPER.decode(raw)
    except (ValueError, RecursionError):
        return False
    return True


def members(raw: bytes) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for batch in _batches(raw, b"}", exact_json.members):
        found |= batch
    return found


def items(raw: bytes) -> Iterator[bytes]:
    for batch in _batches(raw, b"]", exact_json.items):
        yield from batch


def text_of(raw: bytes) -> str:
    """`raw` is a string, with its quotes."""
    return "".join([exact_json.load(b'"%b"' % piece) for piece in in_pieces(raw[1:-1], BETWEEN_CHARACTERS)])


def _batches(raw: bytes, closing: bytes, read: Callable[[bytes], Batch]) -> Iterator[Batch]:
    """Runs of small entries, which are slow to build. From the first large one on, the rest is one batch."""
    start = 1
    while len(raw) - start > PIECE_SIZE and (run := _ENTRIES.match(raw, start, start + PIECE_SIZE)):
        yield _not_empty(read(raw[:1] + raw[start : run.end() - 1] + closing))
        start = run.end()
    yield read(raw) if start == 1 else _not_empty(read(raw[:1] + raw[start:]))


def _not_empty(batch: Batch) -> Batch:
    if not len(batch):
        raise ValueError("a comma has no value beside it")
    return batch
