"""Warm-ups: requests for one token, which have a server read a new prompt while the user reads the reply.

One waits until its server is idle, and gives way to any call. It goes on after a side call, such as for a
title. A call with tools ends it: that is its own conversation going on, or another that needs the cache.
"""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import replace
from typing import Any

from interceptors.dialects.usage import UsageWatcher
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Upstream
from interceptors.wire.errors import ProxyError
from proxy.core.account import Account, Ending, Outcome, Round, WarmUp, Work
from proxy.core.call import Authorised
from proxy.core.threads import ThreadPool
from proxy.relays.route_limits import RouteCounts
from proxy.relays.slots import Slots
from proxy.transport.upstream import UpstreamClient
from storage.tables.warming import Warming

# An agent's next call, or its side calls, follow a reply at once. The warm-up lets them go first.
_POLL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 600


class WarmUps:
    def __init__(
        self,
        client: UpstreamClient,
        counts: RouteCounts,
        slots: Slots,
        warming: Warming,
        threads: ThreadPool,
        record: Callable[[Account], None],
    ) -> None:
        self._client, self._counts, self._record = client, counts, record
        self._slots, self._warming, self._threads = slots, warming, threads
        self._open_rounds: Counter[str] = Counter()
        self._waiting: dict[str, asyncio.Task[None]] = {}
        """For each server's address, the latest warm-up. It may be sending."""
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reloaded: Policy | None = None

    def start(self, call: Authorised, body: bytes, tokens: int, purpose: WarmUp) -> None:
        address = call.grant.upstream.address
        if earlier := self._waiting.get(address):
            earlier.cancel()
        self._waiting[address] = self._task(self._warm(call, body, tokens, purpose))

    def may_send(self, call: Authorised, tokens: int) -> bool:
        is_outdated = self._reloaded is not None and self._reloaded is not call.policy
        return not is_outdated and self._counts.has_tokens_left(call, tokens)

    @contextlib.contextmanager
    def giving_way_to(self, call: Authorised) -> Iterator[None]:
        """Around each round of a real call."""
        upstream, address = call.grant.upstream, call.grant.upstream.address
        if not (call.ask.starts_work and (could_be_warmed(upstream) or address in self._waiting)):
            yield
            return
        tasks = self._waiting if "tools" in call.payload.fields else self._sending
        if task := tasks.pop(address, None):
            task.cancel()
        elif self._warming.is_shared and address not in self._waiting:
            self._task(self._threads.run(self._warming.stop, address))
        self._open_rounds[address] += 1
        try:
            yield
        finally:
            self._open_rounds[address] -= 1

    def end_all(self, policy: Policy | None = None) -> None:
        """Each was allowed by the policy of its time, so a new one ends them."""
        self._reloaded = policy
        for task in self._waiting.values():
            task.cancel()

    async def close(self) -> None:
        self.end_all()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _warm(self, call: Authorised, body: bytes, tokens: int, purpose: WarmUp) -> None:
        address, mark = call.grant.upstream.address, os.urandom(8).hex()
        sending: asyncio.Task[None] | None = None
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        try:
            await self._threads.run(self._warming.begin, address, mark)
            while sending is None or sending.cancelled() or not sending.done():
                await asyncio.sleep(_POLL_SECONDS)
                if self._warming.is_shared and not await self._threads.run(
                    self._warming.goes_on, address, mark
                ):
                    return
                if sending is None or sending.cancelled():
                    if time.monotonic() > deadline or not self.may_send(call, tokens):
                        return
                    if await self._slots.are_all_free(call) and not self._open_rounds[address]:
                        self._sending[address] = sending = self._task(self._send(call, body, purpose))
        finally:
            if sending:
                sending.cancel()
            for tasks in (self._waiting, self._sending):
                if tasks.get(address) in (asyncio.current_task(), sending):
                    tasks.pop(address, None)
            self._task(self._threads.run(self._warming.stop, address, mark))

    async def _send(self, call: Authorised, body: bytes, purpose: WarmUp) -> None:
        call = replace(call, trace=call.trace.child(), started=time.time(), clock_start=time.perf_counter())
        this, watcher, ending = Round(1, 0, is_own=True), UsageWatcher(), Ending()
        try:
            slot = self._slots.taken(call) if call.grant.upstream.slots else contextlib.nullcontext()
            async with slot, self._client.send(call, this, body, reads_reply=True) as upstream:
                async for chunk in upstream.chunks:
                    watcher.feed(chunk)
            ending = Ending(upstream.status, Outcome.OK if upstream.status == 200 else Outcome.UPSTREAM_ERROR)
        except ProxyError as error:
            ending = Ending(error.status, error.code, error)
        finally:
            this.usage, this.ended = watcher.usage, call.elapsed
            self._record(
                Account(call, call.elapsed, ending, Work([this], resolved_model=call.model, warm_up=purpose))
            )

    def _task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


def could_be_warmed(upstream: Upstream) -> bool:
    """A server on the internet may charge for a request, even if it runs an engine that we know."""
    return upstream.is_nearby if upstream.warm is None else upstream.warm
