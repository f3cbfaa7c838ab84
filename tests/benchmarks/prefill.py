"""Time to first token, and reuse of the prefix cache, on a real llama-server with one slot.

python -m tests.benchmarks.prefill http://127.0.0.1:8081/v1

It exits with 1 if any turn made the server read again what it had already read.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from proxy.cli.demo.project import COMMAND, write_project
from tests.support.chat import calls, chat, envelope, read_call, tool_turn, user
from tests.support.model import Model
from tests.support.proxy import Client, ProxyProcess

RESULT_CHARACTERS = 25_000
SAMPLING = {"max_tokens": 12, "temperature": 0}


def failing_run(folder):
    """The end of a real, failing test run."""
    project = write_project(folder / "project")
    run = subprocess.run([sys.executable, *COMMAND.split()[1:]], cwd=project, capture_output=True, text=True)
    return envelope(run.stderr[-RESULT_CHARACTERS:], run.returncode)


async def stream(client, body):
    """The seconds to the first token, and the server's timings."""
    began, first, timings = time.perf_counter(), None, None
    async with client.post({**body, **SAMPLING, "stream": True}) as response:
        response.raise_for_status()
        async for line in response.content:
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                timings = event.get("timings", timings)
                if first is None and any(choice["delta"].get("content") for choice in event["choices"]):
                    first = time.perf_counter() - began
    return first or time.perf_counter() - began, timings


async def first_token(server, proxy, result):
    for name, client in (("direct", server), ("through the proxy", proxy)):
        task = f"Run the tests ({name})."
        await stream(client, chat(task=task))
        seconds, timings = await stream(client, chat(*tool_turn(result, command=COMMAND), task=task))
        print(f"{name:18} first token after {seconds:6.1f} s, {timings['prompt_n']:6,} tokens read")


async def conversation(send, restart, result):
    history = []
    await send(chat(), "opening")
    history += tool_turn(result, command=COMMAND)
    history += [await send(chat(*history), "oversized result"), user("Which station is it?")]
    history += [await send(chat(*history), "next turn"), user("Run them again.")]
    await restart()
    history += tool_turn(result[:-40] + result[-39:], command=COMMAND)
    history += [await send(chat(*history), "killed, restarted, new result"), user("Thanks.")]
    await send(chat(*history), "next turn")


async def cache_reuse(server, http, folder, result):
    """The server reads every round for real. Only the choice to retrieve is scripted: a tiny model won't."""
    rounds, label = [], ""

    async def ask_server(request):
        body = await request.json()
        reply = json.loads((await server.send({**body, **SAMPLING})).data)
        rounds.append(
            (label + (", hidden round" if rounds and rounds[-1][0] == label else ""), reply["timings"])
        )
        if label == "oversized result" and len(rounds) == 2:
            message = {"role": "assistant", **calls(read_call(result, 10, 20))}
            reply["choices"][0] |= {"message": message, "finish_reason": "tool_calls"}
        return aiohttp.web.json_response(reply)

    async with Model().running() as model:
        model.routes["/v1/chat/completions"] = ask_server
        proxy, flags = ProxyProcess(http), ("--upstream", model.url, "--data", folder / "reuse")

        async def send(body, name):
            nonlocal label
            label = name
            return await proxy.reply(body)

        async def restart():
            await proxy.kill()
            await proxy.start(*flags)

        await proxy.start(*flags)
        try:
            await conversation(send, restart, result)
        finally:
            await proxy.kill()

    print(f"\n{'turn':32} {'last prompt':>11} {'cache_n':>8} {'prompt_n':>8}")
    previous, intact = 0, True
    for name, timings in rounds:
        print(f"{name:32} {previous:11,} {timings['cache_n']:8,} {timings['prompt_n']:8,}")
        intact &= timings["cache_n"] >= previous
        previous = timings["cache_n"] + timings["prompt_n"]
    return intact


async def main(upstream):
    connector = aiohttp.TCPConnector(force_close=True)  # llama-server hangs up after a stream
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=None)) as http:
        server, proxy = Client(http), ProxyProcess(http)
        server.url = upstream.removesuffix("/v1")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            result = failing_run(folder)
            await proxy.start("--upstream", upstream, "--data", folder / "speed")
            try:
                await first_token(server, proxy, result)
            finally:
                await proxy.kill()
            return await cache_reuse(server, http, folder, result)


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(sys.argv[1])) else "part of a prefix was read again")
