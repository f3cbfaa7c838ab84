"""Memory and pipes that the supervisor makes before it forks. They outlast any worker, and touch no disk."""

import contextlib
import mmap
import os
import pickle
import struct
import time
import zlib
from typing import Generic, TypeVar, cast

from proxy.routes.status import Duty, Status

T = TypeVar("T")

# Far more than the metrics or a policy can take. Pages that are never written cost nothing.
_NOTICE_BYTES = 16 * 2**20
_HEAD = struct.Struct("<dQI")  # when it was posted, its size, its checksum


class Notice(Generic[T]):
    """A value that one process writes and any reads. Writes alternate between two copies, so one is whole."""

    def __init__(self) -> None:
        self._copies = mmap.mmap(-1, _NOTICE_BYTES), mmap.mmap(-1, _NOTICE_BYTES)

    @property
    def posted(self) -> float:
        return max(map(_posted, self._copies))

    def post(self, value: T) -> None:
        data, copy = pickle.dumps(value), min(self._copies, key=_posted)
        copy[_HEAD.size : _HEAD.size + len(data)] = data
        copy[: _HEAD.size] = _HEAD.pack(time.monotonic(), len(data), zlib.crc32(data))

    def read(self) -> T | None:
        for copy in sorted(self._copies, key=_posted, reverse=True) * 2:
            _, size, checksum = _HEAD.unpack_from(copy)
            data = copy[_HEAD.size : _HEAD.size + size]
            if size and zlib.crc32(data) == checksum:
                return cast(T, pickle.loads(data))
        return None


def _posted(copy: mmap.mmap) -> float:
    return float(_HEAD.unpack_from(copy)[0])


class Mailbox:
    """What one worker posts for the others, and what they send it. Its successor takes it over."""

    def __init__(self) -> None:
        self.status: Notice[Status] = Notice()
        self.policy: Notice[bytes] = Notice()
        """The last good file. The one on disk may be invalid by the time that a successor starts."""
        self.start_error: Notice[str] = Notice()
        self.answered = memoryview(mmap.mmap(-1, 8 * len(Duty))).cast("d")
        """For each kind of duty, when the worker began the last one that it has finished."""
        self.inbox, self._outbox = os.pipe()
        for descriptor in (self.inbox, self._outbox):
            os.set_blocking(descriptor, False)

    def send(self, duty: Duty) -> None:
        with contextlib.suppress(BlockingIOError):  # it has plenty to read already
            os.write(self._outbox, bytes([duty]))

    def receive(self) -> set[Duty]:
        try:
            return set(map(Duty, os.read(self.inbox, 65536)))
        except BlockingIOError:
            return set()
