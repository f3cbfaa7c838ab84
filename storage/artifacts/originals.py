"""The artifact store: content-addressed originals, each with the text view that line numbers refer to."""

import contextlib
import hashlib
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from storage.artifacts import seekable
from storage.artifacts.catalogue import Artifact, Catalogue, State
from storage.artifacts.files import Files
from storage.artifacts.retention import Pruner, Retention
from storage.artifacts.seekable import SeekableText
from storage.errors import (
    CorruptArtifactError,
    LedgerError,
    MalformedIdError,
    PrunedArtifactError,
    StoreError,
    UnknownArtifactError,
)
from storage.recent import Recent
from storage.text import to_column

log = logging.getLogger(__name__)

ID_PATTERN = re.compile(r"art_[0-9a-f]{16,64}")
_ID_DIGITS = (16, 32, 64)
# Every turn uses every artifact of its conversation. Recording that more often would only cost writes.
_USE_RESOLUTION_SECONDS = 60
# Asking a server for each of a long conversation's files on every call would cost too much.
_LOOKED_FOR_AT_ONCE, _REMEMBERED_LOOKS = 4, 16_384
# One look takes as long as a whole call, so a busy process rations them.
_SECONDS_PER_LOOK, _SAVED_LOOKS = 0.5, 32


@dataclass(frozen=True, slots=True)
class Original:
    """A tool result on its way into the store."""

    raw: bytes
    text: bytes
    view: int
    tool: str = ""
    arguments: str = ""
    in_earlier_view: "Original | None" = None
    """The same under an earlier release's rules, where those give another text."""


def shortest_id(sha256: str) -> str:
    return f"art_{sha256[: _ID_DIGITS[0]]}"


