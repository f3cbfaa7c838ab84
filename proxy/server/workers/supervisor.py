"""The parent of the workers. It only starts them, passes signals on, and replaces any that dies."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from proxy.config.settings import Settings
from proxy.routes.status import Duty
from proxy.server.workers import STOP_NOW
from proxy.server.workers.group import Membership
from proxy.server.workers.mailbox import Mailbox
from proxy.transport.listening import StartError, bind

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
# A worker that fails at once must not keep a core busy with forking.
_SECONDS_BETWEEN_STARTS = 1
# Each posts its status every second.
_HUNG_SECONDS = 60


class Supervisor:
    def __init__(self, settings: Settings, work: Callable[[Membership], None]) -> None:
        """Raises StartError."""
        self._work = work
        self._sockets = bind(settings.host, settings.port)
        self._mailboxes = [Mailbox() for _ in range(settings.workers)]
        self._workers: dict[int, BaseProcess] = {}
        self._started: dict[int, float] = {}
        self._starts: Counter[int] = Counter()
        self._stops = 0

    def run(self) -> None:
        """Raises StartError."""
        signal.signal(signal.SIGTERM, self._count_stop)
        signal.signal(signal.SIGINT, self._count_stop)
        signal.signal(signal.SIGHUP, self._reload)
        try:
            # The first goes alone, so that a fault is reported once, and the others get its policy.
            self._start_all(range(1))
            self._start_all(range(1, len(self._mailboxes)))
            while not self._stops:
                for number in self._workers:
                    self._tend(number)
                self._pause()
        finally:
            self._stop()

    def _start_all(self, numbers: range) -> None:
        for number in () if self._stops else numbers:
            self._start(number)
        for number in numbers:
            mailbox = self._mailboxes[number]
            while not (self._stops or mailbox.status.posted):
                if not self._workers[number].is_alive():
                    raise StartError(mailbox.start_error.read() or "a worker failed; see the log")
                time.sleep(_POLL_SECONDS / 5)

    def _start(self, number: int) -> None:
        membership = Membership(self._mailboxes, number, self._starts[number], self._sockets, os.getpid())
        # Forking is safe here, since this process has no threads and no connections.
        worker = multiprocessing.get_context("fork").Process(target=self._be_a_worker, args=(membership,))
        worker.start()
        self._workers[number], self._started[number] = worker, time.monotonic()
        self._starts[number] += 1

    def _be_a_worker(self, membership: Membership) -> None:
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        try:
            self._work(membership)
        except StartError as error:
            membership.mailbox.start_error.post(str(error))
            if membership.restarts:
                log.error("a new worker could not start: %s", error)
            sys.exit(1)

    def _tend(self, number: int) -> None:
        worker = self._workers[number]
        if worker.is_alive():
            if self._is_hung(number):
                log.error("worker %s has been silent for %d s, and is killed", worker.pid, _HUNG_SECONDS)
                worker.kill()
                worker.join(1)
        elif time.monotonic() - self._started[number] >= _SECONDS_BETWEEN_STARTS:
            code = worker.exitcode or 0
            ending = f"signal {-code}" if code < 0 else f"status {code}"
            log.warning("worker %s ended with %s, and is replaced", worker.pid, ending)
            worker.close()
            self._start(number)

    def _is_hung(self, number: int) -> bool:
        heard = max(self._mailboxes[number].status.posted, self._started[number])
        return time.monotonic() - heard > _HUNG_SECONDS

    def _pause(self) -> None:
        began = time.monotonic()
        time.sleep(_POLL_SECONDS)
        if time.monotonic() - began > _HUNG_SECONDS / 2:  # we were all stopped, as by Ctrl-Z
            self._started = dict.fromkeys(self._started, time.monotonic())

    def _stop(self) -> None:
        for listener in self._sockets:
            listener.close()
        while alive := [number for number, worker in self._workers.items() if worker.is_alive()]:
            for number in alive:  # again and again, since one that is just starting would miss it
                wanted = STOP_NOW if self._stops > 1 else signal.SIGTERM
                sent = signal.SIGKILL if self._is_hung(number) else wanted
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._workers[number].pid or 0, sent)
            self._pause()

    def _count_stop(self, *_: object) -> None:
        self._stops += 1

    def _reload(self, *_: object) -> None:
        for mailbox in self._mailboxes:
            mailbox.send(Duty.RELOAD)
