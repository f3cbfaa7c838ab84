"""An aiohttp relay that parses nothing: the least that a proxy in Python adds.

python -m tests.benchmarks.bare_relay PORT UPSTREAM
"""

import sys

from aiohttp import ClientSession, web
from yarl import URL


async def relay_to(origin):
    http = ClientSession(origin)

    async def forward(incoming):
        async with http.post(incoming.path, data=await incoming.read()) as reply:
            response = web.StreamResponse(headers={"Content-Type": reply.content_type})
            await response.prepare(incoming)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response

    app = web.Application(client_max_size=2**30)
    app.router.add_post("/{path:.*}", forward)
    return app


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    web.run_app(relay_to(URL(upstream).origin()), host="127.0.0.1", port=int(port), access_log=None)
