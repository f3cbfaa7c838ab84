"""A call from its arrival to its record."""

import asyncio
import contextlib
from typing import TypeVar

from aiohttp import web

from interceptors.policy.brakes import Brakes
from interceptors.wire import rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import read_payload
from proxy.config.live import LivePolicy
from proxy.core.account import Account, Ending, Work
from proxy.core.call import Call, Captured, Head, Identified, Routed
from proxy.core.trace_context import Sampler, TraceContext
from proxy.relays.base import Relay
from proxy.telemetry.recorder import Recorder
from proxy.transport.downstream import Downstream

Phase = TypeVar("Phase", bound=Call)

_REFUSED_RPC_BYTES, _REFUSED_RPC_SECONDS = 64 * 1024, 1


class OpenCall:
    """It remembers how far the call has got, so that an account can be given however the call ends."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.downstream = Downstream(call)
        self.relay: Relay | None = None
        self.own_work = Work()
        """For a call that Toolweir answers itself."""

    def reach(self, call: Phase) -> Phase:
        self.call = call
        return call

    async def refuse(self, error: ProxyError) -> None:
        call, length = self.call, self.call.request.content_length or 0
        if call.is_mcp and type(call) is Identified and length <= _REFUSED_RPC_BYTES:
            # There was no room for it, so its body is unread. But a reply needs the id of its request.
            with contextlib.suppress(ProxyError, TimeoutError, EOFError, OSError, web.RequestPayloadError):
                body = await asyncio.wait_for(call.request.content.readexactly(length), _REFUSED_RPC_SECONDS)
                payload = read_payload(body)
                self.downstream.unanswered.expect(rpc.read_messages(payload), is_batch=bool(payload.batch))
        await self.downstream.fail(error)

    def account(self) -> Account:
        call, work = self.call, self.own_work
        if self.relay:  # It may have moved the call to another tier.
            call, work = self.relay.call, self.relay.work()
        return Account(call, call.elapsed, self.downstream.ending, work)

    @property
    def is_endless(self) -> bool:
        return isinstance(self.call, Routed) and self.call.ask.is_endless


class Entrance:
    """Where every call begins and ends, whether it is proxied or for a route of our own."""

    def __init__(
        self, policy: LivePolicy, sampler: Sampler | None, brakes: Brakes, recorder: Recorder
    ) -> None:
        self._policy = policy
        self._sampler = sampler
        self._brakes = brakes
        self._recorder = recorder

    def open(self, request: web.Request) -> OpenCall:
        return OpenCall(Call.begin(request, self._policy.current, self._sampler))

    def record_refusal(self, head: Head, key: str, error: ProxyError) -> None:
        """For the capture port."""
        trace = TraceContext.taken_from(head.headers, self._sampler)
        call = Captured(
            request=head, policy=self._policy.current, trace=trace, presented_key=key, dialect=None
        )
        self.record(Account(call, 0, Ending(error.status, error.code, error), Work()))

    def record(self, account: Account) -> None:
        if tokens := account.charged_tokens:
            self._brakes.spend((account.caller, account.upstream_name), tokens)
        self._recorder.record(account)