class Artifacts:
    def __init__(
        self,
        files: Files,
        catalogue: Catalogue,
        pruner: Pruner,
        retention: Retention,
        clock: Callable[[], float],
    ) -> None:
        self.retention = retention
        self._problem: str | None = None
        self.failures = 0
        self._files = files
        self._catalogue = catalogue
        self._pruner = pruner
        self._clock = clock
        self._refused_size = 0
        self._looked_for: Recent[str, float] = Recent(_REMEMBERED_LOOKS)
        self._next_look = -math.inf

    @property
    def problem(self) -> str | None:
        outage = self._files.outage
        return self._problem or (outage and f"the store {self._files.label} can't be used: {outage}")

    def put(self, caller: str, original: Original) -> Artifact:
        """Store `original` durably and grant it to `caller`. A pruned or corrupt copy is replaced."""
        sha256 = hashlib.sha256(original.raw).hexdigest()
        artifact_id, known = self._identify(sha256)
        if known and known.view < original.view:
            # Digests cite its line numbers, so even a pruned artifact comes back in the view that it had.
            original = original.in_earlier_view or original
        now = self._clock()
        artifact = Artifact(
            id=artifact_id,
            sha256=sha256,
            view=0 if original.text == original.raw and not original.in_earlier_view else original.view,
            raw_size=len(original.raw),
            text_size=len(original.text),
            lines=seekable.count_lines(original.text),
            stored_size=known.stored_size if known else 0,
            state=State.LIVE,
            last_used=now,
            caller=caller,
            tool=to_column(original.tool, 128),
            arguments=to_column(original.arguments, 500),
            created=now,
        )
        if known and self._is_sound(known):
            # Digests already refer to the stored view's lines, whichever release made it.
            artifact = artifact._replace(view=known.view, text_size=known.text_size, lines=known.lines)
            self._catalogue.add(artifact)
            if self.is_present(artifact):  # else it was pruned between the check and the grant
                return artifact
        return self._write(artifact, original, known)

    def use(self, caller: str, ids: Sequence[str]) -> set[str]:
        """Note that `caller` still refers to these artifacts. Returns those that can be read."""
        found = self._catalogue.granted(caller, ids).values()
        if self._note_use(*found):  # one may have been pruned just before that
            found = self._catalogue.granted(caller, ids).values()
        if self._files.is_local:
            return {artifact.id for artifact in found if self.is_present(artifact)}
        live = [artifact for artifact in found if artifact.state is State.LIVE]
        return {artifact.id for artifact in live} - self._find_missing(live)

    def find(self, caller: str | None, artifact_id: str) -> Artifact:
        """The one grant check. With no caller, as for the store's owner, any grant will do."""
        if not ID_PATTERN.fullmatch(artifact_id):
            raise MalformedIdError(
                f"{artifact_id[:80]!a} is not an artifact id. An id is art_ and 16 or more hex digits: "
                "copy it from the digest."
            )
        if caller is None:
            artifact = self._catalogue.under_any_grant(artifact_id)
        else:
            artifact = self._catalogue.granted(caller, [artifact_id]).get(artifact_id)
        if artifact is None:
            raise UnknownArtifactError(
                f"There is no artifact {artifact_id}, and asking again will not help. "
                "Check the id against the digest, or run the tool again."
            )
        if artifact.state is State.PRUNED:
            raise PrunedArtifactError(
                f"Artifact {artifact_id} was pruned from the store, and asking again will not help. "
                "Run the tool again to get its output."
            )
        return artifact

    @contextlib.contextmanager
    def open(self, artifact: Artifact, *, raw: bool = False) -> Iterator[SeekableText]:
        """The text view, or the raw result. This counts as a use."""
        self._note_use(artifact)
        with self._open(artifact, artifact.raw_file if raw else artifact.text_file) as text:
            yield text

    def verify(self, artifact: Artifact) -> None:
        """Read all of it, and raise unless it is what was stored."""
        for name in artifact.files:
            with self._open(artifact, name) as text:
                digest = hashlib.sha256()
                for chunk in text.chunks():
                    digest.update(chunk)
                if name == artifact.raw_file and digest.hexdigest() != artifact.sha256:
                    raise CorruptArtifactError("its content does not match its hash")

    def is_present(self, artifact: Artifact) -> bool:
        is_live = artifact.state is State.LIVE
        return is_live and sum(map(self._files.size, artifact.files)) == artifact.stored_size

    def probe(self) -> None:
        """Find out whether the store takes writes, or takes them again."""
        with contextlib.suppress(StoreError), self._writing(self._refused_size, probing=True):
            with contextlib.suppress(LedgerError):
                self._pruner.check_room(self.retention, self._refused_size)
            self._files.probe()

    def _find_missing(self, artifacts: Sequence[Artifact]) -> set[str]:
        """Looks for those that have waited longest for that, and for all if any of those has gone."""
        missing: set[str] = set()
        in_turn = sorted(artifacts, key=lambda artifact: self._looked_for.get(artifact.id) or 0)
        for number, artifact in enumerate(in_turn):
            if not missing and (number >= _LOOKED_FOR_AT_ONCE or not self._take_look()):
                break
            self._looked_for.put(artifact.id, time.monotonic())
            if any(map(self._files.lacks, artifact.files)):
                self._catalogue.mark_corrupt(artifact)
                missing.add(artifact.id)
        return missing

    def _take_look(self) -> bool:
        """A token bucket. It needs no lock, since a race only allows a look more."""
        now = time.monotonic()
        if self._next_look > now:
            return False
        self._next_look = max(self._next_look, now - _SAVED_LOOKS * _SECONDS_PER_LOOK) + _SECONDS_PER_LOOK
        return True

    def _identify(self, sha256: str) -> tuple[str, Artifact | None]:
        """The shortest id that no other content has, and what is stored under it."""
        for digits in _ID_DIGITS:
            artifact_id = f"art_{sha256[:digits]}"
            try:
                known = self._catalogue.under_any_grant(artifact_id)
            except LedgerError:
                known = None
            if known is None or known.sha256 == sha256:
                break
        return artifact_id, known

    def _write(self, artifact: Artifact, original: Original, replaced: Artifact | None) -> Artifact:
        contents = {artifact.text_file: original.text, artifact.raw_file: original.raw}
        owner = bytes.fromhex(artifact.sha256)
        packed = {name: seekable.pack(data, owner) for name, data in contents.items()}
        artifact = artifact._replace(stored_size=sum(map(len, packed.values())))
        if self.retention.max_bytes is not None and artifact.stored_size > self.retention.max_bytes:
            self.failures += 1  # but `problem` stays unset, since smaller artifacts still fit
            raise StoreError(f"it needs {artifact.stored_size:,} bytes, more than --max-bytes allows in all")
        counted = replaced.stored_size if replaced and replaced.state is not State.PRUNED else 0
        added = artifact.stored_size - counted
        with self._writing(added), self._pruner.room_for(self.retention, added):
            self._files.write(packed)
            self._catalogue.add(artifact)
        if replaced and not self.is_present(artifact):  # the old copy was being pruned just then
            with self._writing(0):
                self._files.write(packed)
        return artifact

    @contextlib.contextmanager
    def _writing(self, size: int, *, probing: bool = False) -> Iterator[None]:
        try:
            yield
        except (OSError, StoreError) as error:
            problem = str(error)
            if isinstance(error, OSError):
                problem = f"the store {self._files.label} can't be written: {error.strerror}"
            if not self._problem:
                log.warning("%s. Oversized results go to the model whole until this is mended", problem)
            self._problem, self._refused_size = problem, size
            self.failures += not probing
            raise StoreError(problem) from error
        if self._problem:
            log.info("the store takes writes again")
        self._problem, self._refused_size = None, 0

    @contextlib.contextmanager
    def _open(self, artifact: Artifact, name: str) -> Iterator[SeekableText]:
        try:
            with contextlib.ExitStack() as stack:
                with self._reading(artifact):
                    read_at, size = stack.enter_context(self._files.open(name))

                def guarded_read(offset: int, length: int) -> bytes:
                    with self._reading(artifact):
                        return read_at(offset, length)

                yield SeekableText(guarded_read, size, bytes.fromhex(artifact.sha256))
        except CorruptArtifactError as error:
            self.failures += 1
            self._catalogue.mark_corrupt(artifact)
            raise CorruptArtifactError(
                f"Artifact {artifact.id} is corrupt: {error}. Run the tool again to get its output."
            ) from error

    @contextlib.contextmanager
    def _reading(self, artifact: Artifact) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise CorruptArtifactError("its file is missing") from error
        except OSError as error:
            self.failures += 1
            raise StoreError(f"Artifact {artifact.id} can't be read now: {error.strerror}.") from error

    def _is_sound(self, artifact: Artifact) -> bool:
        if not self.is_present(artifact):
            return False
        try:
            for name in artifact.files:
                with self._open(artifact, name) as text:
                    text.check()
        except (CorruptArtifactError, StoreError):
            return False
        return True

    def _note_use(self, *artifacts: Artifact) -> bool:
        """True if any had gone unused for long enough to be written down."""
        now = self._clock()
        resolution = min(_USE_RESOLUTION_SECONDS, (self.retention.seconds or float("inf")) / 10)
        if stale := [artifact for artifact in artifacts if now - artifact.last_used > resolution]:
            self._catalogue.mark_used(stale, now)
        return bool(stale)
