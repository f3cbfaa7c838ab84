"""Codex's rollout: the items of the Responses API, among events. A compaction's copies are no items."""

from collections.abc import Sequence

from interceptors.dialects.base import Role
from interceptors.wire.exact_json import as_count, as_object, as_text
from proxy.cli.audit.files import Row
from proxy.cli.audit.transcript import Transcript, texts_in

_OPENING_BYTES = 48_000


def is_own(row: Row) -> bool:
    return row.get("type") in ("session_meta", "response_item") and "payload" in row


def read(rows: Sequence[Row]) -> Transcript:
    transcript, reply = Transcript("Codex", _OPENING_BYTES), None
    for item in _items(rows):
        kind, role = as_text(item.get("type")), item.get("role")
        if kind.endswith("_output"):
            transcript.add_result(item.get("call_id"), item.get("output"))
            reply = None
        elif role == "assistant" or kind.endswith("_call"):
            reply = reply or transcript.add(Role.ASSISTANT, "")
            reply.text += "".join(texts_in(item.get("content")))
            if "call_id" in item:
                arguments = item.get("arguments") or item.get("input") or item.get("action")
                transcript.add_call(reply, item["call_id"], item.get("name") or kind, arguments)
        elif kind == "message":
            transcript.add(Role.USER if role == "user" else Role.SYSTEM, item.get("content"))
            reply = None
    return transcript


def _items(rows: Sequence[Row]) -> list[Row]:
    """Without the turns that the user took back."""
    items: list[Row] = []
    for row in rows:
        payload = as_object(row.get("payload"))
        if row.get("type") == "response_item":
            items.append(payload)
        elif payload.get("type") == "thread_rolled_back" and (count := as_count(payload.get("num_turns"))):
            turns = [place for place, item in enumerate(items) if item.get("role") == "user"]
            del items[min(turns[-count:], default=len(items)) :]
    return items
