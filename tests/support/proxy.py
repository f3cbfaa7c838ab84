"""The proxy on a real socket, in this process or in its own, and a client's ways to talk to it."""

import asyncio
import contextlib
import dataclasses
import json
import os
import random
import re
import socket
import subprocess
import sys
from collections import deque
from pathlib import Path

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from interceptors.policy.outputs import Mode, OutputSettings
from interceptors.policy.upstreams import Upstream
from proxy.config.settings import PolicyOptions, Settings
from proxy.core.limits import Limits
from proxy.server.server import Server
from storage.artifacts.retention import Retention
from storage.backends.location import Servers
from tests.support.policy import bearer

ROOT = Path(__file__).parents[2]
TOOLWEIR = [sys.executable, "-m", "proxy"]

both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def _own_ports():
    """Below the range that serves port 0, or another listener could be given one before its test uses it.

    Each of xdist's workers has its share. The random order keeps two runs on one machine apart.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(11_000 + worker, 16_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return random.Random().sample(ports, len(ports))


_PORTS = deque(_own_ports())


def free_port():
    for _ in range(len(_PORTS)):
        _PORTS.rotate()
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", _PORTS[0]))
            return _PORTS[0]
    raise OSError("every port for tests is in use")


async def until(condition, seconds=30):
    """Waits for something that happens after a reply has gone. The limit only ends a broken run."""
    async with asyncio.timeout(seconds):
        while not (await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.02)


def is_running(pid):
    """A zombie is not, and in a container nobody may ever collect one."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False).stdout
    return state.strip()[:1] not in (b"", b"Z")


def events_in(stream):
    """The data of each event, parsed unless it is [DONE]."""
    data = [line[6:] for line in stream.decode().split("\n") if line.startswith("data: ")]
    return [text if text == "[DONE]" else json.loads(text) for text in data]


class Client:
    url = ""

    def __init__(self, http):
        self.http = http

    def post(self, body, **options):
        data = body if not isinstance(body, dict) else json.dumps(body).encode()
        options["headers"] = {"Content-Type": "application/json", **options.get("headers", {})}
        return self.http.post(f"{self.url}/v1/chat/completions", data=data, **options)

    async def send(self, body, **options):
        """The response, with its body read into `data`."""
        async with self.post(body, **options) as response:
            response.data = await response.read()
        return response

    async def fetch(self, path, method="GET", **options):
        async with self.http.request(
            method, URL(f"{self.url}{path}", encoded=True) if "%" in path else f"{self.url}{path}", **options
        ) as response:
            response.data = await response.read()
        return response

    def sdk(self, api_key="sk-test"):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    async def complete(self, body, stream=False):
        """The completion as the official SDK builds it."""
        async with self.sdk() as sdk:
            if not stream:
                return await sdk.chat.completions.create(**body)
            async with sdk.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
                return await events.get_final_completion()

    async def reply(self, body, stream=False):
        """The assistant's message as a client would keep it, which is without its reasoning."""
        message = (await self.complete(body, stream)).choices[0].message
        kept = {"role": message.role, "content": message.content}
        for made in message.tool_calls or []:
            function = {"name": made.function.name, "arguments": made.function.arguments}
            kept.setdefault("tool_calls", []).append({"id": made.id, "type": made.type, "function": function})
        return kept

    async def metric(self, name, **labels):
        scraped = await self.fetch("/metrics", headers=bearer("operator"))
        families = text_string_to_metric_families(scraped.data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def wait_for_metric(self, name, value, **labels):
        async def reached():
            return await self.metric(name, **labels) == value

        await until(reached)


class InProcessProxy(Client):
    async def start(self, upstream, data, mode="handlers", policy=None, servers=None, **given):
        def part(kind):
            return {
                field.name: given.pop(field.name) for field in dataclasses.fields(kind) if field.name in given
            }

        settings = Settings(
            PolicyOptions(
                upstream and Upstream.parse("default", upstream),
                policy,
                OutputSettings(Mode(mode), **part(OutputSettings)),
                Retention(**part(Retention)),
                servers or Servers(),
            ),
            data,
            port=0,
            limits=Limits(**part(Limits)),
            **given,
        )
        self.data = data
        self._stack = contextlib.AsyncExitStack()
        self.server = await self._stack.enter_async_context(Server(settings).running())
        self.url = self.server.url

    async def stop(self):
        await self._stack.aclose()


class ProxyProcess(Client):
    process = None

    async def start(self, *flags, **options):
        self.process = await asyncio.create_subprocess_exec(
            *TOOLWEIR,
            "serve",
            "--port",
            "0",
            *map(str, flags),
            stderr=asyncio.subprocess.PIPE,
            cwd=ROOT,
            **options,
        )
        self.log = ""
        self._reading = asyncio.create_task(self._read_log())
        await until(lambda: "is at http" in self.log or self._reading.done())
        assert "is at http" in self.log, self.log
        self.url = re.search(r"is at (http://[^/,]+)", self.log)[1]

    async def _read_log(self):
        while data := await self.process.stderr.read(65536):
            self.log += data.decode(errors="replace")

    async def wait(self):
        await asyncio.shield(self._reading)
        return await self.process.wait()

    async def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
            await self.wait()
