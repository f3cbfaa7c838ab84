"""Reads a reply whose text must be one document. What a hidden round said first would spoil that."""

from collections.abc import Callable
from dataclasses import replace

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, ReplyReader, Usage


class LastRoundReader:
    """It holds each round back, since only its end shows whether another follows."""

    has_output = False
    withholding = True

    def __init__(self, new_reader: Callable[[ReplyOptions], ReplyReader], options: ReplyOptions) -> None:
        self._new_reader, self._options = new_reader, options
        self._reader = new_reader(options)
        self._held = bytearray()
        self._usage = Usage()

    @property
    def done(self) -> bool:
        return self._reader.done

    @property
    def round_has_output(self) -> bool:
        return self._reader.round_has_output

    def feed(self, data: bytes) -> bytes:
        self._held += self._reader.feed(data)
        if len(self._held) > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)
        return b""

    def end_round(self) -> Reply:
        reply = self._reader.end_round()
        self._usage += reply.usage
        return reply

    def next_round(self) -> bytes:
        self._reader = self._new_reader(replace(self._options, unseen_rounds=self._usage))
        self._held.clear()
        return b""

    def close(self) -> bytes:
        self.has_output = True
        return bytes(self._held) + self._reader.close()
