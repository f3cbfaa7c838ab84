"""Gives each kind of result its form, and decides whether that form is worth showing."""

import logging
from dataclasses import replace

from interceptors import digests
from interceptors.digests import trimming
from interceptors.digests.dense import data_form
from interceptors.digests.dense.listing_form import ListingForm
from interceptors.digests.source import Digest, Frame, Source
from interceptors.formats import notices
from interceptors.formats.envelope import Envelope
from interceptors.outputs.calls import files_in, real_call
from interceptors.outputs.kinds import Content, ResultKind
from interceptors.outputs.verdicts import Output
from interceptors.policy.outputs import Mode, OutputSettings
from interceptors.wire.tool_names import ToolNames

log = logging.getLogger(__name__)

# A digest that leaves something out risks a retrieval round, so it must save at least this much.
_LEAST_SAVED_SHARE = 0.25
# One that leaves nothing out must still pay for being a form that the model did not expect.
_LEAST_SAVED_SHARE_IF_COMPLETE, _LEAST_SAVED_CHARACTERS = 0.1, 300
# A digest's own heading and instructions, and a line or two.
_SMALLEST_ROOM = 700


class Forms:
    """Each form is a digest whose text is closed in the result's envelope, ready to be shown."""

    def __init__(self, output: Output, envelope: Envelope, settings: OutputSettings) -> None:
        self._size, call = len(output.text), output.call
        self._envelope = envelope
        self._settings = settings
        cut = notices.cut_notice(envelope.unformatted, envelope.frame)
        exit_code = envelope.exit_code if output.exit_code is None else output.exit_code
        self._source = Source(
            envelope.text, *real_call(call), output.request, exit_code, cut, output.may_lack_ends
        )
        self._content = Content(self._source, envelope.for_data().unformatted, files_in(call))
        self._kind = self._content.kind(settings.room_for_data, may_be_working=settings.protected is None)

    @property
    def is_working_material(self) -> bool:
        if self._kind is ResultKind.DIFF and self._settings.protected is None:
            return self._size <= self._settings.room_for_data
        return self._kind is ResultKind.WORKING_MATERIAL

    def of_oversized(self, artifact_id: str, retrieval: ToolNames) -> Digest | None:
        """None where no form would save enough."""
        settings, kind, source = self._settings, self._kind, self._source
        small = _frame(self._envelope, settings.budget, artifact_id, retrieval)
        large = _frame(self._envelope, settings.room_for_data, artifact_id, retrieval)
        if min(small.room, large.room) < _SMALLEST_ROOM:
            return None
        if settings.mode is not Mode.HANDLERS:
            return self._if_it_pays(digests.of_any_text(source, small))
        if kind is ResultKind.HTML:
            return self._if_it_pays(digests.of_html(source, large))
        fits = self._size <= settings.room_for_data
        if kind in (ResultKind.DATA, ResultKind.LISTING):
            form = self._dense(artifact_id, retrieval, only_complete=fits)
            if form or fits or self._size * (1 - _LEAST_SAVED_SHARE) <= settings.room_for_data:
                return form
        elif kind is ResultKind.TEXT:
            return None if fits else self._if_it_pays(digests.of_text(source, large))
        elif kind is ResultKind.DIFF:
            return self._if_it_pays(digests.of_diff(source, small if fits else large))
        return self._if_it_pays(digests.of_log(source, small))

    def of_mid_sized(self, artifact_id: str, retrieval: ToolNames) -> Digest | None:
        """Only a form that leaves out nothing that the model could need."""
        if self._kind in (ResultKind.DATA, ResultKind.LISTING):
            return self._dense(artifact_id, retrieval, only_complete=True)
        if self._kind in (ResultKind.LOG, ResultKind.TEXT):
            frame = _frame(self._envelope, self._size, artifact_id, retrieval)
            return self._if_it_pays(trimming.trimmed(self._source, frame))
        return None

    def _dense(self, artifact_id: str, retrieval: ToolNames, *, only_complete: bool) -> Digest | None:
        content, source = self._content, self._source
        envelope = self._envelope.for_data() if self._kind is ResultKind.DATA else self._envelope
        frame = _frame(envelope, self._settings.room_for_data, artifact_id, retrieval)
        try:
            if self._kind is ResultKind.LISTING and content.listing:
                listing = ListingForm(content.listing, source, frame)
                return self._if_it_pays(listing.complete() or (None if only_complete else listing.partial()))
            table_form = data_form.complete if only_complete else data_form.fitted
            return self._if_it_pays(table_form(content.blocks, source, frame), envelope)
        except Exception:
            log.exception("a dense form failed, so the result is treated as a log")
            return None

    def _if_it_pays(self, digest: Digest | None, envelope: Envelope | None = None) -> Digest | None:
        if digest is None:
            return None
        shown = (envelope or self._envelope).close(digest.text)
        least = self._size * _LEAST_SAVED_SHARE
        if digest.complete:
            least = max(self._size * _LEAST_SAVED_SHARE_IF_COMPLETE, _LEAST_SAVED_CHARACTERS)
        return replace(digest, text=shown) if self._size - len(shown) >= least else None


def _frame(envelope: Envelope, budget: int, artifact_id: str, retrieval: ToolNames) -> Frame:
    room = budget - len(envelope.payload(""))
    # The text around an escaped string may exceed a small budget. That is better than no digest at all.
    room = max(room, min(room + envelope.cost("".join(envelope.around)), _SMALLEST_ROOM))
    return Frame(artifact_id, retrieval, room, envelope.cost)
