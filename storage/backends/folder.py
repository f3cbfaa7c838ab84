"""Files in a private folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from storage.artifacts.files import PROBE, Files
from storage.artifacts.seekable import ReadAt

_UNFINISHED = ".unfinished-"


class Folder(Files):
    is_local = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.label = str(folder)

    def write(self, contents: dict[str, bytes]) -> None:
        make_private_folder(self.folder)
        unfinished = {name: self.folder / f"{_UNFINISHED}{os.urandom(8).hex()}" for name in contents}
        try:
            # All are written before any is synced, so that one commit of the disk's journal serves all.
            for name, path in unfinished.items():
                with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(contents[name])
            for name, path in unfinished.items():
                sync(path)
                path.replace(self.folder / name)
        except OSError:
            for path in unfinished.values():
                path.unlink(missing_ok=True)
            raise
        sync(self.folder)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[tuple[ReadAt, int]]:
        descriptor = os.open(self.folder / name, os.O_RDONLY)
        try:
            yield (lambda offset, size: os.pread(descriptor, size, offset)), os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)

    def size(self, name: str) -> int:
        try:
            return os.stat(f"{self.label}/{name}").st_size  # noqa: PTH116 (a Path costs five times as much)
        except OSError:
            return 0

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def remove_unfinished(self, before: float) -> None:
        if not self.folder.is_dir():
            return
        with os.scandir(self.folder) as entries:  # `glob` would hold every name of a large store in memory.
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.name.startswith(_UNFINISHED) and entry.stat().st_mtime < before:
                        self.remove(entry.name)

    def probe(self) -> None:
        self.write({PROBE: b"\0"})
        self.remove(PROBE)


def make_private_folder(folder: Path) -> None:
    """Create `folder`, and any missing parent, for its owner alone."""
    if folder.is_dir():
        return
    make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    sync(folder.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, the data has only reached the disk's cache so far.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
