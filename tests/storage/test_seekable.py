import hashlib
import io
import random
import re
import shutil
import subprocess

import pytest
import pyzstd
from hypothesis import given
from hypothesis import strategies as st

from storage.artifacts import seekable
from storage.artifacts.seekable import SeekableText
from storage.errors import CorruptArtifactError

OWNER = hashlib.sha256(b"owner").digest()
TEXTS = st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", "é🌊".encode()]) | st.binary(max_size=9)).map(
    b"".join
)


def opened(packed, reads=None):
    def read_at(offset, size):
        if reads is not None:
            reads.append(size)
        return packed[offset : offset + size]

    return SeekableText(read_at, len(packed), OWNER)


def log_of(size):
    dice = random.Random(1)
    block = b"".join(b"step %d took %f s\n" % (dice.getrandbits(40), dice.random()) for _ in range(25_000))
    return (block * (size // len(block) + 1))[:size]


@given(TEXTS, st.integers(1, 20), st.integers(0, 120), st.integers(0, 120))
def test_any_byte_range_round_trips(data, frame_size, start, end):
    text = opened(seekable.pack(data, OWNER, frame_size))
    assert text.read() == data
    assert text.read(start, end) == data[start:end]


@given(TEXTS, st.integers(1, 20), st.integers(1, 20), st.integers(0, 20))
def test_any_line_range_round_trips(data, frame_size, first, count):
    lines = re.findall(rb"[^\n]*\n|[^\n]+", data)
    text = opened(seekable.pack(data, OWNER, frame_size))
    assert text.line_count == len(lines)
    assert text.read(text.line_start(first), text.line_start(first + count)) == b"".join(
        lines[first - 1 :][:count]
    )


@pytest.mark.parametrize("size", [0, 1, seekable.FRAME_SIZE, 500_000])
def test_another_seekable_reader_agrees(size):
    data = log_of(size)
    with pyzstd.SeekableZstdFile(io.BytesIO(seekable.pack(data, OWNER))) as file:
        assert file.read() == data
        file.seek(size // 2)
        assert file.read(100) == data[size // 2 :][:100]


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs the zstd program, which .ci/run installs")
@pytest.mark.parametrize("size", [0, 500_000])
def test_the_zstd_program_opens_it(size):
    packed = seekable.pack(log_of(size), OWNER)
    assert subprocess.run(["zstd", "-d"], input=packed, capture_output=True, check=True).stdout == log_of(
        size
    )


def test_damage_to_any_byte_is_noticed():
    packed = seekable.pack(b"one\ntwo\nthree\n" * 4, OWNER, 16)
    for position in range(len(packed)):
        damaged = bytearray(packed)
        damaged[position] ^= 0x10
        with pytest.raises(CorruptArtifactError):
            opened(bytes(damaged)).read()
        with pytest.raises(CorruptArtifactError):
            opened(bytes(damaged)).check()
        with pytest.raises(CorruptArtifactError):
            opened(packed[:position]).read()


def test_damage_spoils_only_the_ranges_that_touch_it():
    packed = bytearray(seekable.pack(b"0123456789" * 3, OWNER, 10))
    packed[12] ^= 1
    text = opened(bytes(packed))
    text.check(10, 30)
    assert text.read(10, 30) == b"0123456789" * 2
    with pytest.raises(CorruptArtifactError, match="frame 0"):
        text.check(9, 30)


def test_a_file_of_another_artifact_is_refused():
    with pytest.raises(CorruptArtifactError, match="another artifact"):
        opened(seekable.pack(b"text", hashlib.sha256(b"other").digest()))


def test_fifty_lines_of_50_mb_read_about_as_many_bytes_as_of_1_mb():
    def bytes_read(size):
        reads = []
        text = opened(seekable.pack(log_of(size), OWNER), reads)
        first = text.line_count // 2
        assert text.read(text.line_start(first), text.line_start(first + 50)).count(b"\n") == 50
        return sum(reads)

    assert bytes_read(50_000_000) < 1.25 * bytes_read(1_000_000)
