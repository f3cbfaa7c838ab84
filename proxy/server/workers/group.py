"""Several workers, which answer for each other through their mailboxes."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.routes.status import Duty, Status, Workers
from proxy.server.workers.mailbox import Mailbox
from proxy.telemetry import merging

log = logging.getLogger(__name__)

_POST_SECONDS = 1
_POLL_SECONDS = 0.003
# Past this, a worker's last status stands in. A large policy takes a second or two to load.
_PATIENCE = {Duty.STATUS: 1, Duty.FLUSH: 2, Duty.RELOAD: 10}


@dataclass(frozen=True, slots=True)
class Membership:
    mailboxes: Sequence[Mailbox]
    number: int
    restarts: int
    sockets: Sequence[socket.socket]
    supervisor: int

    @property
    def mailbox(self) -> Mailbox:
        return self.mailboxes[self.number]

    @property
    def last_good_policy(self) -> bytes | None:
        return max((mailbox.policy for mailbox in self.mailboxes), key=lambda notice: notice.posted).read()


@dataclass
class WorkerGroup(Workers):
    membership: Membership

    def __post_init__(self) -> None:
        # Counters that fell when a worker died would read as a reset, and then as a burst of calls.
        predecessor = self.membership.mailbox.status.read()
        self._inherited = merging.totals_in(predecessor.metrics) if predecessor else []

    async def ask(self, duty: Duty) -> int:
        asked, mailboxes = time.monotonic(), self.membership.mailboxes
        for mailbox in mailboxes:
            mailbox.send(duty)
        while late := sum(mailbox.answered[duty] < asked for mailbox in mailboxes):
            if time.monotonic() - asked > _PATIENCE[duty]:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return late

    async def statuses(self) -> list[Status]:
        await self.ask(Duty.STATUS)
        own = self.membership.mailbox
        mailboxes = [own, *(other for other in self.membership.mailboxes if other is not own)]
        return await asyncio.to_thread(lambda: [*filter(None, (each.status.read() for each in mailboxes))])

    async def attend(self) -> None:
        """Answer the others, for as long as the server runs."""
        mailbox, loop = self.membership.mailbox, asyncio.get_running_loop()
        wanted = {duty: asyncio.Event() for duty in Duty}

        def receive() -> None:
            for duty in mailbox.receive():
                wanted[duty].set()

        loop.add_reader(mailbox.inbox, receive)
        try:
            async with asyncio.TaskGroup() as tasks:
                for duty, event in wanted.items():
                    tasks.create_task(self._answer(duty, event))
                while True:
                    wanted[Duty.STATUS].set()  # so that little is lost if this worker is killed
                    await asyncio.sleep(_POST_SECONDS)
                    if os.getppid() != self.membership.supervisor:
                        signal.raise_signal(signal.SIGTERM)
        finally:
            loop.remove_reader(mailbox.inbox)

    async def _answer(self, duty: Duty, wanted: asyncio.Event) -> None:
        while await wanted.wait():
            wanted.clear()
            began = time.monotonic()
            try:
                await (self._post() if duty is Duty.STATUS else self.duties[duty]())
            except Exception:
                log.exception("a worker could not answer the others")
            else:
                self.membership.mailbox.answered[duty] = began

    async def _post(self) -> None:
        status = await self.status()
        whole = await asyncio.to_thread(merging.merged, [status.metrics, self._inherited], of_one_worker=True)
        await asyncio.to_thread(self.membership.mailbox.status.post, replace(status, metrics=whole))
