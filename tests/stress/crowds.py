"""Many calls at once, up to the limits and past them."""

import asyncio
import json
import time

from aiohttp import web

from tests.stress import outputs
from tests.stress.rig import MIB
from tests.support.chat import chat, envelope, tool_turn
from tests.support.model import DONE, chunk, open_stream
from tests.support.proxy import until

STREAMS, CHUNKS, PAUSE_SECONDS = 1000, 20, 0.5


async def slow_streams(rig):
    """1,000 slow streams at once, each with its own words."""
    everyone, began, pauses = asyncio.Barrier(STREAMS), [], rig.chance

    def events(task):
        said = [chunk({"content": f"{task}, part {n}. "}, reply_id=task) for n in range(CHUNKS)]
        return [*said, chunk({}, "stop", task), DONE]

    async def answer(request, body):
        response = await open_stream(request)
        first, *rest = events(json.loads(body)["messages"][1]["content"][:11])
        await response.write(first)
        await everyone.wait()
        for event in rest:
            cut = pauses.randrange(len(event))  # so that half an event of each stream is always waiting
            await response.write(event[:cut])
            await asyncio.sleep(pauses.uniform(0, 2 * PAUSE_SECONDS))
            await response.write(event[cut:])
        return response

    async def is_its_own(task):
        async with proxy.post(chat(task=f"{task} {'Mind the gauge. ' * 600}", stream=True)) as response:
            began.append(task)
            return await response.read() == b"".join(events(task))

    rig.answer_with(answer)
    proxy = await rig.serve()
    rig.note("memory when idle", proxy.memory(), "MiB")
    streams = asyncio.gather(*(is_its_own(f"stream {n:04}") for n in range(STREAMS)))
    await until(lambda: len(began) == STREAMS or streams.done(), 120)
    rig.equal(
        "calls open at once, of 10 KB each", int(await proxy.metric("toolweir_calls_in_flight")), STREAMS
    )
    rig.equal("streams that differ from what the model sent", (await streams).count(False), 0)
    rig.under("peak memory", proxy.peak_memory(), 300, "MiB")


async def floods(rig):
    """Eight new results of 53 MB at once, under the default limits. Half have text that is not ASCII."""
    text, shown = outputs.log(52_000_000, 0), []

    async def answer(_request, body):
        shown.append(len(body))
        await asyncio.sleep(5)
        return web.json_response({})

    rig.answer_with(answer)
    proxy = await rig.serve()
    results = (envelope(f"{'🌊' * (number // 4)} {number}\n{text}") for number in range(8))
    bodies = [json.dumps(chat(*tool_turn(result))).encode() for result in results]
    replies = await asyncio.gather(*map(proxy.send, bodies))
    rig.equal("they get", {reply.status for reply in replies}, {200})
    rig.under("the largest request that the model got", max(shown), 20_000, "bytes")
    rig.under("peak memory, against the Kubernetes manifest's limit", proxy.peak_memory(), 2048, "MiB")


async def limits(rig):
    """Past --max-calls or --max-buffered a call gets a quick 503, and the open calls go on."""
    await _past_a_limit(rig, ("--max-calls", 100), 100, "Hello.", "too_many_calls")
    await _past_a_limit(rig, ("--max-buffered", "32MiB"), 31, "x" * MIB, "too_many_bytes")


async def _past_a_limit(rig, flags, fitting, task, code):
    release, held = asyncio.Event(), []

    async def answer(request, _body):
        held.append(time.monotonic())
        await release.wait()
        response = await open_stream(request)
        await response.write(chunk({"content": "ok"}, "stop") + DONE)
        return response

    rig.answer_with(answer)
    proxy, body = await rig.serve(*flags), json.dumps(chat(task=task, stream=True)).encode()
    name = " ".join(map(str, flags))
    calls = asyncio.gather(*(proxy.send(body) for _ in range(fitting)))
    await until(lambda: len(held) == fitting)
    before = proxy.memory()
    answers, seconds = zip(*[await proxy.refusal(body) for _ in range(200)], strict=True)
    rig.equal(f"{name}: 200 calls too many get", set(answers), {f"503 {code}"})
    rig.under("  the slowest of them", max(seconds) * 1000, 250, "ms")
    rig.under("  memory that they added", proxy.memory() - before, 20, "MiB")
    release.set()
    ended = await calls
    await proxy.wait_for_metric("toolweir_calls_in_flight", 0)  # A call is open until its turn is stored.
    statuses = {response.status for response in (*ended, await proxy.send(body))}
    rig.equal("  the open calls, and one after them, get", statuses, {200})
    await proxy.kill()
