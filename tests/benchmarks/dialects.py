"""The median time that Toolweir adds to a streamed call in each dialect.

python -m tests.benchmarks.dialects
"""

import asyncio
import random
import statistics

from aiohttp import ClientSession

from tests.benchmarks import contenders
from tests.benchmarks.workloads import TITLES, WARM_UP, answer_at_once, milliseconds, workloads_for
from tests.support.apis import APIS, Step
from tests.support.model import Model

ROUNDS = 60


def answering(server, api):
    stream = b"".join(api.reply(api.body([]), Step("word " * 20), 100)[1])
    kind = "application/x-ndjson" if api.name == "ollama" else "text/event-stream"
    answer_at_once(server, api.path, stream, kind)


async def main():
    async with Model().running() as server, ClientSession() as http:
        apis = [kind(server) for kind in APIS]
        workloads = {api: workloads_for(api) for api in apis}
        added = {api: {name: [] for name in TITLES} for api in apis}
        for api in apis:
            answering(server, api)
        async with contenders.running(contenders.SERVE, server.url) as proxy:
            for name in TITLES:
                for number in range(WARM_UP + ROUNDS):
                    for api in random.sample(apis, len(apis)):
                        body = workloads[api][name](number * len(apis) + apis.index(api))
                        direct, proxied = [
                            await milliseconds(http, root + api.path, body)
                            for root in (server.root, proxy.url)
                        ]
                        added[api][name].append(proxied - direct)
    for api, times in added.items():
        print(
            f"| {api.name} |", *(f"{statistics.median(each[WARM_UP:]):.1f} ms |" for each in times.values())
        )


if __name__ == "__main__":
    asyncio.run(main())
