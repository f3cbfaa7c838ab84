"""Stored text without a store, and ways to break a store that work for root too."""

import contextlib
import sqlite3

from storage import seekable


def text_of(data, frame_size=seekable.FRAME_SIZE):
    packed = seekable.pack(data, bytes(32), frame_size)
    return seekable.SeekableText(lambda offset, size: packed[offset : offset + size], len(packed), bytes(32))


def artifact_files(data):
    return sorted((data / "artifacts").glob("*.zst"))


def damage(data):
    for path in artifact_files(data):
        content = bytearray(path.read_bytes())
        content[40] ^= 0xFF
        path.write_bytes(content)


@contextlib.contextmanager
def unwritable(data):
    """A file stands where the artifacts' folder should be."""
    folder, aside = data / "artifacts", data / "aside"
    folder.mkdir(parents=True, exist_ok=True)
    folder.rename(aside)
    folder.touch()
    yield
    folder.unlink()
    aside.rename(folder)


@contextlib.contextmanager
def locked_ledger(data):
    with contextlib.closing(sqlite3.connect(data / "ledger.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield
