"""The forms in which models have been shown an artifact: digests, pointers to earlier results, and stubs."""

from collections.abc import Sequence

from interceptors.conversation.reviser import REPEAT_HANDLER
from interceptors.conversation.shown import Change, Revision
from interceptors.formats.envelope import digest_in
from interceptors.outputs.recognition import artifacts_named
from interceptors.wire import exact_json
from storage.store import Store
from storage.tables.pins import Pin
from storage.text import to_text

# A set holds every stub of its batch, so each may be tens of kilobytes.
_SEARCHED_SETS = 50


def shown_of(store: Store, artifact_id: str, caller: str | None) -> list[dict[str, str]]:
    """Its digests, the latest first, and then its revisions in the order they were made. This blocks.

    A revision tells of the calls around it. With a `caller`, only those of its conversations are given.
    """
    sets = store.reports.revisions_naming(artifact_id, caller, _SEARCHED_SETS)
    return _described(store.pins.digests_of(artifact_id), sets, artifact_id)


def shown_in(store: Store, artifact_id: str, conversation: str) -> list[dict[str, str]]:
    """The same for one conversation, whose digests come in the order that it got them."""
    digests = store.digests_in(conversation, artifact_id)
    return _described(digests, store.reports.revisions_in(conversation, artifact_id), artifact_id)


def _described(digests: Sequence[Pin], sets: Sequence[bytes], artifact_id: str) -> list[dict[str, str]]:
    forms = {to_text(pin.value): ("digest", pin.handler) for pin in digests}
    for entries in sets:
        for revision in (Revision(*fields) for fields in exact_json.load(entries).values()):
            if _artifact_of(revision) == artifact_id:
                handler = REPEAT_HANDLER if revision.change == Change.REPEAT else ""
                forms.setdefault(revision.text, (revision.change, handler))
    return [
        {"form": form, "handler": handler, "shown": shown, "text": digest_in(shown)}
        for shown, (form, handler) in forms.items()
    ]


def _artifact_of(revision: Revision) -> str:
    """A result that came as a plugin's digest has no artifact of its own, but its heading names one."""
    return revision.artifact or revision.copied_from or next(iter(artifacts_named(revision.text)), "")
