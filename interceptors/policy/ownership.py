"""Which caller each run and session at an upstream belongs to. To the upstream, all come with one key.

These methods use the ledger, so they block.
"""

import enum
import secrets

from interceptors.policy.ask import Ask
from interceptors.policy.model import Policy
from interceptors.wire import exact_json
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.exact_json import as_list, as_object, as_text
from interceptors.wire.keys import key
from interceptors.wire.payload import Payload, text_of
from storage.errors import LedgerError
from storage.store import Store
from storage.tables import facts
from storage.tables.keyed import KeyedTable
from storage.tables.upstream_facts import Owner

_HERMES_TEXT_LIMIT = 65_536


class Resource(enum.StrEnum):
    """What a caller can own at an upstream. Stored keys hold these values."""

    RUN = "run"
    SESSION = "session"
    MEMORY_SCOPE = "session key"
    OPENING = "opening"
    RUN_USAGE = "run usage"


class Ownership:
    def __init__(self, store: Store, policy: Policy, caller: str, upstream: str) -> None:
        self._store = store
        self._policy = policy
        self._caller = caller
        self._upstream = upstream

    def check(self, ask: Ask, sessions: list[str], scopes: list[str]) -> None:
        """What we have never seen is refused too: it may be one of the agent's own conversations."""
        if ask.endpoint.run:
            self._require(Resource.RUN, ask.endpoint.run)
        if "previous_response_id" in ask.resumes:
            raise self._denial("previous_response_id may name another caller's history. Use session_id")
        if "session_id" in ask.resumes:
            sessions = [*sessions, as_text(ask.resumes["session_id"])]
        for session in sessions:
            self._require(Resource.SESSION, session)
        for scope in scopes:
            if self._may_have_lost_its_owner(Resource.MEMORY_SCOPE, scope):
                raise self._denial(
                    f"the ledger was rebuilt, and the session key {quoted(scope)} may be another caller's. "
                    "An admin can give it to this one, with POST /admin/owners"
                )
            if not self.claim(Resource.MEMORY_SCOPE, scope):
                raise self._denial(f"the session key {quoted(scope)} belongs to another caller")

    def claim(self, resource: Resource, name: str) -> bool:
        """True if it is this caller's, now or from before."""
        earlier = self._store.owners.claim({self._key(resource, name): Owner(self._caller)})
        return all(owner.caller == self._caller for owner in earlier.values())

    def assign(self, resource: Resource, name: str) -> None:
        """Makes it this caller's, whoever had it before."""
        self._store.owners.replace({self._key(resource, name): Owner(self._caller)})

    def adopt(self, resource: Resource, name: str) -> None:
        """Makes it this caller's if it is nobody's. Raises ProxyError if it is, or may be, another's."""
        what = f"The {resource} {quoted(name)} at '{self._upstream}'"
        if self._may_have_lost_its_owner(resource, name):
            raise ProxyError(409, "not_owner", f"{what} may be another caller's, as the ledger was rebuilt.")
        if not self._owner(resource, name):
            self.claim(resource, name)
        if (owner := self._owner(resource, name)) and owner.caller != self._caller:
            raise ProxyError(409, "not_owner", f"{what} belongs to {owner.caller}, and stays so.")

    def owns(self, resource: Resource, name: str) -> bool:
        return self._owner(resource, name) == Owner(self._caller)

    def first_report_of_usage(self, run: str) -> bool:
        """A run's usage shows in its last event and in every later status, and must count once."""
        return not self._store.owners.claim({self._key(Resource.RUN_USAGE, run): Owner(self._caller)})

    def messages_kept_apart(self, payload: Payload) -> bytes | None:
        """Other messages for a chat without a session id, if another caller has opened with the same words.

        Hermes derives a session from the system text and the first user message, so the two would share one.
        """
        messages = [as_object(message) for message in as_list(payload.get("messages"))]
        opening = [message for message in messages if message.get("role") == "system"]
        opening += [message for message in messages if message.get("role") == "user"][:1]
        words = "".join("".join(text_of(message)[:_HERMES_TEXT_LIMIT] for message in opening).split())
        # We can't be sure what Hermes makes of content that is not plain text, so that is always marked.
        plain = all(isinstance(message.get("content"), str) for message in opening)
        if not opening or (plain and self._has_to_itself(words)):
            return None
        mark = f"Caller: {self._caller}"
        if not self.claim(Resource.OPENING, mark.replace(" ", "") + words):
            mark += f" {secrets.token_hex(8)}"
        marked = exact_json.dump({"role": "system", "content": mark})
        return exact_json.join_items([marked, *exact_json.items(payload.fields["messages"])])

    def _has_to_itself(self, opening: str) -> bool:
        try:
            is_sure = not self._may_have_lost_its_owner(Resource.OPENING, opening)
        except ProxyError:
            return False
        return is_sure and self.claim(Resource.OPENING, opening)

    def _may_have_lost_its_owner(self, resource: Resource, name: str) -> bool:
        """For what belongs to the first who names it. Raises ProxyError."""
        if is_alone_at(self._policy, self._caller, self._upstream) or self._owner(resource, name):
            return False
        try:
            return bool(facts.read(self._store.ledger, facts.OWNERS_LOST))
        except LedgerError:
            raise _cannot_tell(resource) from None

    def _owner(self, resource: Resource, name: str) -> Owner | None:
        return owner_in(self._store, self._store.owners, self._key(resource, name), resource)

    def _require(self, resource: Resource, name: str) -> None:
        if not self.owns(resource, name):
            mend = ". An admin can give it to this caller, with POST /admin/owners"
            if resource is Resource.SESSION:
                mend += (
                    ", which `toolweir setup hermes --policy FILE` does for Herald's earlier chats. "
                    "Or create a session with POST /api/sessions"
                )
            reason = f"the {resource} {quoted(name)} is not one that it began through Toolweir"
            raise self._denial(reason + mend)

    def _key(self, resource: Resource, name: str) -> bytes:
        return key("owner", self._upstream, resource, name)

    def _denial(self, reason: str) -> DenialError:
        return not_owner(self._caller, self._upstream, reason)


def is_alone_at(policy: Policy, caller: str, upstream: str) -> bool:
    """Whether no other caller has a route to that server, by any of its names."""
    server = policy.upstreams[upstream].address
    others = (each for each in policy.callers.values() if each.name != caller)
    return all(policy.upstreams[name].address != server for each in others for name in each.routes)


def owner_in(store: Store, table: KeyedTable[Owner], row: bytes, kind: str) -> Owner | None:
    """Raises ProxyError if there may be one that can't be read now."""
    owner = table.one(row)
    if owner is None and store.ledger.problem:
        raise _cannot_tell(kind)
    return owner


def not_owner(caller: str, upstream: str, reason: str) -> DenialError:
    return DenialError("not_owner", f"Toolweir refused a call from {caller} to '{upstream}': {reason}.")


def _cannot_tell(kind: str) -> ProxyError:
    message = f"Toolweir's ledger is failing, so it can't tell whose {kind} this is. Try again later."
    return ProxyError(503, "storage_failed", message)
