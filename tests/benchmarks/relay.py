"""What Toolweir adds to a small MCP tool call, beside a bare aiohttp relay that parses nothing.

python -m tests.benchmarks.relay
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import ClientSession, web

from tests.support.model import Model, event
from tests.support.policy import bearer, caller
from tests.support.proxy import ProxyProcess, free_port
from tests.support.relay import RELAY_KEY, request, result, tool_call

ROUNDS = 500
REPLY = result(content=[{"type": "text", "text": "clicked e1"}], isError=False)
BODIES = {"application/json": json.dumps(REPLY).encode(), "text/event-stream": event(REPLY)}


def bare_relay(port, upstream):
    async def build():
        http = ClientSession()

        async def forward(incoming):
            async with http.post(upstream, data=await incoming.read()) as reply:
                response = web.StreamResponse(headers={"Content-Type": reply.content_type})
                await response.prepare(incoming)
                async for piece in reply.content.iter_any():
                    await response.write(piece)
                return response

        app = web.Application()
        app.router.add_post("/", forward)
        return app

    web.run_app(build(), host="127.0.0.1", port=int(port), access_log=None, print=lambda _: print(flush=True))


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
        direct, port, proxy = f"{server.root}/mcp", free_port(), ProxyProcess(http)
        policy = {
            "version": 1,
            "upstreams": {"ego": {"kind": "mcp", "url": direct, "api_key": RELAY_KEY}},
            "callers": caller("emily", {"ego": {"capabilities": ["tools"], "deny_tools": ["save_*"]}}),
        }
        (folder / "policy.yaml").write_text(json.dumps(policy))
        bare = await asyncio.create_subprocess_exec(
            sys.executable, "-m", __spec__.name, str(port), direct, stdout=asyncio.subprocess.PIPE
        )
        try:
            await bare.stdout.readline()
            await proxy.start("--policy", folder / "policy.yaml", "--data", folder / "data")
            urls = {
                "direct": direct,
                "bare relay": f"http://127.0.0.1:{port}/",
                "Toolweir": f"{proxy.url}/to/ego",
            }
            for kind, body in BODIES.items():

                async def answer(_request, kind=kind, body=body):
                    return web.Response(body=body, content_type=kind, headers={"Mcp-Session-Id": "s1"})

                server.routes["/mcp"] = answer
                await proxy.fetch("/to/ego", "POST", json=request("initialize"), headers=bearer("emily"))
                print(
                    kind,
                    *(f"{name} {ms:.2f} ms" for name, ms in (await medians(http, urls)).items()),
                    sep=", ",
                )
        finally:
            bare.kill()
            await asyncio.gather(bare.wait(), proxy.kill())


if __name__ == "__main__":
    if sys.argv[1:]:
        bare_relay(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(main(Path(scratch)))
