"""The proxy's half of the agents' plugins: results before they are cut or dropped, and reads. These block."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from interceptors.dialects.base import ToolCall
from interceptors.formats import wrapper
from interceptors.outputs.index_entries import WHOLE_OUTPUT, Entry, entry_for
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.verdicts import Output
from interceptors.retrieval.tools import Retriever
from interceptors.wire import exact_json
from interceptors.wire.tool_names import READ, SEARCH
from storage.errors import ArtifactError, StoreError
from storage.text import to_bytes

PROTOCOL = 1


@dataclass(frozen=True, slots=True)
class Handled:
    decision: str
    artifact: str | None
    digest: str | None
    pointer: str | None
    """For the gap, should the plugin have to cut a result that is stored but has no digest."""


def hand_over(output: Output, shortener: Shortener, limit: int = 0, stock_size: int = 0) -> Handled:
    """Nothing is counted here. A result counts once, when it reaches a model, in its conversation.

    A `limit` is the most characters that the client will pass on, of the result or of its digest.
    `stock_size` is how many it would have kept without Toolweir.
    """
    if limit:
        shortener = replace(shortener, settings=shortener.settings.for_tool(output.call.name).within(limit))
    verdict = shortener.shorten_for_client(output, stock_size=stock_size).verdict
    artifact_id, pointer = verdict.artifact_id, None
    if artifact_id and (opening := wrapper.opening_for(output.call.name)):
        shortener.mark_untrusted([artifact_id], opening)
    if artifact_id and not verdict.shown and shortener.settings.mode.digests:
        pointer = f"{WHOLE_OUTPUT} {artifact_id}. Use {READ} or {SEARCH} on it."
    return Handled(verdict.decision, artifact_id, verdict.shown, pointer)


def index(outputs: Iterable[Output], shortener: Shortener) -> list[Entry | None]:
    """For results that a summary is about to drop. An id depends only on content, so a stub had the same."""
    return [entry_for(output, shortener) for output in outputs]


def retrieve(call: ToolCall, shortener: Shortener, grantee: str | None) -> str:
    """Hermes takes a plugin's tool as trusted, so the mark on outside text has to come from us."""
    artifact_id = str(exact_json.load_object(to_bytes(call.arguments)).get("id", "")).strip()
    store, wrappers = shortener.store, {}
    with contextlib.suppress(ArtifactError, StoreError):  # the retriever has the words for these
        artifact = store.artifacts.find(grantee, artifact_id)
        marked = shortener.untrusted_opening(artifact.id)
        wrappers[artifact.id] = marked or wrapper.opening_for(artifact.tool)
    return Retriever(store.artifacts, grantee, wrappers=wrappers).answer(call).text
