"""A history's entries as bytes that carry what has been worked out from them, so that it is done once."""

from functools import cached_property
from typing import Any

from interceptors.dialects.base import Message
from interceptors.wire import exact_json


class Entry(bytes):
    """Requests share one only if it has the same place in each, after the same entries."""

    read: tuple[type, Message] | None = None
    """The message in it, and the kind of request that read it so."""
    edit: tuple[object, bytes] = (None, b"")
    """The last change that was asked of it, and the outcome."""

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Not to be changed."""
        return exact_json.as_object(exact_json.peek(self))


class Entries(bytes):
    """A JSON array that has been split already."""

    items: list[Entry]


def entries_in(array: bytes) -> list[Entry]:
    """Raises ValueError."""
    return array.items if isinstance(array, Entries) else [*map(Entry, exact_json.items(array))]
