"""MCP sessions: which caller each belongs to, and the requests that were made in it."""

from collections.abc import Mapping
from functools import partial

from aiohttp import hdrs

from interceptors.dialects.base import ToolCall
from interceptors.mcp import replies
from interceptors.mcp.separation import Separation
from interceptors.policy.ownership import Ownership, Resource
from interceptors.wire import sse
from interceptors.wire.errors import DenialError
from interceptors.wire.keys import key
from interceptors.wire.rpc import SESSION_HEADER, Rpc
from proxy.core.call import Authorised
from proxy.core.threads import ThreadPool
from proxy.transport.upstream import UpstreamResponse
from storage.recent import Recent
from storage.store import Store

_REMEMBERED_SESSIONS, _REMEMBERED_REQUEST_BYTES = 4096, 4 * 2**20
_REMEMBERED_ARGUMENTS = 4000


class Sessions:
    """What outlasts one call."""

    def __init__(self) -> None:
        self.owners: Recent[tuple[str, str], str] = Recent(_REMEMBERED_SESSIONS)
        self.requests: Recent[bytes, ToolCall] = Recent(
            _REMEMBERED_REQUEST_BYTES, lambda call: 500 + len(call.arguments)
        )


class CallSession:
    """The session that one call names, or that its reply opens."""

    def __init__(self, call: Authorised, store: Store, threads: ThreadPool, sessions: Sessions) -> None:
        self._call = call
        self._store = store
        self._caller, self._upstream = call.caller.name, call.ask.upstream
        self._named = call.request.headers.get(SESSION_HEADER)
        self._sessions = sessions
        self._threads = threads
        self._ownership = Ownership(store, call.policy, self._caller, self._upstream)
        self._separation = self._separation_of(self._named or "")

    async def check_owner(self) -> None:
        """Of the session, and of the events and tasks that the call names."""
        call, owners = self._call, self._sessions.owners
        for session in call.request.headers.getall(SESSION_HEADER, ()) if call.policy.callers else ():
            if owners.get((self._upstream, session)) == self._caller:
                continue
            if not await self._threads.run(self._ownership.owns, Resource.SESSION, session):
                # As for an expired one, so that a client starts over and a stranger learns nothing.
                reason = f"Session not found among those of {self._caller}. Initialise a new one."
                raise DenialError("unknown_session", reason, status=404)
            owners.put((self._upstream, session), self._caller)
        if self._separation:
            last_events = [name for name in call.request.headers.getall(hdrs.LAST_EVENT_ID, ()) if name]
            await self._threads.run(self._separation.check, last_events, call.ask.rpcs)

    async def note_owner(self, upstream: UpstreamResponse) -> None:
        """Before the caller learns of it. A relay that has restarted may hand an id out again."""
        session = upstream.headers.get(SESSION_HEADER)
        if session and upstream.status < 300 and session != self._named:
            await self._threads.run(self._ownership.assign, Resource.SESSION, session)
            self._sessions.owners.put((self._upstream, session), self._caller)
            self._separation = self._separation_of(session)

    def for_the_server(self, message: Rpc) -> Rpc:
        return self._separation.tagged(message) if self._separation else message

    async def for_the_client(self, data: bytes) -> bytes:
        if self._separation and self._separation.concerns(data):
            return await self._threads.run(self._separation.edit, data)
        return data

    async def admits(self, event: sse.Event) -> bool:
        if not (self._separation and event.id):
            return True
        is_replay = hdrs.LAST_EVENT_ID in self._call.request.headers
        return await self._threads.run(partial(self._separation.admits, event, is_replay=is_replay))

    def remember(self, requests: Mapping[str, Rpc]) -> None:
        """A result can come on a resumed stream, which says nothing of its request."""
        for request_id, request in requests.items():
            if request.name and self._named is not None:
                self.note(request_id, replies.call_of(request))

    def note(self, name: str, made: ToolCall) -> None:
        arguments = made.arguments if len(made.arguments) <= _REMEMBERED_ARGUMENTS else ""
        self._sessions.requests.put(self._key(name), ToolCall("", made.name[:200], arguments))

    def recall(self, name: str) -> ToolCall | None:
        return self._sessions.requests.get(self._key(name))

    def _separation_of(self, session: str) -> Separation | None:
        """The one trusted user has nobody to be kept from."""
        policy = self._call.policy
        return (
            Separation(self._store, policy, self._caller, self._upstream, session) if policy.callers else None
        )

    def _key(self, request_id: str) -> bytes:
        return key(self._caller, self._upstream, self._named or "", request_id)
