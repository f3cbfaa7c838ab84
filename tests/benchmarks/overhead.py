"""The median time that Toolweir adds to a streamed call in each dialect, with metrics and the ledger on.

python -m tests.benchmarks.overhead

small: 1 KB. replay: 1 MB of history, in 20 results seen before. fresh: a new result of 50 KB on top.
"""

import asyncio
import json
import random
import statistics
import tempfile
import time

from aiohttp import ClientSession, web

from tests.support.apis import APIS, Step
from tests.support.model import Model
from tests.support.proxy import ProxyProcess

ROUNDS, WARM_UP = 60, 5


def log(seed):
    dice = random.Random(seed)
    return "\n".join(
        f"10:{n // 60:02}:{n % 60:02} INFO worker-{dice.randrange(9)} "
        f"stored batch {dice.randrange(10**6)} in {dice.random():.3f}s"
        for n in range(930)
    )


def bodies(api):
    history = [
        api.user("Import the surveys."),
        *(each for n in range(20) for each in api.tool_turn(n, log(n))),
    ]
    return {
        "small": lambda _: api.body([api.user("Say hello. " * 70)]),
        "replay": lambda _: api.body(history),
        "fresh": lambda n: api.body([*history, *api.tool_turn(100 + n, log(100 + n))]),
    }


def answering(server, api):
    stream = b"".join(api.reply(api.body([]), Step("word " * 20), 100)[1])
    kind = "application/x-ndjson" if api.name == "ollama" else "text/event-stream"

    async def answer(_request):
        server.seen.clear()
        return web.Response(body=stream, content_type=kind)

    server.routes[api.path] = answer


async def timed(http, url, data):
    started = time.perf_counter()
    async with http.post(url, data=data, headers={"Content-Type": "application/json"}) as reply:
        assert b"word" in await reply.read()
    elapsed = time.perf_counter() - started
    await asyncio.sleep(0.005)  # for the work that follows a reply
    return elapsed * 1000


async def main(data):
    async with Model().running() as server, ClientSession() as http:
        apis, proxy = [kind(server) for kind in APIS], ProxyProcess(http)
        workloads = {api: bodies(api) for api in apis}
        added = {api: {name: [] for name in workloads[api]} for api in apis}
        for api in apis:
            answering(server, api)
        try:
            await proxy.start("--upstream", server.url, "--data", data)
            for name in ("small", "replay", "fresh"):
                for number in range(WARM_UP + ROUNDS):
                    for api in random.sample(apis, len(apis)):
                        unique = number * len(apis) + apis.index(api)
                        body = json.dumps(workloads[api][name](unique) | {"stream": True}).encode()
                        direct, proxied = [
                            await timed(http, root + api.path, body) for root in (server.root, proxy.url)
                        ]
                        added[api][name].append(proxied - direct)
        finally:
            await proxy.kill()
    print("| Dialect | Small | Replay | Fresh |\n|---|---|---|---|")
    for api, times in added.items():
        print(
            f"| {api.name} |", *(f"{statistics.median(each[WARM_UP:]):.1f} ms |" for each in times.values())
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
