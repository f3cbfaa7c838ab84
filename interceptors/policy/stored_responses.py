"""What a Responses server holds for a caller, and a later request can name. This blocks."""

from interceptors.dialects.base import Reply
from interceptors.policy.handles import Handle, Handles
from interceptors.policy.model import Policy
from interceptors.policy.ownership import is_alone_at, not_owner
from interceptors.wire.exact_json import as_list, as_object, as_text
from interceptors.wire.payload import Payload
from storage.store import Store

# An item that has no more than these has no content of its own, so the server fills it in.
_OF_A_REFERENCE = {"id", "type", "status", "summary"}


class StoredResponses:
    def __init__(self, store: Store, policy: Policy, caller: str, upstream: str) -> None:
        self._handles = Handles(store, policy, caller, upstream)
        self._caller, self._upstream = caller, upstream
        self._is_alone = is_alone_at(policy, caller, upstream)

    def check(self, payload: Payload) -> None:
        """Raises ProxyError."""
        handles = self._handles
        if earlier := payload.get("previous_response_id"):
            handles.require(Handle.RESPONSE, str(earlier), if_known=self._is_alone)
        # No capability opens the route that creates a conversation, so it belongs to its first user.
        given = payload.get("conversation")
        if conversation := as_object(given).get("id") or given:
            handles.require(Handle.CONVERSATION, str(conversation), if_known=True)
            if not handles.claim(Handle.CONVERSATION, str(conversation)):
                raise not_owner(self._caller, self._upstream, "that conversation belongs to another caller")
        for item in map(as_object, () if self._is_alone else as_list(payload.get("input"))):
            if "id" in item and {name for name, value in item.items() if value} <= _OF_A_REFERENCE:
                handles.require(Handle.ITEM, str(item["id"]), if_known=True)

    def note(self, reply: Reply) -> None:
        self._handles.receive(Handle.RESPONSE, [reply.id])
        self._handles.receive(Handle.ITEM, [as_text(item.get("id")) for item in reply.turn.get("output", ())])
