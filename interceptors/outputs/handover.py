"""The proxy's half of the Hermes plugin: results before Hermes cuts them, and reads. These block."""

import contextlib
from dataclasses import dataclass
from functools import partial

from interceptors.dialects.base import ToolCall
from interceptors.formats import wrapper
from interceptors.outputs import receipts
from interceptors.outputs.pinning import pin_of
from interceptors.outputs.shortening import Output, judge
from interceptors.policy.outputs import OutputSettings
from interceptors.retrieval.tools import Retriever
from interceptors.wire import exact_json
from interceptors.wire.keys import key
from interceptors.wire.tool_names import READ, SEARCH, ToolNames
from storage.errors import ArtifactError, StoreError
from storage.store import Store
from storage.text import to_bytes

PROTOCOL = 1


@dataclass(frozen=True, slots=True)
class Handled:
    decision: str
    artifact: str | None
    digest: str | None
    pointer: str | None
    """For the gap, should the plugin have to cut a result that is stored but has no digest."""


def hand_over(output: Output, caller: str, settings: OutputSettings, store: Store) -> Handled:
    """Nothing is counted here. A result counts once, when it reaches a model, in its conversation."""
    verdict = judge(output, settings, ToolNames(), partial(store.artifacts.put, caller))
    artifact_id, pointer = verdict.artifact_id, None
    if artifact_id and (opening := wrapper.opening_for(output.call.name)):
        receipts.mark_untrusted(store.pins, caller, [artifact_id], opening)
    if artifact_id and verdict.shown:
        receipt = receipts.Receipt(artifact_id, len(to_bytes(output.text)), verdict.handler)
        receipts.keep_receipt(store.pins, caller, output.call.id, receipt)
        store.pins.replace([pin_of(key("handed", caller, verdict.shown), verdict)])  # for the console
    elif artifact_id and settings.mode.digests:
        pointer = f"[toolweir] The whole output is stored as {artifact_id}. Use {READ} or {SEARCH} on it."
    return Handled(verdict.decision, artifact_id, verdict.shown, pointer)


def retrieve(call: ToolCall, caller: str, grantee: str | None, store: Store) -> str:
    """Hermes takes a plugin's tool as trusted, so the mark on outside text has to come from us."""
    artifact_id = str(exact_json.load_object(to_bytes(call.arguments)).get("id", "")).strip()
    wrappers = {}
    with contextlib.suppress(ArtifactError, StoreError):  # the retriever has the words for these
        artifact = store.artifacts.find(grantee, artifact_id)
        marked = receipts.untrusted_opening(store.pins, caller, artifact.id)
        wrappers[artifact.id] = marked or wrapper.opening_for(artifact.tool)
    return Retriever(store.artifacts, grantee, wrappers=wrappers).answer(call).text
