"""What Toolweir adds to a streamed call, beside other proxies in the same run. `make bench` runs it.

python -m tests.benchmarks.overhead [--peers FOLDER] [--also 'NAME=COMMAND'] [--calls N] [--chart FILE]
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

from aiohttp import ClientSession, TCPConnector, web

from tests.benchmarks import chart, contenders
from tests.benchmarks.workloads import (
    HEADERS,
    TITLES,
    WARM_UP,
    answer_at_once,
    calls_a_second,
    milliseconds,
    workloads_for,
)
from tests.support.apis import Chat
from tests.support.model import DONE, Model, chunk, open_stream
from tests.support.proxy import TOOLWEIR

PATH = "/v1/chat/completions"
OPENING, ENDING = chunk({"role": "assistant"}), chunk({}, "stop") + DONE
REPLY = OPENING + chunk({"content": "word "}) * 20 + ENDING
PACED_CHUNKS, PACE_SECONDS = 300, 0.01


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


async def latencies(http, urls, body_for, calls):
    """The median and p99 that each adds. They take turns, so a slow minute slows them all."""
    times = {name: [] for name in urls}
    for number in range(WARM_UP + calls):
        body = body_for(number)
        for name, url in random.sample(list(urls.items()), len(urls)):
            times[name].append(await milliseconds(http, url + PATH, body))
    direct = statistics.median(times.pop("direct")[WARM_UP:])
    return {
        name: (statistics.median(each[WARM_UP:]) - direct, p99(each[WARM_UP:]) - direct)
        for name, each in times.items()
    }


async def paced(request):
    """Each chunk says when it was sent."""
    response = await open_stream(request)
    await response.write(OPENING)
    for _ in range(PACED_CHUNKS):
        await asyncio.sleep(PACE_SECONDS)
        await response.write(chunk({"content": f"@{time.perf_counter_ns()}@"}))
    await response.write(ENDING)
    return response


async def chunk_delay(http, url, body):
    delays = []
    async with http.post(url + PATH, data=body, headers=HEADERS) as response:
        async for line in response.content:
            now = time.perf_counter_ns()
            delays += [(now - int(sent)) / 1e6 for sent in re.findall(rb"@(\d+)@", line)]
    assert len(delays) == PACED_CHUNKS
    return statistics.median(delays)


@contextlib.contextmanager
def on_one_core(pid):
    """The proxy gets the last core, and the load the others. Only Linux can do that."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return

    def confine(cores, own_cores):
        os.sched_setaffinity(0, own_cores)
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    cores = os.sched_getaffinity(0)
    confine({max(cores)}, cores - {max(cores)} or cores)
    try:
        yield
    finally:
        confine(cores, cores)


async def calls_on_one_core(http, contender, body):
    with on_one_core(contender.pid):
        return await calls_a_second(http, contender.url + PATH, itertools.repeat(body))


def help_seconds():
    times = []
    for _ in range(7):
        began = time.perf_counter()
        subprocess.run([*TOOLWEIR, "--help"], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def print_table(headings, rows):
    print(f"\n| | {' | '.join(headings)} |\n|{'---|' * (len(headings) + 1)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def show_latency(median, tail):
    return f"{median:.1f} ms (p99 {tail:.0f})"


def print_latencies(added, names):
    rows = {name: [show_latency(*each[name]) for each in added.values()] for name in names}
    if "Headroom" in names:
        ratios = (each["Headroom"][0] / each["Toolweir"][0] for each in added.values())
        rows["Headroom over Toolweir"] = [f"{ratio:.1f} times" for ratio in ratios]
    print_table(TITLES.values(), rows)


async def main(peers, also, calls, chart_file):
    async with contextlib.AsyncExitStack() as stack:
        model = await stack.enter_async_context(Model().running())
        http = await stack.enter_async_context(ClientSession(connector=TCPConnector(limit=0)))

        async def take_spans(_request):
            return web.Response(content_type="application/x-protobuf")

        workloads = workloads_for(Chat(model))
        answer_at_once(model, PATH, REPLY)
        model.routes["/v1/traces"] = take_spans
        commands = {
            "Bare aiohttp relay": contenders.BARE_RELAY,
            "Toolweir": contenders.SERVE,
            "Toolweir, tracing every call": f"env OTEL_EXPORTER_OTLP_ENDPOINT={{origin}} {contenders.SERVE}",
            **dict(each.split("=", 1) for each in also),
            **contenders.peers_in(peers),
        }
        started = {
            name: await stack.enter_async_context(contenders.running(command, model.url, no_proxy="*"))
            for name, command in commands.items()
        }
        await asyncio.sleep(2)
        rest = {name: [f"{c.ready_seconds:.2f} s", f"{c.memory_mib:.0f} MiB"] for name, c in started.items()}

        urls = {"direct": model.root} | {name: contender.url for name, contender in started.items()}
        added = {name: await latencies(http, urls, body_for, calls) for name, body_for in workloads.items()}
        print_latencies(added, started)

        small, replay = workloads["small"](0), workloads["replay"](0)
        for name, contender in started.items():
            rest[name] += [
                f"{await calls_on_one_core(http, contender, body):,.0f}" for body in (small, replay)
            ]
        model.routes[PATH] = paced
        direct = await chunk_delay(http, model.root, small)
        for name, contender in started.items():
            rest[name].append(f"{await chunk_delay(http, contender.url, small) - direct:.2f} ms")
    print_table(["Ready", "Idle", "Small calls a second", "Replays a second", "Added to a chunk"], rest)
    print(f"\ntoolweir --help: {help_seconds():.2f} s")
    if chart_file:
        medians = {TITLES[key]: {name: each[0] for name, each in row.items()} for key, row in added.items()}
        chart_file.write_text(chart.bars("Median time added to a call", medians, own="Toolweir"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", type=Path, help="The folder with the environments headroom and litellm.")
    parser.add_argument("--also", action="append", default=[], help="Another proxy: see contenders.py.")
    parser.add_argument("--calls", type=int, default=200, help="For each proxy and workload.")
    parser.add_argument("--chart", dest="chart_file", type=Path, help="Write an SVG chart here.")
    asyncio.run(main(**vars(parser.parse_args())))
