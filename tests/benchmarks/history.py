"""How long the console's pages and the report take on a large ledger.

python -m tests.benchmarks.history [CALLS]
"""

import asyncio
import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from storage.store import Store
from storage.tables.records import DAY, CallRecord, CallRecords, ResultRecord
from tests.support.cli import toolweir
from tests.support.proxy import ProxyProcess, free_port

CALLS_IN_A_CONVERSATION, DAYS, CALLERS, TOOLS = 5, 180, 20, 40
PAGES = {
    "Overview": ["live", "report", "calls?limit=8", "conversations?limit=20", "conversations/conv_7"],
    "Calls": ["calls?limit=50"],
    "Calls: denials in 30 days": ["calls?denied=true&since=30d"],
    "Calls: a filter that matches nothing": ["calls?caller=nobody"],
    "Conversations of one caller": ["conversations?caller=c3"],
    "Tools, for 7 days": ["report?since=7d"],
    "Routes": ["topology", "policy", "calls?denied=true&limit=15"],
}


def entries(count):
    dice, first = random.Random(1), time.time() - DAYS * DAY
    for n in range(count):
        started, conversation = first + n * DAYS * DAY / count, f"conv_{n // CALLS_IN_A_CONVERSATION}"
        tokens, size, trace = dice.randrange(100_000), dice.randrange(60_000), f"{dice.getrandbits(128):032x}"
        call = CallRecord(
            started=started,
            caller=f"c{n // CALLS_IN_A_CONVERSATION % CALLERS}",
            upstream=f"u{n % 3}",
            method="POST",
            path="/v1/chat/completions",
            model="qwen3.6-27b",
            outcome="ok",
            denied=n % 997 == 0,
            trace_id=trace,
            conversation=conversation,
            context_tokens=tokens,
            unshortened_tokens=tokens + size,
        )
        sizes = dict.fromkeys(("size", "shown_size", "tokens", "shown_tokens"), size)
        result = ResultRecord(
            started=started,
            conversation=conversation,
            tool=f"t{dice.randrange(TOOLS)}",
            decision="small",
            **sizes,
        )
        yield CallRecords(call, [result])


def fill(data, count):
    with contextlib.closing(Store(data)) as store:
        batch = []
        for entry in entries(count):
            batch.append(entry)
            if len(batch) == 5000:
                store.calls.add(batch)
                batch = []
        store.calls.add(batch)


async def time_pages(data):
    async with aiohttp.ClientSession() as http:
        proxy = ProxyProcess(http)
        await proxy.start("--upstream", f"http://127.0.0.1:{free_port()}", "--data", data)
        try:
            for name, paths in PAGES.items():
                began = time.perf_counter()
                for path in paths:
                    (await proxy.fetch(f"/admin/{path}")).raise_for_status()
                print(f"| {name} | {time.perf_counter() - began:.2f} s |")
        finally:
            await proxy.kill()


if __name__ == "__main__":
    calls = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), calls)
        print(f"{calls:,} calls take {Path(folder, 'ledger.sqlite').stat().st_size / 2**20:,.0f} MiB")
        asyncio.run(time_pages(folder))
        began = time.perf_counter()
        toolweir("report", "--data", folder).check_returncode()
        print(f"| `toolweir report`, start to end | {time.perf_counter() - began:.2f} s |")
