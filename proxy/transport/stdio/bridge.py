"""The HTTP side of the stdio servers: which child a request is for, and how many may live for how long."""

import asyncio
import contextlib
import logging
import secrets
import shutil
import socket
import time
from collections.abc import Sequence

from aiohttp import hdrs, web

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Program, Upstream
from interceptors.wire import rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import read_payload
from interceptors.wire.rpc import SESSION_HEADER, Rpc, Unanswered
from proxy.core.shares import is_fair
from proxy.transport.headers import MAX_HEADER_BYTES
from proxy.transport.stdio import CALLER_HEADER, socket_of
from proxy.transport.stdio.child import Reaper
from proxy.transport.stdio.session import Session
from proxy.transport.stdio.streams import Stream

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.25


class Bridge:
    """Only one worker has it. It listens once a policy names a `command`."""

    def __init__(self, instance: str, max_body: int, policy: Policy) -> None:
        self._instance, self._max_body = instance, max_body
        self._sessions: dict[str, Session] = {}
        self._lives: dict[Session, asyncio.Task[None]] = {}
        self._reaper = Reaper()
        self._serving: asyncio.Task[None] | None = None
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self._policy = policy
        for session in self._lives:
            upstream = policy.upstreams.get(session.upstream.name)
            caller = policy.callers.get(session.caller)
            is_allowed = not policy.callers or (caller and session.upstream.name in caller.routes)
            if not (is_allowed and upstream and upstream.program == session.program):
                session.stop.set()
        if self._serving is None and any(each.program for each in policy.upstreams.values()):
            try:
                self._serving = asyncio.create_task(self._serve(self._bind()))
            except OSError as error:
                log.error("no stdio server can be started, as TMPDIR takes no socket: %s", error)

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
            shutil.rmtree(socket_of(self._instance).parent, ignore_errors=True)
        for session in self._lives:
            session.stop.set()
        await asyncio.gather(*self._lives.values())

    def _bind(self) -> socket.socket:
        """Its folder admits our own user alone, since whoever reaches it has passed the policy."""
        path = socket_of(self._instance)
        shutil.rmtree(path.parent, ignore_errors=True)  # left by a worker that died
        path.parent.mkdir(mode=0o700)
        return socket.create_server(str(path), family=socket.AF_UNIX)

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=0)  # The proxy has applied its own limit.
        app.router.add_route("*", "/{name}", self._handle)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            max_field_size=MAX_HEADER_BYTES,
            shutdown_timeout=0.1,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                if not socket_of(self._instance).exists():  # Systems clear old files out of TMPDIR.
                    for site in runner.sites:
                        await site.stop()
                    with contextlib.suppress(OSError):
                        await web.SockSite(runner, self._bind()).start()
                self._end_idle_sessions()
        finally:
            await runner.cleanup()

    def _end_idle_sessions(self) -> None:
        for session in self._lives:
            upstream = self._policy.upstreams.get(session.upstream.name)
            limit = upstream.program.idle_seconds if upstream and upstream.program else 0
            if limit and not session.streams and time.monotonic() - session.last_used > limit:
                session.stop.set()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        unanswered = Unanswered()
        try:
            payload = read_payload(await request.read(), "application/json")
            messages = rpc.read_messages(payload) if request.method == hdrs.METH_POST else []
            unanswered.expect(messages, is_batch=payload.batch is not None)
            name, session = await self._session_for(request, messages)
            if session.is_busy_with(messages):
                raise rpc.malformed("A request with this id is still open in this session.")
        except ProxyError as error:
            status = 200 if error.status >= 500 and unanswered.requests else error.status
            return web.Response(
                status=status, body=unanswered.error_body(error), content_type="application/json"
            )
        if request.method == hdrs.METH_DELETE:
            session.stop.set()
            await asyncio.wait([self._lives[session]])
            return web.Response()
        stream = Stream(
            request, messages, {SESSION_HEADER: name} if name else {}, is_batch=unanswered.is_batch
        )
        if stream.is_listener:
            await stream.begin()
        await session.serve(stream, messages)
        return stream.response if stream.response.prepared else web.Response(status=202)

    async def _session_for(self, request: web.Request, messages: Sequence[Rpc]) -> tuple[str, Session]:
        """With the id that the client is to know it by, if any."""
        upstream = self._policy.upstreams.get(request.match_info["name"])
        caller, named = request.headers[CALLER_HEADER], request.headers.get(SESSION_HEADER, "")
        if not (upstream and upstream.program):
            raise ProxyError(502, "upstream_unreachable", "The policy has just changed. Try again.")
        if any(each.method == "initialize" for each in messages):
            name = secrets.token_urlsafe(24)
            return name, await self._open(name, upstream, upstream.program, caller, is_shared=False)
        if not named and any(each.is_stateless and each.id for each in messages):
            name = f"{upstream.name} {caller}"
            return "", self._live(name) or await self._open(
                name, upstream, upstream.program, caller, is_shared=True
            )
        if not named and any(each.is_stateless for each in messages):
            raise web.HTTPAccepted  # A notification could only name a request by an id that no child knows.
        if not named:
            status = 400 if request.method == hdrs.METH_POST else 405
            raise rpc.RpcError("no_session", rpc.INVALID_REQUEST, "Send initialize first.", status)
        session = self._live(named)
        if session is None or (session.upstream.name, session.caller) != (upstream.name, caller):
            raise ProxyError(404, "unknown_session", "Session not found: it has ended. Initialise a new one.")
        return named, session

    def _live(self, name: str) -> Session | None:
        session = self._sessions.get(name)
        return None if session is None or session.stop.is_set() else session

    async def _open(
        self, name: str, upstream: Upstream, program: Program, caller: str, *, is_shared: bool
    ) -> Session:
        while not self._has_room(upstream, program, caller):
            await self._make_room(upstream, program)
            if found := self._live(name):
                return found
        session = self._sessions[name] = Session(upstream, program, caller, is_shared=is_shared)
        self._lives[session] = asyncio.create_task(self._run(name, session))
        return session

    async def _run(self, name: str, session: Session) -> None:
        try:
            await session.run(self._reaper, self._max_body)
        finally:
            del self._lives[session]
            if self._sessions.get(name) is session:
                del self._sessions[name]

    def _has_room(self, upstream: Upstream, program: Program, caller: str) -> bool:
        holders = [each.caller for each in self._lives if each.upstream.name == upstream.name]
        free, held = program.max_sessions - len(holders) - 1, holders.count(caller)
        rivals = [each for each in self._policy.callers.values() if upstream.name in each.routes]
        return free >= 0 and (not held or len(rivals) < 2 or is_fair(held + 1, free))

    async def _make_room(self, upstream: Upstream, program: Program) -> None:
        """Many clients quit without ending their session."""
        own = [each for each in self._lives if each.upstream.name == upstream.name]
        spare = [each for each in own if each.stop.is_set() or (each.is_dispensable and not each.streams)]
        if not spare:
            message = (
                f"The MCP server {upstream.label} has no room for another session. "
                f"End one, or raise upstreams.{upstream.name}.max_sessions, which is {program.max_sessions}."
            )
            raise ProxyError(503, "too_many_sessions", message)
        oldest = min(spare, key=lambda each: (not each.stop.is_set(), each.last_used))
        oldest.stop.set()
        await asyncio.wait([self._lives[oldest]])
