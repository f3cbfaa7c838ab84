"""Decides, for one tool result that has not been seen before, what the model gets."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from interceptors.dialects.base import ToolCall
from interceptors.formats.envelope import FIRST_VIEW, Envelope, open_envelope
from interceptors.outputs.calls import is_to_be_obeyed, real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.tally import Decision
from interceptors.policy.outputs import Mode, OutputSettings
from interceptors.wire.tool_names import REPLY_CHARACTERS, ToolNames
from storage.artifacts.catalogue import Artifact
from storage.artifacts.originals import Original, shortest_id
from storage.errors import StoreError
from storage.text import to_bytes, to_text

log = logging.getLogger(__name__)

# A digest from an MCP relay comes back escaped, and perhaps twice, so it may have grown past its budget.
_RELAYED_GROWTH = 2


@dataclass(frozen=True, slots=True)
class Output:
    """A result, with everything that its digest may depend on."""

    text: str
    call: ToolCall
    request: str = ""
    exit_code: int | None = None
    """Where a plugin gives it beside the text."""
    may_lack_ends: bool = False
    """It comes from a copy that its client does not always save in full."""


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    artifact_id: str | None = None
    shown: str | None = None
    """None where the result goes whole."""
    handler: str | None = None
    possible: str | None = None
    """What `handlers` mode would have shown, where the mode kept the result whole."""


@dataclass(frozen=True, slots=True)
class Unstored:
    """Stands in for an artifact, where a digest is only tried."""

    id: str
    view: int

    @classmethod
    def of(cls, original: Original) -> "Unstored":
        return cls(shortest_id(hashlib.sha256(original.raw).hexdigest()), original.view)


Stored = Artifact | Unstored
Keep = Callable[[Original], Stored]
Knows = Callable[[Sequence[str]], bool]
"""Whether the caller has any of these artifacts."""


def original_of(output: Output, envelope: Envelope | None = None) -> Original:
    envelope = envelope or open_envelope(output.text)
    raw, text = to_bytes(output.text), to_bytes(envelope.text)
    original = Original(raw, text, envelope.view, output.call.name, output.call.arguments)
    if envelope.view == FIRST_VIEW:
        return original
    first = to_bytes(open_envelope(output.text, FIRST_VIEW).text)
    return replace(original, in_earlier_view=replace(original, text=first, view=FIRST_VIEW))


def original_of_bytes(raw: bytes, call: ToolCall) -> Original:
    """Bytes that are not text have no envelope, and are their own view."""
    text = to_text(raw)
    if to_bytes(text) != raw:
        return Original(raw, raw, FIRST_VIEW, call.name, call.arguments)
    return original_of(Output(text, call))


def judge(
    output: Output, settings: OutputSettings, retrieval: ToolNames | None, store: Keep, knows: Knows = bool
) -> Verdict:
    """No digest is made unless `store` has kept the original."""
    if settings.tools:
        settings = settings.for_tool(real_call(output.call)[0])
    if len(output.text) <= settings.largest_untouched:
        return Verdict(Decision.SMALL)
    artifact_id = None
    try:
        envelope = open_envelope(output.text)
        original = original_of(output, envelope)
        if _is_our_own(output, envelope, settings, knows):
            settings = replace(settings, protected=True)

        def trial() -> str | None:
            in_full = replace(settings, mode=Mode.HANDLERS)
            names = retrieval if settings.mode.digests else ToolNames()
            return _shorten(output, envelope, Unstored.of(original), in_full, names).shown

        if len(output.text) <= settings.threshold and not trial():
            return Verdict(Decision.SMALL)  # A mid-sized result is stored only if it is to be shortened.
        if settings.mode.stores:
            stored = store(original)
            artifact_id = stored.id
            if settings.mode.digests:
                return _shorten(output, envelope, stored, settings, retrieval)
        return Verdict(Decision.MODE, artifact_id, possible=trial())
    except StoreError:
        return Verdict(Decision.STORE_FAILED)
    except Exception:
        log.exception("a digest failed, so the result goes to the model whole")
        return Verdict(Decision.DIGEST_FAILED, artifact_id)


def _shorten(
    output: Output, envelope: Envelope, stored: Stored, settings: OutputSettings, retrieval: ToolNames | None
) -> Verdict:
    if envelope.view > max(stored.view, FIRST_VIEW):
        # An earlier release stored it, and the lines of that release's view count.
        envelope = open_envelope(output.text, FIRST_VIEW)
    if _is_protected(output, settings):
        return Verdict(Decision.PROTECTED, stored.id)
    # Compiling the engine's patterns is the largest part of our own start-up, so it waits for a digest.
    from interceptors.outputs.forms import Forms

    forms = Forms(output, envelope, settings)
    if forms.is_working_material:
        return Verdict(Decision.PROTECTED, stored.id)
    if retrieval is None:
        return Verdict(Decision.NO_RETRIEVAL, stored.id)
    shorten = forms.of_oversized if len(output.text) > settings.threshold else forms.of_mid_sized
    if form := shorten(stored.id, retrieval):
        return Verdict(Decision.DIGESTED, stored.id, form.text, form.handler)
    return Verdict(Decision.LITTLE_SAVED, stored.id)


def _is_protected(output: Output, settings: OutputSettings) -> bool:
    """Whether it must stay whole, because the policy or its tool says so."""
    return is_to_be_obeyed(real_call(output.call)[0]) if settings.protected is None else settings.protected


def _is_our_own(output: Output, envelope: Envelope, settings: OutputSettings, knows: Knows) -> bool:
    """A digest or a retrieval's answer. Any output can imitate our heading, and any tool our names."""
    if len(output.text) > _RELAYED_GROWTH * max(settings.room_for_data, REPLY_CHARACTERS):
        return False
    named = [each for section in envelope.sections for each in artifacts_named(section.text)]
    return bool(named) and knows(named)
