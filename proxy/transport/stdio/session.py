"""A child and its open streams. Stdio is one channel, so each message must be given to the right stream."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from interceptors.policy.upstreams import Program, Upstream
from interceptors.wire import exact_json, rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_object
from interceptors.wire.rpc import Rpc
from proxy.transport.stdio.child import Child, Reaper
from proxy.transport.stdio.streams import Stream

log = logging.getLogger(__name__)

_PROGRESS, _SUBSCRIPTION = "progressToken", "io.modelcontextprotocol/subscriptionId"
_CANCELLED = "notifications/cancelled"
_OPENINGS = ("initialize", "server/discover")
_KEPT_MESSAGES, _LARGEST_KEPT = 100, 64 * 1024
_LAST_WORDS_SECONDS = 1


class Session:
    """MCP of 2026 has no sessions. Its requests share one child for each caller, under ids of our own."""

    def __init__(self, upstream: Upstream, program: Program, caller: str, *, is_shared: bool) -> None:
        self.upstream, self.program, self.caller = upstream, program, caller
        self.stop = asyncio.Event()
        self.last_used = time.monotonic()
        self.streams: list[Stream] = []
        self.is_dispensable = is_shared
        """No client would miss it while it has no stream. One that stops listening has probably quit."""
        self._is_shared = is_shared
        self._child: Child | None = None
        self._started = asyncio.Event()
        self._failure: ProxyError | None = None
        self._asked: dict[str, tuple[Stream, Rpc]] = {}
        """By the id that the child knows."""
        self._numbers = itertools.count(1)
        self._unheard: deque[bytes] = deque(maxlen=_KEPT_MESSAGES)
        self._is_open = False

    async def run(self, reaper: Reaper, max_line: int) -> None:
        """The child's whole life."""
        try:
            self._child = child = await Child.start(self.upstream, self.program, max_line)
        except (OSError, ValueError) as error:
            ending = f"could not be started: {getattr(error, 'strerror', None) or error}"
        else:
            try:
                reaper.add(child.pid)
                self._started.set()
                ending = await child.run(self._take, self.stop)
            finally:
                reaper.remove(child.pid)
        if self.stop.is_set():
            ending = "was stopped, as its session has ended"
        else:
            log.warning("the MCP server %s %s", self.upstream.label, ending)
        message = f"The MCP server {self.upstream.label} {ending}. See Toolweir's log."
        self._failure = ProxyError(502, "upstream_exited", message)
        self._started.set()
        self.stop.set()
        if failing := [asyncio.create_task(each.fail(self._failure)) for each in self.streams]:
            await asyncio.wait(failing, timeout=_LAST_WORDS_SECONDS)

    async def serve(self, stream: Stream, messages: Sequence[Rpc]) -> None:
        """Sends the messages, and returns when the stream has had all that it waits for."""
        self.streams.append(stream)
        try:
            await self._started.wait()
            if self._failure:
                await stream.fail(self._failure)
                return
            assert self._child
            is_answered = not (stream.waiting or stream.is_listener)
            while self._unheard and not is_answered:
                await stream.write(self._unheard.popleft())
            for message in messages:
                await self._give_up_on(message)
                await self._child.send(self._for_the_child(message, stream))
            if not is_answered:
                await stream.ended.wait()
        finally:
            self._leave(stream)

    def is_busy_with(self, messages: Sequence[Rpc]) -> bool:
        """Whether a reply to one of them could not be told from another request's."""
        return not self._is_shared and any(rpc.id_key(each.id) in self._asked for each in messages if each.id)

    def _leave(self, stream: Stream) -> None:
        self.streams.remove(stream)
        self.last_used = time.monotonic()
        self.is_dispensable |= stream.is_listener
        for name in [name for name, (waiting, _) in self._asked.items() if waiting is stream]:
            del self._asked[name]
            if self._is_shared and self._child:  # There, hanging up is how a client cancels.
                params = {"requestId": int(name)}
                self._child.write(exact_json.dump({"jsonrpc": "2.0", "method": _CANCELLED, "params": params}))
        if not (self._is_open or self.streams):  # Nobody has learnt of it, or it speaks no MCP of this kind.
            self.stop.set()

    def _for_the_child(self, message: Rpc, stream: Stream) -> bytes:
        if not message.id:
            return exact_json.join_members(message.fields)
        if not self._is_shared:
            self._asked[rpc.id_key(message.id)] = stream, message
            return exact_json.join_members(message.fields)
        number = next(self._numbers)
        self._asked[repr(number)] = stream, message
        renamed = message.with_fields(message.fields | {"id": b"%d" % number})
        return renamed.with_meta({_PROGRESS: number} if _PROGRESS in message.meta else {})

    async def _give_up_on(self, message: Rpc) -> None:
        """A cancelled request gets no reply, and its stream must not wait for one."""
        name = repr(message.params.get("requestId")) if message.method == _CANCELLED else ""
        if found := self._asked.pop(name, None):
            stream, request = found
            failure = ProxyError(499, "cancelled", "The client cancelled this request.")
            await stream.write(rpc.error_message(request.id, failure), name)

    async def _take(self, line: bytes) -> bool:
        try:
            messages = exact_json.items(line) if line.startswith(b"[") else [line]
            parsed = [(raw, exact_json.members(raw)) for raw in messages]
            for raw, fields in parsed:
                if "method" in fields:
                    await self._pass_on(raw, fields)
                elif "id" in fields:
                    await self._reply(raw, fields)
        except (ValueError, RecursionError):
            return False
        return all("jsonrpc" in fields for _, fields in parsed)

    async def _reply(self, raw: bytes, fields: dict[str, bytes]) -> None:
        if found := self._asked.pop(rpc.id_key(fields["id"]), None):
            stream, request = found
            self._is_open |= "result" in fields or request.method not in _OPENINGS
            if self._is_shared:
                raw = _with_subscription(fields | {"id": request.id or b""}, "result", request)
            await stream.write(raw, rpc.id_key(request.id or b""))

    async def _pass_on(self, raw: bytes, fields: dict[str, bytes]) -> None:
        """A notification, or a request of the server's own."""
        params = exact_json.load_object(fields.get("params", b"{}"))
        if found := self._concerned(params):
            stream, request = found
            if self._is_shared and _PROGRESS in params:
                token = exact_json.dump(request.meta.get(_PROGRESS))
                given = exact_json.members(fields["params"]) | {_PROGRESS: token}
                fields = fields | {"params": exact_json.join_members(given)}
            await stream.write(_with_subscription(fields, "params", request) if self._is_shared else raw)
            return
        open_now = [each for each in self.streams if each.is_listener or each.waiting]
        if self._is_shared:  # It names no request, so it is certain to concern one only if that is alone.
            open_now = open_now if len(open_now) == 1 else []
        if open_now:
            await max(reversed(open_now), key=lambda each: each.is_listener).write(raw)
        elif len(raw) <= _LARGEST_KEPT and not self._is_shared:
            self._unheard.append(raw)

    def _concerned(self, params: dict[str, Any]) -> tuple[Stream, Rpc] | None:
        token = params.get(_PROGRESS)
        if self._is_shared:
            return self._asked.get(repr(token or as_object(params.get("_meta")).get(_SUBSCRIPTION)))
        return next((each for each in self._asked.values() if each[1].meta.get(_PROGRESS, ()) == token), None)


def _with_subscription(fields: dict[str, bytes], part: str, request: Rpc) -> bytes:
    """A subscription goes by the id of the request that opened it."""
    if _SUBSCRIPTION.encode() in fields.get(part, b"") and request.method == "subscriptions/listen":
        inner = exact_json.members(fields[part])
        meta = exact_json.members(inner.get("_meta", b"{}")) | {_SUBSCRIPTION: request.id or b""}
        fields = fields | {part: exact_json.join_members(inner | {"_meta": exact_json.join_members(meta)})}
    return exact_json.join_members(fields)
