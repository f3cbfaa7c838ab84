"""Named, immutable files. A file is either whole and durable, or absent."""

import abc
import contextlib

from storage.artifacts.seekable import ReadAt

PROBE = ".probe"


class Files(abc.ABC):
    """Methods raise OSError, whose `strerror` gives the cause and no secret."""

    label: str
    """Where they are, for messages."""
    is_local: bool
    """Looking at a file is cheap enough to do on every call."""
    outage: str | None = None
    """Set while every method fails at once, until a `probe` succeeds."""

    @abc.abstractmethod
    def write(self, contents: dict[str, bytes]) -> None:
        """Return once every file would survive a power cut."""

    @abc.abstractmethod
    def open(self, name: str) -> contextlib.AbstractContextManager[tuple[ReadAt, int]]:
        """A way to read the file at any offset, and its size."""

    @abc.abstractmethod
    def size(self, name: str) -> int:
        """0 for a file that is missing or out of reach."""

    def lacks(self, name: str) -> bool:
        """Whether it is certainly gone, and not just out of reach."""
        try:
            with self.open(name):
                return False
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """It may be gone already."""

    @abc.abstractmethod
    def remove_unfinished(self, before: float) -> None:
        """Clear away what a killed process left half written."""

    @abc.abstractmethod
    def probe(self) -> None:
        """Write and remove a file."""
