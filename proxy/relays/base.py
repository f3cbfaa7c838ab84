"""What all relays share: sending a round, and counting the call against its route's limits."""

import abc
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from interceptors.outputs.tally import Tally
from proxy.core.account import Round, Work
from proxy.core.call import Authorised
from proxy.core.limits import Limits
from proxy.core.threads import Pools
from proxy.relays.route_limits import RouteCounts, RouteHold
from proxy.relays.slots import Slots
from proxy.relays.warm_ups import WarmUps
from proxy.transport.downstream import Downstream
from proxy.transport.upstream import UpstreamClient, UpstreamResponse


@dataclass(frozen=True, slots=True)
class Outbound:
    client: UpstreamClient
    route_counts: RouteCounts
    limits: Limits
    pools: Pools
    warm_ups: WarmUps
    slots: Slots


class Relay(abc.ABC):
    """Each is made for one call. It answers through `downstream`, or raises ProxyError."""

    def __init__(self, call: Authorised, downstream: Downstream, outbound: Outbound) -> None:
        self.call = call
        self._downstream = downstream
        self._client, self._limits, self._pools = outbound.client, outbound.limits, outbound.pools
        self._warm_ups = outbound.warm_ups
        self._rounds: list[Round] = []
        self._has_sent = False
        self._tally = Tally()
        self._hold = RouteHold(outbound.route_counts, self._rounds)
        self._slots, self._slot, self._slot_at = outbound.slots, contextlib.AsyncExitStack(), ""
        self._waits: list[tuple[float, float]] = []

    async def run(self) -> None:
        async with self._hold, self._slot:
            await self._relay()

    def work(self) -> Work:
        """So far."""
        return Work(self._rounds, self._tally, self.call.model, waits=self._waits)

    @abc.abstractmethod
    async def _relay(self) -> None:
        """It takes `_hold` before it contacts the upstream."""

    def _new_round(self) -> Round:
        self._rounds.append(Round(len(self._rounds) + 1, self.call.elapsed, is_own=self._has_sent))
        self._has_sent = True
        return self._rounds[-1]

    @contextlib.asynccontextmanager
    async def _send(self, edited: bytes | None, *, reads_reply: bool) -> AsyncIterator[UpstreamResponse]:
        with self._warm_ups.giving_way_to(self.call):
            await self._take_slot()
            async with self._client.send(
                self.call, self._new_round(), edited, reads_reply=reads_reply
            ) as upstream:
                yield upstream

    async def _take_slot(self) -> None:
        """It is kept through hidden rounds, or another call could push this prompt out of the cache."""
        call, upstream = self.call, self.call.grant.upstream
        if upstream.address == self._slot_at:
            return
        await self._slot.aclose()
        self._slot_at, began = upstream.address, call.elapsed
        if upstream.slots and call.ask.starts_work:
            try:
                await self._slot.enter_async_context(self._slots.taken(call))
            finally:
                self._waits.append((began, call.elapsed))

    async def _pass_through(self, edited: bytes | None) -> None:
        await self._hold.take(self.call)
        async with self._send(edited, reads_reply=False) as upstream:
            await self._downstream.relay_untouched(upstream)
