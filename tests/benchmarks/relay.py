"""What Toolweir adds to a small MCP tool call, beside a bare aiohttp relay that parses nothing.

python -m tests.benchmarks.relay
"""

import asyncio
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from aiohttp import ClientSession, web

from tests.benchmarks import contenders
from tests.support.model import Model, event
from tests.support.policy import bearer, caller
from tests.support.relay import RELAY_KEY, request, result, tool_call

ROUNDS = 500
REPLY = result(content=[{"type": "text", "text": "clicked e1"}], isError=False)
BODIES = {"application/json": json.dumps(REPLY).encode(), "text/event-stream": event(REPLY)}


async def medians(http, urls):
    times, headers = {name: [] for name in urls}, bearer("emily") | {"Mcp-Session-Id": "s1"}
    for _ in range(ROUNDS):
        for name, url in random.sample(list(urls.items()), len(urls)):
            started = time.perf_counter()
            async with http.post(url, json=tool_call("click", ref="e1"), headers=headers) as reply:
                assert b"clicked" in await reply.read()
            times[name].append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(0.003)  # for the work that follows a reply
    return {name: statistics.median(each) for name, each in times.items()}


async def main(folder):
    async with Model().running() as server, ClientSession() as http:
        direct, file = f"{server.root}/mcp", folder / "policy.yaml"
        policy = {
            "version": 1,
            "upstreams": {"ego": {"kind": "mcp", "url": direct, "api_key": RELAY_KEY}},
            "callers": caller("emily", {"ego": {"capabilities": ["tools"], "deny_tools": ["save_*"]}}),
        }
        file.write_text(json.dumps(policy))
        serve = contenders.SERVE.replace("--upstream {upstream}", f"--policy {file}")
        async with (
            contenders.running(contenders.BARE_RELAY, server.url) as bare,
            contenders.running(serve, server.url) as proxy,
        ):
            urls = {"direct": direct, "bare relay": f"{bare.url}/mcp", "Toolweir": f"{proxy.url}/to/ego"}
            for kind, body in BODIES.items():

                async def answer(_request, kind=kind, body=body):
                    return web.Response(body=body, content_type=kind, headers={"Mcp-Session-Id": "s1"})

                server.routes["/mcp"] = answer
                (
                    await http.post(urls["Toolweir"], json=request("initialize"), headers=bearer("emily"))
                ).close()
                times = await medians(http, urls)
                print(kind, *(f"{name} {ms:.2f} ms" for name, ms in times.items()), sep=", ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
