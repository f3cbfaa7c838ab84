"""Stored text without a store, and ways to break a store that work for root too."""

import contextlib
import ctypes
import os
import random
import resource
import sqlite3
import subprocess

from storage.artifacts import seekable
from storage.artifacts.originals import Original
from storage.tables.pins import Pin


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


def heed_permissions():
    """For `preexec_fn`. Root's child gives up the capability that lets it ignore a file's mode."""
    capbset_drop, dac_override = 24, 1
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(capbset_drop, dac_override, 0, 0, 0):
        raise PermissionError("CAP_DAC_OVERRIDE can't be dropped")


@contextlib.contextmanager
def read_only(data):
    for path in (data, *data.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        yield
    finally:
        for path in (data, *data.rglob("*")):
            path.chmod(path.stat().st_mode | 0o200)


@contextlib.contextmanager
def full_disk(pid):
    """The kernel refuses every byte that the process writes to a file."""
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def overwrite(path, offset, content):
    """From another process, since closing a file drops every lock that SQLite has on it in this one."""
    command = ["dd", f"of={path}", "bs=1", f"seek={offset}", "conv=notrunc"]
    subprocess.run(command, input=content, capture_output=True, check=True)


@contextlib.contextmanager
def locked_ledger(data):
    with contextlib.closing(sqlite3.connect(data / "ledger.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def plain(data):
    return Original(data, data, 1)


def noise(seed):
    """Takes a little over 10,000 bytes on disk."""
    return plain(random.Random(seed).randbytes(10_000))


def pin(value, artifact=""):
    return Pin("digested", artifact, "", value)
