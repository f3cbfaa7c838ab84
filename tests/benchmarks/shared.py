"""What PostgreSQL and S3, and a second worker, change. It starts both servers on loopback.

python -m tests.benchmarks.shared
"""

import asyncio
import contextlib
import itertools
import json
import statistics
import time

from aiohttp import ClientSession, TCPConnector

from tests.benchmarks import contenders
from tests.benchmarks.overhead import PATH, REPLY, latencies, print_table, show_latency
from tests.benchmarks.workloads import TITLES, answer_at_once, calls_a_second, job_output, workloads_for
from tests.support import servers
from tests.support.apis import Chat
from tests.support.model import Model

CALLS = 200
EMBEDDED, SHARED = "Data folder", "PostgreSQL and S3"


def with_a_small_result(api, replay):
    """Most real turns: a known history, and one new decision to pin."""
    head, tail = replay.split(b'], "tools"')

    def body(number):
        added = json.dumps(api.tool_turn(10_000 + number, f"{number} files changed")).encode()
        return b'%b, %b, "tools"%b' % (head, added[1:], tail)

    return body


async def range_milliseconds(http, url):
    text = "".join(json.loads(job_output(seed))["output"] + "\n" for seed in range(400))
    async with http.post(f"{url}/artifacts", data=text.encode()) as response:
        place, times = url + response.headers["Location"], []
    for line in range(1, 380_000, 3800):
        began = time.perf_counter()
        async with http.get(f"{place}?lines={line}-{line + 49}") as response:
            assert (await response.read()).count(b"\n") == 50
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


async def main(store, variables):
    async with contextlib.AsyncExitStack() as stack:
        model = await stack.enter_async_context(Model().running())
        http = await stack.enter_async_context(ClientSession(connector=TCPConnector(limit=0)))
        api = Chat(model)
        answer_at_once(model, PATH, REPLY)
        workloads = {TITLES[name]: body_for for name, body_for in workloads_for(api).items()}
        turn = with_a_small_result(api, workloads[TITLES["replay"]](0))
        workloads["Known history, and a new small result"] = turn
        flags = {
            EMBEDDED: "",
            SHARED: f"--ledger {store.ledger} --artifacts {store.artifacts}",
            "Data folder, 2 workers": "--workers 2",
        }
        started = {
            name: await stack.enter_async_context(
                contenders.running(f"{contenders.SERVE} {more}", model.url, **variables)
            )
            for name, more in flags.items()
        }
        await asyncio.sleep(3)
        rows = {"Memory when idle": [f"{each.memory_mib:.0f} MiB" for each in started.values()]}
        urls = {name: each.url for name, each in started.items()}
        for title, body_for in workloads.items():
            added = await latencies(http, urls | {"direct": model.root}, body_for, CALLS)
            rows[title] = [show_latency(*added[name]) for name in urls]
            print(f"{title}: {added[SHARED][0] / added[EMBEDDED][0]:.2f} times the data folder's", flush=True)
        rows["Reading 50 lines of 20 MB"] = [
            f"{await range_milliseconds(http, url):.1f} ms" for url in urls.values()
        ]
        turns = map(turn, itertools.count(1000))
        rows["Such turns a second"] = [
            f"{await calls_a_second(http, url + PATH, turns):.0f}" for url in urls.values()
        ]
    print_table(urls, rows)


if __name__ == "__main__":
    with servers.running(servers.Postgres) as postgres, servers.running(servers.Minio) as minio:
        asyncio.run(main(servers.new_store(postgres), minio.variables))
