"""Clients that stop reading, dawdle or leave."""

import asyncio
import contextlib
import json
import time

from yarl import URL

from tests.stress import outputs
from tests.stress.agent import read_then_answer
from tests.stress.rig import MIB
from tests.support.chat import BIG, chat, id_of, tool_turn
from tests.support.model import chunk, open_stream
from tests.support.proxy import until

READERS, CUT_OFF_SECONDS = 20, 10
CALLS, TIMEOUT_SECONDS = 100, 2


class Upstream:
    """Counts the model's open calls."""

    def __init__(self, rig, handler):
        self.open = 0
        self._handler = handler
        rig.answer_with(self._answer)

    async def _answer(self, request, body):
        self.open += 1
        try:
            return await self._handler(request, json.loads(body))
        finally:
            self.open -= 1

    async def seconds_until_free(self):
        started = time.monotonic()
        await until(lambda: not self.open)
        return time.monotonic() - started


async def _sent(proxy, line, body=b"", length=None):
    """A connection that has sent this much of a request, and reads only when it is told to."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return reader, writer


async def _posted(proxy, fields):
    return await _sent(proxy, "POST /v1/chat/completions", json.dumps(fields).encode())


async def stalled_readers(rig):
    """20 clients stop reading endless streams, and 20 more a 20 MB artifact."""
    written = 0

    async def flood(request, fields):
        nonlocal written
        if not fields["stream"]:
            return await read_then_answer(request, fields)
        response, event = await open_stream(request), chunk({"content": "word " * 2000})
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(event)
                written += len(event)
                await asyncio.sleep(0)
        return response

    async def stands_still():
        before, busy = written, proxy.cpu_seconds()
        await asyncio.sleep(1)
        return written == before and proxy.cpu_seconds() - busy < 0.02

    upstream, result = Upstream(rig, flood), outputs.log(20_000_000, 0)
    first = await rig.serve()
    await first.send(chat(*tool_turn(result), stream=False))
    await first.kill()  # the heap that it has freed would hide any growth

    proxy = await rig.serve("--download-timeout", CUT_OFF_SECONDS)
    before, descriptors = proxy.memory(), proxy.descriptors()
    connections = [await _sent(proxy, f"GET /artifacts/{id_of(result)}") for _ in range(READERS)]
    await until(stands_still)
    downloading = proxy.memory()
    rig.under("memory for each download", (downloading - before) / READERS, 4, "MiB")
    connections += [await _posted(proxy, chat(stream=True)) for _ in range(READERS)]
    await until(stands_still)
    stalled = proxy.memory()
    rig.equal("upstream calls that are held back", upstream.open, READERS)
    rig.note("what each had sent, most of it into the kernel's buffers", written / READERS / MIB, "MiB")
    # The proxy keeps the text of a reply that it has relayed, and the kernel takes megabytes of it.
    rig.under("memory for each stream", (stalled - downloading) / READERS, 12, "MiB")
    await asyncio.sleep(3)
    rig.under("growth in the next 3 s", proxy.memory() - stalled, 2, "MiB")
    freed = 4 + await upstream.seconds_until_free()
    rig.under(
        f"upstream calls freed, with --download-timeout {CUT_OFF_SECONDS}", freed, CUT_OFF_SECONDS + 3, "s"
    )
    await asyncio.sleep(2)
    rig.under("descriptors left over", proxy.descriptors() - descriptors, 10)
    for _, writer in connections:
        writer.transport.abort()


async def abandoned_calls(rig):
    """100 calls at a time are abandoned, or wait on a silent upstream, or never finish sending."""
    silent = 0

    async def fall_silent(request, fields):
        nonlocal silent
        last = fields["messages"][-1]
        if last.get("tool_call_id", "").startswith("call"):
            return await read_then_answer(request, fields)
        if last["content"] == "Begin.":
            await (await open_stream(request)).write(chunk({"content": "a"}))
        silent += 1
        return await asyncio.Future()

    upstream, proxy = Upstream(rig, fall_silent), await rig.serve()
    idle_tasks = await proxy.metric("toolweir_tasks")
    stages = {
        "before a whole reply": chat(stream=False),
        "before a stream's first byte": chat(stream=True),
        "in the middle of a stream": chat(task="Begin.", stream=True),
        "in a hidden round": chat(*tool_turn(BIG), stream=True),
    }
    for stage, fields in stages.items():
        silent = 0
        connections = [await _posted(proxy, fields) for _ in range(CALLS)]
        await until(lambda: silent == CALLS)  # noqa: B023
        for _, writer in connections:
            writer.close()
        rig.under(f"upstream calls freed, {stage}", await upstream.seconds_until_free() * 1000, 1000, "ms")
    await _nothing_is_left(rig, proxy, idle_tasks)

    proxy = await rig.serve("--idle-timeout", TIMEOUT_SECONDS, "--upload-timeout", TIMEOUT_SECONDS)
    idle_tasks = await proxy.metric("toolweir_tasks")
    # A connection that is kept open has a task, which is no leak.
    waiting = (proxy.refusal(chat(), headers={"Connection": "close"}) for _ in range(CALLS))
    answers, seconds = zip(*await asyncio.gather(*waiting), strict=True)
    rig.equal(
        f"a silent upstream, with --idle-timeout {TIMEOUT_SECONDS}", set(answers), {"504 upstream_timeout"}
    )
    rig.under("  upstream calls freed after", max(seconds) + await upstream.seconds_until_free(), 4, "s")
    statuses, seconds = zip(*await asyncio.gather(*(_dawdle(proxy) for _ in range(CALLS))), strict=True)
    rig.equal(f"a byte every 0.3 s, with --upload-timeout {TIMEOUT_SECONDS}", set(statuses), {408})
    rig.under("  refused after", max(seconds), 4, "s")
    await _nothing_is_left(rig, proxy, idle_tasks)


async def _dawdle(proxy):
    started = time.monotonic()
    reader, writer = await _sent(proxy, "POST /v1/chat/completions", b"{", length=10_000)
    status = asyncio.create_task(reader.readline())
    while not (await asyncio.wait([status], timeout=0.3))[0]:
        writer.write(b" ")
    writer.close()
    return int(status.result().split()[1]), time.monotonic() - started


async def _nothing_is_left(rig, proxy, idle_tasks):
    await asyncio.sleep(0.5)
    rig.equal("calls still open in the proxy", int(await proxy.metric("toolweir_calls_in_flight")), 0)
    rig.under("tasks left on its loop", int(await proxy.metric("toolweir_tasks") - idle_tasks), 3)
