"""Entries for the index that outlives a client's summary: where each dropped result is, and what it holds.

It uses storage, so it blocks.
"""

import contextlib
import re
from dataclasses import dataclass

from interceptors.dialects.base import ToolCall
from interceptors.formats import wrapper
from interceptors.formats.envelope import open_envelope
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.subjects import subject_of
from interceptors.outputs.verdicts import Output, original_of
from interceptors.wire import exact_json
from interceptors.wire.tool_names import is_retrieval_tool
from storage.artifacts.catalogue import Artifact
from storage.artifacts.originals import ID_PATTERN
from storage.errors import ArtifactError, LedgerError, StoreError
from storage.text import to_bytes

WHOLE_OUTPUT = "[toolweir] The whole output is stored as"
"""Stands in the gap of a result that the plugin had to cut, which is far from the result's start."""

_POINTER = re.compile(rf"{re.escape(WHOLE_OUTPUT)} ({ID_PATTERN.pattern})")
_OUR_WORDS = re.compile(r"^(?:\[toolweir[\]:].*\n?|\d+\|)", re.MULTILINE)
_LONGEST_VERDICT = 100


@dataclass(frozen=True, slots=True)
class Entry:
    artifact: str
    holds: str
    """One short line, such as "run of `make`: exit 2, error: 'depth' undeclared"."""


def entry_for(output: Output, shortener: Shortener) -> Entry | None:
    """Stores the result, unless it is our own form of one that is stored. None if it can't be read later."""
    if not shortener.settings.mode.digests:
        return None
    tool = real_call(output.call)[0]
    opening = wrapper.opening_of(output.text) or wrapper.opening_for(tool)
    try:
        named = _artifact_named(output.text, shortener)
        if named and is_retrieval_tool(tool):
            return Entry(named.id, subject_of(ToolCall("", named.tool, named.arguments)).name)
        artifact = named or shortener.store.artifacts.put(shortener.caller, original_of(output))
    except (LedgerError, StoreError):
        return None
    subject = subject_of(output.call)
    if opening:
        # A summary has no mark around it, so none of the outside text may be quoted there.
        shortener.mark_untrusted([artifact.id], opening)
        return Entry(artifact.id, subject.name)
    outcome = _outcome(output.text, is_digest=bool(named), is_source=bool(subject.files))
    return Entry(artifact.id, f"{subject.name}: {outcome}" if outcome else subject.name)


def _artifact_named(result: str, shortener: Shortener) -> Artifact | None:
    artifacts = shortener.store.artifacts
    for artifact_id in artifacts_named(result)[:1] or _POINTER.findall(result)[:1]:
        with contextlib.suppress(ArtifactError):
            if artifacts.use(shortener.caller, [artifact_id]):
                return artifacts.find(shortener.caller, artifact_id)
    return None


def _outcome(result: str, *, is_digest: bool, is_source: bool) -> str:
    envelope = open_envelope(result)
    code = envelope.exit_code
    if code is None or (is_source and not code):  # Source speaks of errors without reporting any.
        return ""
    text = envelope.text
    if not envelope.sections[0].is_string:  # An envelope leaves a short output inside its JSON.
        text = "\n".join(map(exact_json.as_text, exact_json.load_object(to_bytes(text)).values()))
    verdict = _verdict(_OUR_WORDS.sub("", text) if is_digest else text, code)
    return f"exit {code}, “{verdict}”" if verdict else f"exit {code}"


def _verdict(text: str, exit_code: int) -> str:
    """The line that says best how a run ended."""
    # Compiling the engine's patterns is the largest part of our own start-up, so it waits until here.
    from interceptors.digests.document import Document
    from interceptors.digests.handlers import read_log
    from interceptors.digests.roles import LineRole
    from interceptors.digests.source import Source

    if not text.strip():
        return ""
    log = read_log(Document(Source(text, exit_code=exit_code)))
    causes = [*log.lines_with(LineRole.ERROR), *log.lines_with(LineRole.FAILURE)] if exit_code else []
    summaries = log.lines_with(LineRole.BAD_SUMMARY) or log.lines_with(LineRole.GOOD_SUMMARY)
    line = next((" ".join(log.document.lines[at].split()) for at in causes[:1] or summaries[-1:]), "")
    return line if len(line) <= _LONGEST_VERDICT else f"{line[: _LONGEST_VERDICT - 1]}…"
