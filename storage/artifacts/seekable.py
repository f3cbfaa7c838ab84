"""zstd's seekable format, with a line index. docs/storage.md gives the layout.

The index is a skippable frame that the seek table lists like any other, so `zstd -d` and other
seekable readers see only the text.
"""

import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

import zstandard

from storage.errors import CorruptArtifactError

FORMAT_VERSION = 1
# A frame this size inflates in about 0.1 ms, and compresses nearly as well as the whole file would.
FRAME_SIZE = 128 * 1024
_FRAMES_PER_READ = 32

_INDEX_MAGIC = 0x184D2A57
_TABLE_MAGIC = 0x184D2A5E
_FOOTER_MAGIC = 0x8F92EAB1
_INDEX_TAG = b"TWIX"
_SKIPPABLE = struct.Struct("<II")  # magic, size of what follows
_INDEX_HEAD = struct.Struct("<4sIQ32s")  # tag, format version, line count, the artifact's SHA-256
_PAIR = struct.Struct("<II")
_CRC = struct.Struct("<I")
_FOOTER = struct.Struct("<IBI")  # frame count, flags, magic

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a size, and returns those bytes of the file."""


def count_lines(data: bytes) -> int:
    """Lines end at LF alone, and a last line needs no ending."""
    return data.count(b"\n") + (bool(data) and not data.endswith(b"\n"))


def pack(data: bytes, sha256: bytes, frame_size: int = FRAME_SIZE) -> bytes:
    """The whole file for `data`. `sha256` ties it to its artifact, so a misplaced file is noticed."""
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    frames, index_entries, table_entries = [], [], []
    for start in range(0, len(data) or 1, frame_size):
        plain = data[start : start + frame_size]
        frame = compressor.compress(plain)
        frames.append(frame)
        index_entries.append(_PAIR.pack(plain.count(b"\n"), zlib.crc32(frame)))
        table_entries.append(_PAIR.pack(len(frame), len(plain)))

    index = _INDEX_HEAD.pack(_INDEX_TAG, FORMAT_VERSION, count_lines(data), sha256) + b"".join(index_entries)
    index = _SKIPPABLE.pack(_INDEX_MAGIC, len(index) + _CRC.size) + index
    table_entries.append(_PAIR.pack(len(index) + _CRC.size, 0))
    table = b"".join(table_entries) + _FOOTER.pack(len(table_entries), 0, _FOOTER_MAGIC)
    table = _SKIPPABLE.pack(_TABLE_MAGIC, len(table)) + table
    return b"".join([*frames, index, _CRC.pack(zlib.crc32(index + table)), table])


class SeekableText:
    """Reads ranges of a packed file, and checks every byte before it uses it."""

    def __init__(self, read_at: ReadAt, file_size: int, sha256: bytes) -> None:
        self._read_at = read_at
        index, table = _read_trailer(read_at, file_size)
        tag, version, line_count, owner = _INDEX_HEAD.unpack_from(index, _SKIPPABLE.size)
        if (tag, version) != (_INDEX_TAG, FORMAT_VERSION):
            raise CorruptArtifactError(f"its format ({version}) is unknown to this release")
        if owner != sha256:
            raise CorruptArtifactError("its file belongs to another artifact")

        entries = index[_SKIPPABLE.size + _INDEX_HEAD.size :]
        facts = struct.unpack(f"<{len(entries) // 4}I", entries)
        sizes = struct.unpack_from(f"<{len(facts)}I", table, _SKIPPABLE.size)
        self._checksums = facts[1::2]
        self._line_feeds_before = [0, *accumulate(facts[::2])]
        self._file_offsets = [0, *accumulate(sizes[::2])]
        self._offsets = [0, *accumulate(sizes[1::2])]
        self._last_frame = (-1, b"")
        self._fetched: dict[int, bytes] = {}
        self._run = (0, 0)
        """The frame after the last that was read, and how many that read took."""
        self.line_count: int = line_count
        self.size: int = self._offsets[-1]

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The bytes from `start` up to `end`, a frame at a time."""
        end = self.size if end is None else min(end, self.size)
        stop = bisect_left(self._offsets, end)
        while start < end:
            number = bisect_right(self._offsets, start) - 1
            base = self._offsets[number]
            yield self._frame(number, stop)[start - base : end - base]
            start = self._offsets[number + 1]

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        return b"".join(self.chunks(start, end))

    def line_start(self, line: int) -> int:
        """The offset at which a 1-based line begins. Past the last line, the size."""
        if line <= 1:
            return 0
        if line > self.line_count:
            return self.size
        number = bisect_left(self._line_feeds_before, line - 1) - 1
        frame = self._frame(number, number + 1)
        rest = frame.split(b"\n", line - 1 - self._line_feeds_before[number])[-1]
        return self._offsets[number + 1] - len(rest)

    def check(self, start: int = 0, end: int | None = None) -> None:
        """Raise unless every frame of the range is sound. Nothing is inflated."""
        first = bisect_right(self._offsets, start) - 1
        last = len(self._checksums) if end is None else bisect_left(self._offsets, min(end, self.size))
        for number in range(first if start else 0, last):
            self._compressed(number, last)

    def _fetch(self, number: int, stop: int) -> None:
        """Each read may be a request to a server, so consecutive ones double in size, up to frame `stop`."""
        following, count = self._run
        count = min(max(2 * count * (number == following), 1), _FRAMES_PER_READ, stop - number)
        offsets = self._file_offsets[number : number + count + 1]
        data = self._read_at(offsets[0], offsets[-1] - offsets[0])
        if len(self._fetched) > _FRAMES_PER_READ:
            self._fetched.clear()
        for each, (start, end) in enumerate(pairwise(offsets), number):
            self._fetched[each] = data[start - offsets[0] : end - offsets[0]]
        self._run = number + count, count

    def _compressed(self, number: int, stop: int) -> bytes:
        if number not in self._fetched:
            self._fetch(number, stop)
        frame = self._fetched[number]
        if zlib.crc32(frame) != self._checksums[number]:
            raise CorruptArtifactError(f"frame {number} fails its checksum")
        return frame

    def _frame(self, number: int, stop: int) -> bytes:
        if self._last_frame[0] != number:
            try:
                self._last_frame = (number, zstandard.decompress(self._compressed(number, stop)))
            except zstandard.ZstdError as error:
                raise CorruptArtifactError(f"frame {number} does not decompress") from error
        return self._last_frame[1]


def _read_trailer(read_at: ReadAt, file_size: int) -> tuple[bytes, bytes]:
    """The index frame less its checksum, and the seek table."""

    def last_bytes(size: int) -> bytes:
        data = read_at(file_size - size, size) if size <= file_size else b""
        if len(data) != size:
            raise CorruptArtifactError("its file is cut short")
        return data

    frame_count, _, magic = _FOOTER.unpack(last_bytes(_FOOTER.size))
    if magic != _FOOTER_MAGIC or frame_count < 2:
        raise CorruptArtifactError("its seek table is missing")
    index_size = _SKIPPABLE.size + _INDEX_HEAD.size + (frame_count - 1) * _PAIR.size
    table_size = _SKIPPABLE.size + frame_count * _PAIR.size + _FOOTER.size
    trailer = last_bytes(index_size + _CRC.size + table_size)
    index, table = trailer[:index_size], trailer[-table_size:]
    if zlib.crc32(index + table) != _CRC.unpack_from(trailer, index_size)[0]:
        raise CorruptArtifactError("its index fails its checksum")
    return index, table
