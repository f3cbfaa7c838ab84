"""Counts calls against their routes' limits.

Each process counts its own calls. Where there are several, or where dispatched runs count too, the ledger
counts them all, and while it fails each goes by its own count.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from types import TracebackType
from typing import Self

from interceptors.policy.brakes import Brakes, check
from interceptors.policy.model import Capability, Route, RouteLimits
from interceptors.wire.errors import DenialError
from proxy.core.account import Round
from proxy.core.call import Authorised
from proxy.core.threads import ThreadPool
from storage.errors import LedgerError
from storage.store import Store
from storage.tables.holds import LEASE_SECONDS, Edge, Use

# A client can have a whole reply, and call again, just before another process gives its place up.
_HANDOVER_SECONDS = 0.05
# The rest of a day's tokens are kept for real calls.
_WARMED_SHARE = 0.5


class RouteCounts:
    def __init__(self, store: Store, threads: ThreadPool) -> None:
        self.brakes = Brakes()
        self._store = store
        self._threads = threads
        self._holds: set[str] = set()

    async def take(self, edge: Edge, route: Route, calls: int) -> str | None:
        """Names the hold in the ledger, if one was made. Raises DenialError."""
        ledger, limits = self._store.ledger, route.limits
        counts_runs = Capability.DISPATCH in route.capabilities and limits.concurrent_calls
        if not (ledger.is_shared or counts_runs) or limits == RouteLimits() or ledger.problem:
            return None
        try:
            return await self._take(edge, limits, calls)
        except DenialError as refusal:
            if refusal.code != "concurrent_calls":
                raise
        await asyncio.sleep(_HANDOVER_SECONDS)
        return await self._take(edge, limits, calls)

    def has_tokens_left(self, call: Authorised, tokens: int) -> bool:
        """For a warm-up. It takes no share of the other limits, or a real call could be refused for it."""
        limit = call.grant.route.limits.tokens_per_day
        edge = call.caller.name, call.ask.upstream
        return not limit or self.brakes.spent_today(edge) + tokens < limit * _WARMED_SHARE

    async def end(self, hold: str, edge: Edge, tokens: int, *, keep_start: bool) -> None:
        def end() -> None:
            with contextlib.suppress(LedgerError):  # its lease will run out
                self._store.holds.end(hold, edge, tokens, keep_start=keep_start)

        self._holds.discard(hold)
        if not self._store.ledger.problem:
            await asyncio.shield(self._threads.run(end))

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 4)
            if self._holds:
                with contextlib.suppress(LedgerError):
                    await self._threads.run(self._store.holds.renew, sorted(self._holds))

    async def _take(self, edge: Edge, limits: RouteLimits, calls: int) -> str | None:
        hold, tokens = secrets.token_hex(12), 0

        def allow(use: Use, now: float) -> None:
            nonlocal tokens
            tokens = use.tokens_today
            check(edge, limits, calls, use, now)

        taking = asyncio.ensure_future(self._threads.run(self._store.holds.take, hold, edge, calls, allow))
        try:
            await asyncio.shield(taking)
        except asyncio.CancelledError:  # the client has left, and its place must not stay taken
            with contextlib.suppress(LedgerError, DenialError):
                await taking
                await self.end(hold, edge, 0, keep_start=False)
            raise
        except LedgerError:
            return None
        finally:
            self.brakes.resume({edge: tokens})
        self._holds.add(hold)
        return hold


class RouteHold:
    """One call's share of its route's limits, from `take` until `leave` or the end of the block."""

    def __init__(self, counts: RouteCounts, rounds: Sequence[Round]) -> None:
        """`rounds` is the call's growing list, whose tokens are spent on leaving."""
        self._counts = counts
        self._rounds = rounds
        self._edge: Edge | None = None
        self._own = contextlib.ExitStack()
        self._in_the_ledger: tuple[str, Edge, RouteLimits] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._own.__exit__(kind, error, trace)
        await self.leave(began_work=not isinstance(error, DenialError))

    async def take(self, call: Authorised) -> None:
        """If the call has moved to another route, its share of the old one is given up."""
        edge, limits = (call.caller.name, call.ask.upstream), call.grant.route.limits
        if edge == self._edge or not call.ask.starts_work:
            return
        await self.leave()
        self._edge = edge
        self._own.enter_context(self._counts.brakes.hold(edge, limits, call.ask.jobs))
        if hold := await self._counts.take(edge, call.grant.route, call.ask.jobs):
            self._in_the_ledger = hold, edge, limits

    async def leave(self, *, began_work: bool = True) -> None:
        self._own.close()
        if self._in_the_ledger:
            (hold, edge, limits), self._in_the_ledger = self._in_the_ledger, None
            tokens = sum(each.usage.input + each.usage.output for each in self._rounds)
            await self._counts.end(
                hold, edge, tokens, keep_start=began_work and bool(limits.calls_per_minute)
            )
