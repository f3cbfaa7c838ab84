"""Time to first token after a batch, with and without a warm-up, on a real llama-server with one slot.

python -m tests.benchmarks.warm_up http://127.0.0.1:8081/v1

The window and the kind of server are left for Toolweir to find out. The user's next message comes once the
server is idle, as it would be after a reader's pause.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import aiohttp

from tests.benchmarks.prefill import SAMPLING, stream
from tests.support.chat import chat, tool_turn, user
from tests.support.proxy import Client, ProxyProcess

# The first request is near a batch. The user's next message, of about this share of the window, makes it due.
FILLED, NEXT_MESSAGE = 0.77, 0.07
PAGE_LINES, OUR_TOOLS_TOKENS = 50, 330
# The reply must end the turn, and a tiny model would begin a call and not finish it.
ANSWER = {"tool_choice": "none"}


async def ask(server, path, body=None):
    return json.loads((await server.fetch(path, "POST" if body else "GET", json=body)).data)


async def tokens_in(server, body):
    prompt = (await ask(server, "/apply-template", body))["prompt"]
    return len((await ask(server, "/tokenize", {"content": prompt}))["tokens"])


async def history_for(server, window, task):
    """Python's manual, a page at a time, until the prompt has the wanted size."""
    lines = topics["specialnames"].split("\n")
    for count in range(PAGE_LINES, len(lines), 5):
        history = []
        for start in range(0, count, PAGE_LINES):
            page = "\n".join(lines[start : min(start + PAGE_LINES, count)])
            history += tool_turn(page, command=f"manual --page {start // PAGE_LINES + 1}")
        if await tokens_in(server, chat(*history, task=task)) >= FILLED * window - OUR_TOOLS_TOKENS:
            return history
    raise SystemExit("Start the server with a window of 16,384 tokens at most.")


async def until_idle(server):
    await asyncio.sleep(1)
    while (await ask(server, "/slots"))[0]["is_processing"]:
        await asyncio.sleep(0.2)


async def measure(server, proxy, window, name):
    # The server remembers the prompts of earlier runs, so each begins differently.
    task = f"{time.time_ns()}: explain Python's special methods."
    history = await history_for(server, window, task)
    history.append(await proxy.reply(chat(*history, task=task, **SAMPLING, **ANSWER)))
    paused = time.perf_counter()
    await until_idle(server)
    paused = time.perf_counter() - paused
    question = user("Go on. " * int(NEXT_MESSAGE * window / 3))
    seconds, timings = await stream(proxy, chat(*history, question, task=task, **ANSWER))
    if timings["prompt_n"] + timings["cache_n"] > FILLED * window:
        raise SystemExit("No batch was made. Start the server with a window of 6,144 tokens at least.")
    print(f"| {name} | {seconds:.1f} s | {timings['prompt_n']:,} | {timings['cache_n']:,} | {paused:.0f} s |")


async def main(upstream):
    connector = aiohttp.TCPConnector(force_close=True)  # llama-server hangs up after a stream
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=None)) as http:
        server = Client(http)
        server.url = upstream.removesuffix("/v1")
        window = (await ask(server, "/props"))["default_generation_settings"]["n_ctx"]
        print(f"| Window of {window:,} | First token | Tokens read | Cached | Pause |\n{'|---' * 5}|")
        for name, settings in {"Without a warm-up": {"warm": False}, "With one": {}}.items():
            with tempfile.TemporaryDirectory() as folder:
                policy, proxy = Path(folder, "policy.yaml"), ProxyProcess(http)
                upstreams = {"local": {"kind": "model", "url": upstream, **settings}}
                policy.write_text(json.dumps({"version": 1, "upstreams": upstreams}))
                await proxy.start("--policy", policy, "--data", Path(folder, "data"))
                try:
                    await measure(server, proxy, window, name)
                finally:
                    await proxy.kill()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
