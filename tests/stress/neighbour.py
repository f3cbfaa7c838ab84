"""What one caller's large result does to another caller's stream."""

import asyncio
import contextlib
import json
import time

from tests.stress import outputs
from tests.stress.agent import ID, read_then_answer
from tests.support.chat import chat, tool_turn
from tests.support.model import chunk, open_stream

SIZE, TICK_SECONDS = 20_000_000, 0.01


async def large_results(rig):
    """A stream with an event every 10 ms, while 20 MB results are digested, read back and resent."""
    digested = []

    async def answer(request, body):
        fields = json.loads(body)
        if not fields["stream"]:
            digested.append(len(body) < 100_000 and bool(ID.search(body.decode())))
            return await read_then_answer(request, fields)
        response = await open_stream(request)
        while True:
            await response.write(chunk({"content": "tick "}))
            await asyncio.sleep(TICK_SECONDS)

    rig.answer_with(answer)
    proxy = await rig.serve()
    for shape, make in outputs.SHAPES.items():
        body = json.dumps(chat(*tool_turn(make(SIZE, 0)), stream=False)).encode()
        async with _gaps_in_a_stream(proxy) as gaps:
            started = time.monotonic()
            assert (await proxy.send(body)).status == 200
            seconds = time.monotonic() - started
            assert (await proxy.send(body)).status == 200
        rig.under(f"longest stall beside {shape}, which took {seconds:.1f} s", max(gaps) * 1000, 250, "ms")
    rig.equal("results that reached the model whole", digested.count(False), 0)
    rig.note("peak memory", proxy.peak_memory(), "MiB")


@contextlib.asynccontextmanager
async def _gaps_in_a_stream(proxy):
    gaps = []

    async def listen(content):
        while True:
            before = time.monotonic()
            assert await content.readany(), "the neighbour's stream ended"
            gaps.append(time.monotonic() - before)

    async with proxy.post(chat(stream=True)) as response, asyncio.TaskGroup() as group:
        listening = group.create_task(listen(response.content))
        yield gaps
        await asyncio.sleep(0.3)  # for a stall that is under way to end
        listening.cancel()
