"""The calls that the latency benchmarks make."""

import asyncio
import json
import random
import time

from aiohttp import web

from tests.benchmarks.contenders import KEY, MODEL
from tests.support.chat import envelope

HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
WARM_UP = 5
CLIENTS, LOAD_SECONDS = 16, 5
TITLES = {
    "small": "A 1 KB request, repeated",
    "novel": "A 1 KB request in new words",
    "replay": "1 MB of known history",
    "fresh": "The same, and a new 50 KB result",
}


def job_output(seed):
    dice = random.Random(seed)
    lines = (
        f"10:{n // 60:02}:{n % 60:02} INFO worker-{dice.randrange(9)} "
        f"stored batch {dice.randrange(10**6)} in {dice.random():.3f}s"
        for n in range(965)
    )
    return envelope("\n".join(lines), 0)


def workloads_for(api):
    """By name, a function from a call's number to its body."""
    history = [api.user("Import the surveys.")]
    history += [entry for n in range(20) for entry in api.tool_turn(n, job_output(n))]

    def encoded(entries):
        return json.dumps(api.body(entries, MODEL) | {"stream": True}).encode()

    small, replay = encoded([api.user("Say hello. " * 70)]), encoded(history)
    return {
        "small": lambda _: small,
        "novel": lambda n: encoded([api.user(f"{n}. " + "Say hello. " * 70)]),
        "replay": lambda _: replay,
        "fresh": lambda n: encoded([*history, *api.tool_turn(100 + n, job_output(100 + n))]),
    }


def answer_at_once(model, path, stream, kind="text/event-stream"):
    async def answer(_request):
        model.seen.clear()
        return web.Response(body=stream, content_type=kind)

    model.routes[path] = answer


async def milliseconds(http, url, body, pause=0.005):
    """From the request's start to the reply's end. The pause is for the work that follows a reply."""
    started = time.perf_counter()
    async with http.post(url, data=body, headers=HEADERS) as response:
        reply = await response.read()
    elapsed = time.perf_counter() - started
    assert b"word" in reply, f"{url}: {response.status} {reply[:300]}"
    await asyncio.sleep(pause)
    return elapsed * 1000


async def calls_a_second(http, url, bodies):
    began = time.perf_counter()

    async def client():
        count = 0
        while time.perf_counter() < began + LOAD_SECONDS:
            await milliseconds(http, url, next(bodies), pause=0)
            count += 1
        return count

    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS)))) / (time.perf_counter() - began)
