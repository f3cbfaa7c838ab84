"""Decides, for one tool result that has not been seen before, what the model gets."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from interceptors.dialects.base import ToolCall
from interceptors.outputs.envelope import VIEW_VERSION, Envelope, open_envelope
from interceptors.outputs.protection import is_working_material, real_call
from interceptors.outputs.recognition import artifacts_named, is_ours
from interceptors.outputs.settings import Mode, OutputSettings
from interceptors.retrieval.definitions import ToolNames, is_retrieval_tool
from interceptors.tally import Decision
from storage.artifacts import Original, shortest_id
from storage.errors import StoreError
from storage.text import to_bytes, to_text

log = logging.getLogger(__name__)

# A digest risks a retrieval round, which saving less than a quarter doesn't pay for.
_LARGEST_USEFUL_SHARE = 0.75
# A digest's own heading and instructions, and a line or two.
_SMALLEST_ROOM = 700
# A digest from an MCP relay comes back escaped, and perhaps twice, so it may pass the threshold again.
_RELAYED_BUDGETS = 3


@dataclass(frozen=True, slots=True)
class Output:
    """A result, with everything that its digest may depend on."""

    text: str
    call: ToolCall
    request: str = ""


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    artifact_id: str | None = None
    shown: str | None = None
    """None where the result goes whole."""
    handler: str | None = None
    possible: str | None = None
    """What `handlers` mode would have shown, where the mode kept the result whole."""


def original_of(output: Output, envelope: Envelope | None = None) -> Original:
    text = (envelope or open_envelope(output.text)).text
    return Original(
        to_bytes(output.text), to_bytes(text), VIEW_VERSION, output.call.name, output.call.arguments
    )


def original_of_bytes(raw: bytes, call: ToolCall) -> Original:
    """Bytes that are not text have no envelope, and are their own view."""
    text = to_text(raw)
    if to_bytes(text) != raw:
        return Original(raw, raw, VIEW_VERSION, call.name, call.arguments)
    return original_of(Output(text, call))


def judge(
    output: Output, settings: OutputSettings, retrieval: ToolNames | None, store: Callable[[Original], str]
) -> Verdict:
    """`store` keeps an original and returns its id. No digest is made unless it succeeds."""
    if settings.tools:
        settings = settings.for_tool(real_call(output.call)[0])
    if len(output.text) <= settings.threshold:
        return Verdict(Decision.SMALL)
    artifact_id = None
    try:
        envelope = open_envelope(output.text)
        artifact_id = store(original_of(output, envelope)) if settings.mode.stores else None
        if artifact_id and settings.mode.digests:
            return _shorten(output, envelope, artifact_id, settings, retrieval)
        trial = _shorten(
            output, envelope, shortest_id("0" * 64), replace(settings, mode=Mode.HANDLERS), ToolNames()
        )
        return Verdict(Decision.MODE, artifact_id, possible=trial.shown)
    except StoreError:
        return Verdict(Decision.STORE_FAILED)
    except Exception:
        log.exception("a digest failed, so the result goes to the model whole")
        return Verdict(Decision.DIGEST_FAILED, artifact_id)


def _shorten(
    output: Output,
    envelope: Envelope,
    artifact_id: str,
    settings: OutputSettings,
    retrieval: ToolNames | None,
) -> Verdict:
    tool, arguments = real_call(output.call)
    text = envelope.text
    protected = is_working_material(tool, arguments) if settings.protected is None else settings.protected
    if protected or is_ours(text) or is_retrieval_tool(tool):
        return Verdict(Decision.PROTECTED, artifact_id)
    if len(output.text) <= _RELAYED_BUDGETS * settings.budget and all(
        artifacts_named(section.text) for section in envelope.sections
    ):
        return Verdict(Decision.PROTECTED, artifact_id)
    if retrieval is None:
        return Verdict(Decision.NO_RETRIEVAL, artifact_id)

    room = settings.budget - len(envelope.payload(""))
    if room < _SMALLEST_ROOM:
        return Verdict(Decision.LITTLE_SAVED, artifact_id)
    # Compiling the engine's patterns is the largest part of our own start-up, so it waits for a digest.
    from interceptors import digests
    from interceptors.digests.source import Frame, Source

    source = Source(text, tool, arguments, output.request, envelope.exit_code)
    frame = Frame(artifact_id, retrieval, room, envelope.cost)
    digest = digests.digest(source, frame, handlers=settings.mode is Mode.HANDLERS)
    shown = envelope.close(digest.text)
    if len(shown) > len(output.text) * _LARGEST_USEFUL_SHARE:
        return Verdict(Decision.LITTLE_SAVED, artifact_id)
    return Verdict(Decision.DIGESTED, artifact_id, shown, digest.handler)
