"""Finds the earlier results that a new one repeats, and folds it against them."""

from collections.abc import Sequence
from dataclasses import dataclass

from interceptors.conversation.shown import Result
from interceptors.formats.envelope import Envelope, Section, open_envelope
from interceptors.outputs import repeats
from interceptors.outputs.calls import real_call
from interceptors.outputs.repeats import Earlier, NumberedLines
from interceptors.outputs.subjects import share_a_file
from interceptors.outputs.tally import Decision
from storage.recent import Recent

_SMALLEST, _LARGEST = 300, 400_000
_SEARCHED_RESULTS, _MOST_SOURCES = 500, 8
# Shorter lines are shared by texts that have nothing to do with each other.
_TELLING_LINE = 8
_LEAST_SHARED = 130
_REMEMBERED_LINES = 200_000


class LineIndex:
    """Hashes of the lines that prompts have shown lately, so that a call need not read its history again."""

    def __init__(self) -> None:
        self._known: Recent[int, dict[int, int]] = Recent(_REMEMBERED_LINES, lambda lines: len(lines) + 5)

    def of(self, result: Result, *, at_first_sight: bool = False) -> dict[int, int]:
        """Each telling line's hash, with its length."""
        revision = None if at_first_sight else result.revision
        name = hash((result.key, revision and revision.text, len(result.pin.value)))
        if (known := self._known.get(name)) is None:
            lines = NumberedLines(_opened(revision.text if revision else result.first_form).text).said
            known = {hash(line): len(line) for line in lines if len(line) >= _TELLING_LINE}
            self._known.put(name, known)
        return known


@dataclass(frozen=True, slots=True)
class Folded:
    envelope: Envelope
    text: str
    sources: Sequence[Result]

    def shown(self, artifact_id: str) -> str:
        return self.envelope.close(repeats.with_artifact(self.text, artifact_id))


def folded(result: Result, earlier: Sequence[Result], index: LineIndex) -> Folded | None:
    """None unless the prompt shows enough of the result already."""
    if not (_is_searched(result) and (own := index.of(result))):
        return None
    searched = [each for each in reversed(earlier[-_SEARCHED_RESULTS:]) if _is_searched(each)]
    shared = {each: sum(map(own.__getitem__, own.keys() & index.of(each).keys())) for each in searched}
    likely = sorted(
        (each for each in searched if shared[each] >= _LEAST_SHARED), key=lambda each: -shared[each]
    )
    may_echo = len(result.call.arguments) >= _SMALLEST and bool(result.subject.changed)
    # A model retrieves what it could not make out, perhaps from a pointer.
    if not ((likely or may_echo) and result.may_age) or result.subject.is_retrieval:
        return None
    sources = [each for each in likely[: 4 * _MOST_SOURCES] if _may_point(result, each)][:_MOST_SOURCES]
    texts = [Earlier(_name_of(each, earlier), NumberedLines(_opened(each.shown).text)) for each in sources]
    if may_echo:  # Tools that edit often show the new text again.
        written = (value for value in real_call(result.call)[1].values() if isinstance(value, str))
        texts.append(Earlier("this call's arguments", NumberedLines("\n".join(written))))
    envelope = _opened(result.shown)
    if not (envelope.sections[0].is_string or result.subject.read):  # A pointer would spoil the JSON.
        return None
    text, named = repeats.fold(NumberedLines(envelope.text), texts, names_lines=bool(result.subject.read))
    return Folded(envelope, text, [each for at, each in enumerate(sources) if at in named]) if named else None


def _is_searched(result: Result) -> bool:
    return _SMALLEST <= result.shown_size <= _LARGEST and not result.is_aged


def _opened(text: str) -> Envelope:
    """Only text is taken out of its JSON. Any other JSON is left as its tool wrote it."""
    envelope = open_envelope(text)
    if not envelope.around and all(
        each.is_string and each.text == each.unformatted for each in envelope.sections
    ):
        return envelope
    inner = text[len(envelope.before) : len(text) - len(envelope.after)]
    return Envelope(envelope.before, envelope.after, [Section("", inner, inner, is_string=False)])


def _may_point(result: Result, source: Result) -> bool:
    """A model edits a file by what it saw of that file, and not by a likeness to another."""
    new, old = result.subject, source.subject
    if new.files:
        return share_a_file(new.files, old.files)
    # Source that a script or an unknown tool printed could be any file's.
    return (
        result.pin.decision != Decision.PROTECTED
        or new.identity == old.identity
        or (new.is_command and not old.files)
    )


def _name_of(source: Result, earlier: Sequence[Result]) -> str:
    subject = source.subject
    likely = (each for each in earlier if each is source or subject.keyword in each.call.arguments)
    namesakes = [each for each in likely if each.subject.name == subject.name and not each.is_aside]
    number = namesakes.index(source) + 1 if source in namesakes else 0
    return f"the {'last' if number in (0, len(namesakes)) else _ordinal(number)} {subject.name}"


def _ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
