"""One server's process: lines in, lines out, and an end that leaves nothing running."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from interceptors.policy.upstreams import Program, Upstream
from proxy.core import credentials
from storage.text import to_text

log = logging.getLogger(__name__)

# Any other variable may hold a key.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_GRACE_SECONDS = 1
_LOGGED_CHARACTERS = 2000


def _inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


class Reaper:
    """Keeps `reaper.py` running for as long as there is a child."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, group: int) -> None:
        self._groups.add(group)
        if self._process is None:
            command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
            self._process = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, env=_inherited(), start_new_session=True
            )
        self._tell(b"+%d\n" % group)

    def remove(self, group: int) -> None:
        self._groups.discard(group)
        self._tell(b"-%d\n" % group)
        if self._process and not self._groups:
            with self._process:
                self._process.kill()
            self._process = None

    def _tell(self, line: bytes) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(line)


class Child:
    def __init__(self, upstream: Upstream, program: Program, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._upstream, self._program, self._process = upstream, program, process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self.pid = process.pid

    @classmethod
    async def start(cls, upstream: Upstream, program: Program, max_line: int) -> "Child":
        """Raises OSError. It leads a process group, so that whatever it starts can be ended with it."""
        pipe = subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *program.command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=_inherited() | dict(program.env),
            start_new_session=True,
            limit=max_line,
        )
        return cls(upstream, program, process)

    def write(self, message: bytes) -> None:
        """In JSON, a line break can only be layout."""
        if not self._stdin.is_closing():
            self._stdin.write(message.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n")

    async def send(self, message: bytes) -> None:
        self.write(message)
        with contextlib.suppress(ConnectionError):  # `run` reports how it ended.
            await self._stdin.drain()

    async def run(self, take: Callable[[bytes], Awaitable[bool]], stop: asyncio.Event) -> str:
        """Until it ends, or must. Returns how it ended. `take` says whether a line was a message."""
        reading, relaying = asyncio.create_task(self._read(take)), asyncio.create_task(self._log_stderr())
        exiting, stopping = asyncio.create_task(self._process.wait()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([reading, exiting, stopping], return_when=asyncio.FIRST_COMPLETED)
            self._stdin.close()
            await asyncio.wait([exiting], timeout=_GRACE_SECONDS)
            self._signal(signal.SIGTERM)
            await asyncio.wait([exiting, reading, relaying], timeout=_GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            await asyncio.wait([exiting], timeout=_GRACE_SECONDS)
            for task in (reading, relaying, exiting, stopping):
                task.cancel()
        if reading.done() and (failure := reading.exception()):
            return "sent a message larger than --max-body" if isinstance(failure, ValueError) else "was lost"
        code = self._process.returncode or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)

    async def _read(self, take: Callable[[bytes], Awaitable[bool]]) -> None:
        while line := await self._stdout.readline():
            if not await take(line.strip()):  # Some servers print a banner there.
                self._log(line)

    async def _log_stderr(self) -> None:
        while not self._stderr.at_eof():
            with contextlib.suppress(ValueError):  # a line past the limit, which is dropped
                self._log(await self._stderr.readline())

    def _log(self, line: bytes) -> None:
        if text := credentials.masked(to_text(line), *self._program.secrets).rstrip():
            log.info("%s[%d]: %s", self._upstream.name, self.pid, text[:_LOGGED_CHARACTERS])
