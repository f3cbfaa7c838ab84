"""A tool result in a prompt, and the forms that it can have there."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from interceptors.dialects.base import ToolCall, ToolResult
from interceptors.dialects.request import ModelRequest
from interceptors.formats import notices, wrapper
from interceptors.outputs import parts
from interceptors.outputs.subjects import Subject, subject_of
from interceptors.outputs.verdicts import Output
from storage.tables.pins import Pin
from storage.text import to_bytes, to_text

WHOLE = Pin("")
SMALLEST_AGED = 300
"""In bytes. A stub's own words take about 120."""


class Change(enum.StrEnum):
    """Turns store these, so they never change."""

    REPEAT = "repeat"
    """Passages that earlier results show have become pointers."""
    STUB = "stub"
    BARE_STUB = "bare_stub"
    """A stub that has had to give up its names too."""
    RESTORED = "restored"
    """It pointed at a result that is now a stub, so it has the text itself."""


class Revision(NamedTuple):
    """The form that a result has in one conversation. A pin has the form that its content alone gives it."""

    change: str
    text: str
    artifact: str = ""
    """It holds the result, and must stay readable for as long as the text refers to it."""
    sources: Sequence[str] = ()
    """The places of the results that its pointers name."""
    copied_from: str = ""
    """The artifact of another result whose text it has. Forgetting that artifact removes the revision."""

    @property
    def size(self) -> int:
        return len(to_bytes(self.text))


@dataclass(eq=False)
class Result:
    holder: ModelRequest
    """The request, or the hidden rounds, in which it stands."""
    parts: Sequence[ToolResult]
    call: ToolCall
    place: str
    """The same in every request of a conversation."""
    message: int
    """The index of the message that holds it, or that its hidden round led to."""
    answered: bool = True
    """The model has replied to it, so it has seen it in some form."""
    request: str = ""
    """The user's last words before it."""
    key: bytes = b""
    apart: Sequence["Result"] = ()
    """Each of several parts by itself, which is how a conversation may have them pinned already."""
    is_aside: bool = False
    """A lesser part of its call's result, which is likely the client's own text."""
    pin: Pin = WHOLE
    revision: Revision | None = None
    _size_in_holder: int | None = None

    @property
    def output(self) -> Output:
        return Output(parts.joined([part.text for part in self.parts]), self.call, self.request)

    @property
    def size(self) -> int:
        """As the client sent it."""
        return sum([part.size for part in self.parts])

    @property
    def start(self) -> str:
        """Where any mark of the client's, or heading of ours, stands."""
        return self.parts[0].text

    @property
    def opening(self) -> str:
        return wrapper.opening_of(self.start[: wrapper.LONGEST_OPENING])

    @cached_property
    def subject(self) -> Subject:
        return subject_of(self.call)

    @property
    def first_form(self) -> str:
        return to_text(self.pin.value) if self.pin.value else self.output.text

    @property
    def replacement(self) -> bytes:
        """What the model gets in its place. Nothing, if it goes as the client sent it."""
        return to_bytes(self.revision.text) if self.revision else self.pin.value

    @property
    def shown(self) -> str:
        return self.revision.text if self.revision else self.first_form

    @property
    def shown_size(self) -> int:
        return len(self.replacement) or self.size

    @property
    def may_age(self) -> bool:
        """Whether it may ever give way to pointers or to a stub, if the policy allows."""
        return not (
            self.is_aside
            or self.call.by_program
            or self.subject.is_lasting
            or notices.has_only_the_clients_words(self.start)
        )

    @property
    def is_aged(self) -> bool:
        return bool(self.revision and self.revision.change in (Change.STUB, Change.BARE_STUB))

    def show(self) -> int:
        """Puts its present form in its holder. Returns the bytes by which that grew."""
        if not (text := self.replacement):
            return 0
        before, self._size_in_holder = self._size_in_holder, len(text)
        self.holder.replace_result(self.parts[0], to_text(text))
        if before is None:
            self.holder.drop_results(self.parts[1:], parts.SHORTENED_ABOVE)
        return len(text) - (self.size if before is None else before)
