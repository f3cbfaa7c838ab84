"""Handles: the ids that an upstream gives out, and later takes as leave to read what they name.

To the upstream all callers come with one key, so a handle is good only from the caller that received it, in
the same MCP session. These methods use the ledger, so they block.
"""

import enum
from collections.abc import Iterable

from interceptors.policy.model import Policy
from interceptors.policy.ownership import not_owner, owner_in
from interceptors.wire.errors import quoted
from interceptors.wire.keys import key
from storage.store import Store
from storage.tables.upstream_facts import Owner


class Handle(enum.StrEnum):
    """Stored keys hold these values."""

    RESPONSE = "response"
    ITEM = "item"
    CONVERSATION = "conversation"
    EVENT = "event"
    TASK = "task"
    EVENT_TEXT = "event text"
    """A whole event, by which one that a server replays to the wrong caller is known."""
    RESUMABLE = "resumable session"


class Handles:
    def __init__(self, store: Store, policy: Policy, caller: str, upstream: str, session: str = "") -> None:
        self._store = store
        self._owner = Owner(caller)
        self._upstream = upstream
        # A server may be known by several names, such as one for each tier.
        self._server = policy.upstreams[upstream].address
        self._session = session

    def receive(self, kind: Handle, names: Iterable[str]) -> None:
        """Before the caller can know them. A server that gives an id out again means the new thing by it."""
        self._store.handles.replace({self._key(kind, name): self._owner for name in names if name})

    def claim(self, kind: Handle, name: str) -> bool:
        """True unless another caller came first."""
        earlier = self._store.handles.claim({self._key(kind, name): self._owner})
        return all(owner == self._owner for owner in earlier.values())

    def has(self, kind: Handle, name: str) -> bool:
        return self._store.handles.one(self._key(kind, name)) == self._owner

    def require(self, kind: Handle, name: str, *, if_known: bool = False) -> None:
        """Raises ProxyError. With `if_known`, a handle that no caller has received passes."""
        owner = owner_in(self._store, self._store.handles, self._key(kind, name), kind)
        if owner != self._owner and not (if_known and owner is None):
            where = "in this session" if self._session else "through Toolweir"
            reason = f"the {kind} {quoted(name)} is not one that it received {where}"
            raise not_owner(self._owner.caller, self._upstream, reason)

    def _key(self, kind: Handle, name: str) -> bytes:
        return key("handle", self._server, self._session, kind, name)
