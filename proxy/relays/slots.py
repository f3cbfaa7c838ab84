"""Has calls wait their turn at a server that takes only so many at once.

Processes that share a ledger queue there. While it fails, each goes by its own calls.
"""

import asyncio
import contextlib
import secrets
import sys
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from interceptors.policy import queueing
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire.errors import ProxyError
from proxy.core.call import Authorised
from proxy.core.threads import ThreadPool
from proxy.transport.upstream import UNREACHABLE
from storage.errors import LedgerError
from storage.store import Store
from storage.tables.holds import LEASE_SECONDS
from storage.tables.tickets import Ticket

# Nothing tells us when another process frees a slot.
_POLL_SECONDS = 0.05


@dataclass
class _Line:
    """This process's calls at one server."""

    upstream: Upstream
    is_shared_out: bool
    tickets: dict[str, Ticket] = field(default_factory=dict)
    answers: dict[str, asyncio.Future[bool]] = field(default_factory=dict)
    """For each ticket, whether it got a slot or found the queue full."""
    has_changed: asyncio.Event = field(default_factory=asyncio.Event)

    def fail_the_waiting(self, error: ProxyError) -> None:
        """Or each in turn would wait out a sleeping server's time to connect, while its fallback is idle."""
        for answer in self.answers.values():
            if not answer.done():
                answer.set_exception(ProxyError(error.status, error.code, error.message))


class Slots:
    def __init__(self, store: Store, threads: ThreadPool) -> None:
        self._store, self._threads = store, threads
        self._lines: dict[str, _Line] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def taken(self, call: Authorised) -> AsyncIterator[None]:
        """For an upstream that has slots. Raises ProxyError if its queue is full."""
        line, ticket = self._line_for(call), Ticket(secrets.token_hex(12), call.caller.name, time.time())
        line.tickets[ticket.id] = ticket
        line.answers[ticket.id] = answer = asyncio.get_running_loop().create_future()
        line.has_changed.set()
        try:
            if not await answer:
                raise _queue_full(line.upstream)
            yield
        except ProxyError as error:
            if error.code == UNREACHABLE:
                line.fail_the_waiting(error)
            raise
        finally:
            del line.answers[ticket.id]
            line.tickets.pop(ticket.id, None)
            line.has_changed.set()

    async def are_all_free(self, call: Authorised) -> bool:
        upstream = call.grant.upstream
        if upstream.address in self._lines:
            return False
        return not (upstream.slots and await self._advance(_Line(upstream, bool(call.policy.callers)), []))

    def adopt(self, policy: Policy) -> None:
        """The calls that already wait get the new numbers too."""
        upstreams = {each.address: each for each in policy.upstreams.values() if each.kind is Kind.MODEL}
        for address, line in self._lines.items():
            line.upstream, line.is_shared_out = upstreams.get(address, line.upstream), bool(policy.callers)
            line.has_changed.set()

    async def close(self) -> None:
        """After the last call. Other processes get its slots now, and not when their leases end."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _line_for(self, call: Authorised) -> _Line:
        upstream, is_shared_out = call.grant.upstream, bool(call.policy.callers)
        if (line := self._lines.get(upstream.address)) is None:
            line = self._lines[upstream.address] = _Line(upstream, is_shared_out)
            self._tasks.add(task := asyncio.create_task(self._serve(line)))
            task.add_done_callback(self._tasks.discard)
        return line

    async def _serve(self, line: _Line) -> None:
        while True:
            line.has_changed.clear()
            own = [*line.tickets.values()]
            placed = {each.id: each for each in await self._advance(line, own)}
            for name in line.tickets.keys() & {each.id for each in own}:
                if ticket := placed.get(name):
                    line.tickets[name] = ticket
                else:
                    del line.tickets[name]
                if (not ticket or ticket.is_served) and not line.answers[name].done():
                    line.answers[name].set_result(bool(ticket))
            if not (own or line.tickets):
                del self._lines[line.upstream.address]
                return
            must_poll = self._store.ledger.is_shared and not all(
                each.done() for each in line.answers.values()
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if must_poll else LEASE_SECONDS / 4):
                    await line.has_changed.wait()

    async def _advance(self, line: _Line, own: Sequence[Ticket]) -> list[Ticket]:
        upstream, ledger = line.upstream, self._store.ledger
        advance = partial(
            queueing.advance,
            slots=upstream.slots or sys.maxsize,
            queue=upstream.queue,
            is_shared_out=line.is_shared_out,
        )
        if ledger.is_shared and not ledger.problem:
            with contextlib.suppress(LedgerError):
                return await self._threads.run(self._store.tickets.exchange, upstream.address, own, advance)
        return advance(own)


def _queue_full(upstream: Upstream) -> ProxyError:
    message = f"Too many calls are waiting for the upstream {upstream.label}. Try again shortly"
    error = ProxyError(503, "queue_full", f"{message}, or raise upstreams.{upstream.name}.queue.")
    error.headers["Retry-After"] = "5"
    return error
