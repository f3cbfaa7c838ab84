"""The forms in which models have been shown an artifact: digests, pointers to earlier results, and stubs."""

from collections.abc import Iterator

from interceptors.conversation.reviser import REPEAT_HANDLER
from interceptors.conversation.shown import Change, Revision
from interceptors.formats.envelope import digest_in
from interceptors.outputs.recognition import artifacts_named
from interceptors.wire import exact_json
from storage.store import Store
from storage.text import to_text

# A set holds every stub of its batch, so each may be tens of kilobytes.
_SEARCHED_SETS = 50


def shown_of(store: Store, artifact_id: str, caller: str | None) -> list[dict[str, str]]:
    """Its digests, the latest first, and then its revisions in the order they were made. This blocks.

    A revision tells of the calls around it. With a `caller`, only those of its conversations are given.
    """
    forms = {to_text(pin.value): ("digest", pin.handler) for pin in store.pins.digests_of(artifact_id)}
    for revision in _revisions_of(store, artifact_id, caller):
        handler = REPEAT_HANDLER if revision.change == Change.REPEAT else ""
        forms.setdefault(revision.text, (revision.change, handler))
    return [
        {"form": form, "handler": handler, "shown": shown, "text": digest_in(shown)}
        for shown, (form, handler) in forms.items()
    ]


def _revisions_of(store: Store, artifact_id: str, caller: str | None) -> Iterator[Revision]:
    for entries in store.reports.revisions_naming(artifact_id, caller, _SEARCHED_SETS):
        revisions = (Revision(*fields) for fields in exact_json.load(entries).values())
        yield from (each for each in revisions if _artifact_of(each) == artifact_id)


def _artifact_of(revision: Revision) -> str:
    """A result that came as a plugin's digest has no artifact of its own, but its heading names one."""
    return revision.artifact or revision.copied_from or next(iter(artifacts_named(revision.text)), "")
