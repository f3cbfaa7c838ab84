"""Lets whichever worker gets a request for metrics, health or a reload answer for all of them."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from proxy.routes.status import Status
from proxy.server.workers.board import Request, Seat
from proxy.telemetry import merging

log = logging.getLogger(__name__)

_POST_SECONDS = 1
_POLL_SECONDS = 0.003
# Past this, a worker's last status stands in. A large policy takes a second or two to load.
_PATIENCE = {Request.STATUS: 1, Request.FLUSH: 2, Request.RELOAD: 10}


@dataclass(frozen=True, slots=True)
class Membership:
    seats: Sequence[Seat]
    number: int
    restarts: int
    sockets: Sequence[socket.socket]
    supervisor: int

    @property
    def seat(self) -> Seat:
        return self.seats[self.number]

    @property
    def last_good_policy(self) -> bytes | None:
        return max((seat.policy for seat in self.seats), key=lambda notice: notice.posted).read()


class Alone:
    """A crew of one."""

    def __init__(
        self, status: Callable[[], Awaitable[Status]], duties: Mapping[Request, Callable[[], Awaitable[None]]]
    ) -> None:
        self._status = status
        self._duties = duties

    async def ask(self, request: Request) -> int:
        """Have every worker do it. Returns how many did not, in time."""
        await self._duties[request]()
        return 0

    async def statuses(self) -> list[Status]:
        """This worker's comes first."""
        return [await self._status()]

    async def attend(self) -> None:
        """For as long as the server runs."""


class Crew(Alone):
    def __init__(
        self,
        status: Callable[[], Awaitable[Status]],
        duties: Mapping[Request, Callable[[], Awaitable[None]]],
        membership: Membership,
    ) -> None:
        super().__init__(status, duties)
        self._membership = membership
        # Counters that fell when a worker died would read as a reset, and then as a burst of calls.
        predecessor = membership.seat.status.read()
        self._inherited = merging.totals_in(predecessor.metrics) if predecessor else []

    async def ask(self, request: Request) -> int:
        asked, seats = time.monotonic(), self._membership.seats
        for seat in seats:
            seat.send(request)
        while late := sum(seat.answered[request] < asked for seat in seats):
            if time.monotonic() - asked > _PATIENCE[request]:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return late

    async def statuses(self) -> list[Status]:
        await self.ask(Request.STATUS)
        seats = sorted(self._membership.seats, key=lambda seat: seat is not self._membership.seat)
        return await asyncio.to_thread(lambda: [status for seat in seats if (status := seat.status.read())])

    async def attend(self) -> None:
        seat, loop = self._membership.seat, asyncio.get_running_loop()
        wanted = {request: asyncio.Event() for request in Request}

        def receive() -> None:
            for request in seat.receive():
                wanted[request].set()

        loop.add_reader(seat.inbox, receive)
        try:
            async with asyncio.TaskGroup() as tasks:
                for request, event in wanted.items():
                    tasks.create_task(self._answer(request, event))
                while True:
                    wanted[Request.STATUS].set()  # so that little is lost if this worker is killed
                    await asyncio.sleep(_POST_SECONDS)
                    if os.getppid() != self._membership.supervisor:
                        signal.raise_signal(signal.SIGTERM)
        finally:
            loop.remove_reader(seat.inbox)

    async def _answer(self, request: Request, wanted: asyncio.Event) -> None:
        while await wanted.wait():
            wanted.clear()
            began = time.monotonic()
            try:
                await (self._post() if request is Request.STATUS else super().ask(request))
            except Exception:
                log.exception("a worker could not answer the others")
            else:
                self._membership.seat.answered[request] = began

    async def _post(self) -> None:
        status = await self._status()

        def post() -> None:
            whole = merging.merged([status.metrics, self._inherited], of_one_worker=True)
            self._membership.seat.status.post(replace(status, metrics=whole))

        await asyncio.to_thread(post)
