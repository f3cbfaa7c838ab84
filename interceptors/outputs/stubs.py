"""What stays of an old result. Models seldom retrieve, so it must be of use as it stands."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from interceptors.digests.outcome import Outcome, outcome_of
from interceptors.digests.source import Source
from interceptors.formats import notices, wrapper
from interceptors.formats.envelope import open_envelope
from interceptors.outputs import names
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.subjects import Subject
from interceptors.wire.tool_names import ToolNames

_FAILING_STATUS = re.compile(
    r"(?i)(?:exit(?:ed)?|return)[ _]?(?:with )?(?:exit )?(?:code|status)\W{1,3}[1-9]"
)
_BARE_TAG = re.compile(r"</?[\w-]+>")
# In a digest: a line of our own, or the number that we put before one of the output's.
_OUR_MARKS = re.compile(r"^(?:\[toolweir[\]:].*\n?|\[[\d,]+ (?:lines?|more) .*\]\n?|\d+\|)", re.MULTILINE)
_OUTCOME_CHARACTERS = 600
_NAMES_SHARE, _MOST_NAMES = 0.5, 8000


class OldResult:
    def __init__(self, text: str, subject: Subject) -> None:
        """`text` is the form that the model first saw."""
        self._subject = subject
        self._envelope = open_envelope(text)
        self._ids = artifacts_named(text)
        self._body = _OUR_MARKS.sub("", self._envelope.text) if self._ids else self._envelope.text
        lines = self._body.removesuffix("\n").split("\n")
        status = (lines[at] for at in notices.certain_status_lines(lines))
        self._status = [line for line in status if not _BARE_TAG.fullmatch(line)]

    @property
    def failed(self) -> bool:
        return self._outcome.failed

    def names_to_keep(self, is_lost: Callable[[str], bool]) -> list[str]:
        """Of those that the prompt would lose, the best that fit a share of the result's size."""
        chosen, room = [], min(int(_NAMES_SHARE * len(self._body)), _MOST_NAMES)
        shown = names.names_in("\n".join([self._subject.name, *self._status, *self._outcome.lines]))
        for name in filter(is_lost, names.by_worth(self._body)):
            if len(name) < room and name not in shown:
                chosen.append(name)
                room -= len(name) + 1
        return chosen

    def stub(self, artifact_id: str, tools: ToolNames, kept_names: Sequence[str]) -> str:
        lines = [f"[toolweir] Shortened an old {self._subject.name}. {tools.read} has it as {artifact_id}."]
        lines += [f"That is a digest of {each}." for each in self._ids[:1] if self._is_foreign(artifact_id)]
        quoted = [*dict.fromkeys([*self._status, *self._outcome.lines])]
        quoted += [f"Names in it: {' '.join(kept_names)}"] if kept_names else []
        lines += [wrapper.rewrap(self._inner_opening, "\n".join(quoted))] if quoted else []
        return self._envelope.close("\n".join(lines))

    @cached_property
    def _inner_opening(self) -> str:
        """A retrieval's answer has our heading first, and then the mark of untrusted text."""
        _, tag, rest = self._envelope.text.partition("<untrusted_tool_result")
        return wrapper.opening_of(tag + rest[: wrapper.LONGEST_OPENING])

    def _is_foreign(self, artifact_id: str) -> bool:
        """Whether it came as a digest, from an MCP relay say, and only that digest is in `artifact_id`."""
        return artifact_id not in self._ids

    @cached_property
    def _outcome(self) -> Outcome:
        exit_failed = bool(self._envelope.exit_code) or any(map(_FAILING_STATUS.search, self._status))
        if self._subject.files and not exit_failed:  # Source speaks of errors without reporting any.
            return Outcome()
        return outcome_of(Source(self._body, exit_code=int(exit_failed)), _OUTCOME_CHARACTERS)
