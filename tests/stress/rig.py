"""What every scenario has: a model, a client, proxies to start, and a way to hold a figure to its bound."""

import contextlib
import ctypes
import io
import json
import os
import random
import re
import tempfile
import time
from pathlib import Path

import aiohttp

from tests.support.model import Model
from tests.support.proxy import ProxyProcess

MIB = 2**20


class WatchedProxy(ProxyProcess):
    def memory(self, field="VmRSS"):
        """In MiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def peak_memory(self):
        return self.memory("VmHWM")

    def descriptors(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def cpu_seconds(self):
        """Of all its threads. Unlike the time on the wall, it hardly depends on what else is running."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def post(self, body, **options):
        """Large bodies go in pieces, so that this process keeps its other streams on time."""
        large = isinstance(body, bytes) and len(body) > MIB // 2
        return super().post(io.BytesIO(body) if large else body, **options)

    async def refusal(self, body, **options):
        """The status with the error's code, and the seconds that it took."""
        started = time.monotonic()
        async with self.post(body, **options) as response:
            ending = b""
            async for piece in response.content.iter_any():
                ending = (ending + piece)[-4096:]
        seconds = time.monotonic() - started
        last = ending.strip().splitlines()[-1].removeprefix(b"data: ")
        return f"{response.status} {json.loads(last).get('error', {}).get('code', '')}".strip(), seconds


class Rig:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.missed = 0
        self._proxies = []

    @contextlib.asynccontextmanager
    async def running(self):
        async with contextlib.AsyncExitStack() as self._stack:
            self.data = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="toolweir-stress-"))
            self.model = await self._stack.enter_async_context(Model().running())
            self.http = await self._stack.enter_async_context(
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
                )
            )
            yield
            logs = "".join(proxy.log for proxy in self._proxies)
            if (found := logs.find("Traceback")) >= 0:
                print(logs[max(found - 200, 0) : found + 3000])
                self.equal("tracebacks in the proxy's log", logs.count("Traceback"), 0)

    async def serve(self, *flags, **options):
        """Every proxy of a scenario has the same data folder."""
        proxy = WatchedProxy(self.http)
        self._stack.push_async_callback(proxy.kill)
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("TOOLWEIR_", "OTEL_"))
        }
        await proxy.start("--upstream", self.model.url, "--data", self.data, *flags, env=env, **options)
        self._proxies.append(proxy)
        return proxy

    def answer_with(self, handler):
        """`handler` is given each chat request and its body, and the model keeps no record of them."""

        async def handle(request):
            self.model.seen.clear()
            return await handler(request, await request.read())

        self.model.routes["/v1/chat/completions"] = handle

    def note(self, what, value, unit=""):
        self._print(what, _shown(value, unit), "", kept=True)

    def under(self, what, value, bound, unit=""):
        self._print(what, _shown(value, unit), f"under {_shown(bound, unit)}", kept=value < bound)

    def at_least(self, what, value, bound):
        self._print(what, _shown(value), f"at least {_shown(bound)}", kept=value >= bound)

    def equal(self, what, value, wanted):
        kept = value == wanted
        self._print(what, _shown(value), "as it must be" if kept else f"must be {_shown(wanted)}", kept=kept)

    def _print(self, what, figure, bound, *, kept):
        self.missed += not kept
        print(f"  {what:<58}{figure:>30}  {bound}{'' if kept else '  MISSED'}".rstrip(), flush=True)


def _shown(value, unit=""):
    if isinstance(value, set):
        return ", ".join(sorted(map(str, value)))
    text = f"{value:,.1f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value
    return f"{text} {unit}".strip()
