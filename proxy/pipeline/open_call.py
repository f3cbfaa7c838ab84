"""A call from its arrival to its record."""

from typing import TypeVar

from aiohttp import web

from interceptors.policy.brakes import Brakes
from interceptors.wire.errors import ProxyError
from proxy.config.live import LivePolicy
from proxy.core.account import Account, Ending, Work
from proxy.core.call import Call, Captured, Head, Routed
from proxy.core.trace_context import Sampler, TraceContext
from proxy.relays.base import Relay
from proxy.telemetry.recorder import Recorder
from proxy.transport.downstream import Downstream

Phase = TypeVar("Phase", bound=Call)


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
