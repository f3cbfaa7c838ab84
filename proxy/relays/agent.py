"""A call to an agent: whose run or session it touches, and which ones its reply hands out."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from interceptors.dialects.base import Usage
from interceptors.policy.operations import Operation
from interceptors.policy.ownership import Ownership, Resource
from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_count, as_object, as_text
from proxy.core.call import SESSION_HEADER, Call
from proxy.core.threads import ThreadPool
from proxy.transport.upstream import UpstreamClient, UpstreamResponse, only, read_whole
from storage.tables.pins import Pins

_SCOPE_HEADER = "X-Hermes-Session-Key"
_SMALL_REPLIES = (Operation.START_RUN, Operation.CREATE_SESSION, Operation.RUN_STATUS)


class AgentLink:
    def __init__(
        self, call: Call, client: UpstreamClient, pins: Pins, threads: ThreadPool, max_bytes: int
    ) -> None:
        assert call.ask is not None
        self._call = call
        self._ask = call.ask
        self._client = client
        self._ownership = Ownership(pins, call.caller_name, call.ask.upstream)
        self._threads = threads
        self._max_bytes = max_bytes

    async def check(self) -> None:
        if self._call.policy.callers:
            await self._threads.run(self._check_ownership)

    def _check_ownership(self) -> None:
        call = self._call
        sessions, scopes = (
            [value.strip() for value in call.request.headers.getall(name, ())]
            for name in (SESSION_HEADER, _SCOPE_HEADER)
        )
        self._ownership.check(self._ask, [*filter(None, sessions)], [*filter(None, scopes)])
        opens_session = self._ask.endpoint.operation is Operation.CHAT and not any(sessions[:1])
        if opens_session and (messages := self._ownership.messages_kept_apart(call.payload)):
            call.edits["messages"] = messages

    @contextlib.asynccontextmanager
    async def send(self, call: Call) -> AsyncIterator[UpstreamResponse]:
        """An id is recorded as the caller's before the caller can know it."""
        async with self._client.send(call) as upstream:
            operation = self._ask.endpoint.operation
            if session := upstream.headers.get(SESSION_HEADER):
                call.session = session
                if not await self._threads.run(self._ownership.claim, Resource.SESSION, session) and call.key:
                    upstream.headers.popall(SESSION_HEADER)
            if upstream.status < 300 and operation in _SMALL_REPLIES:
                body = await read_whole(upstream.chunks, self._max_bytes)
                await self._threads.run(self._note, exact_json.load_object(body))
                yield upstream.with_chunks(only(body))
            elif upstream.status < 300 and operation is Operation.RUN_EVENTS:
                async with contextlib.aclosing(self._watching(upstream.chunks)) as chunks:
                    yield upstream.with_chunks(chunks)
            else:
                yield upstream

    async def _watching(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        splitter = sse.Splitter(self._max_bytes)
        async for chunk in chunks:
            for event in splitter.feed(chunk):
                if b'"usage"' in event.raw:
                    await self._threads.run(self._note, exact_json.load_object(event.data or b""))
            yield chunk

    def _note(self, reply: dict[str, Any]) -> None:
        call, ownership, operation = self._call, self._ownership, self._ask.endpoint.operation
        if operation is Operation.START_RUN and (run := as_text(reply.get("run_id"))):
            call.run = run
            ownership.claim(Resource.RUN, run)
            ownership.claim(Resource.SESSION, run)  # unless it was given one, a run's session has its id
        elif operation is Operation.CREATE_SESSION:
            if session := as_text(
                as_object(reply.get("session", reply)).get("id") or reply.get("session_id")
            ):
                call.session = session
                ownership.claim(Resource.SESSION, session)
        elif (usage := as_object(reply.get("usage"))) and ownership.first_report_of_usage(
            self._ask.endpoint.run
        ):
            call.usage += Usage(as_count(usage.get("input_tokens")), 0, as_count(usage.get("output_tokens")))
