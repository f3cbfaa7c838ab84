"""An MCP server made with the official SDK, shaped like a browser relay, and the official client."""

import asyncio
import contextlib
import socket
import ssl
from typing import Annotated

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp_types import CallToolResult, ImageContent, TextContent, ToolAnnotations
from pydantic import BaseModel, Field

from tests.support.policy import bearer
from tests.support.proxy import until

RELAY_KEY = "relay-secret-0123456789"
_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them takes longer than most tests
IMAGE = "iVBORw0KGgo" + "A" * 40_001


def page(size):
    lines = (
        f"Paragraph {n}: the gauge at station {n * 7 % 997} was read at dawn.\n" for n in range(1, size // 40)
    )
    return "".join(lines)[:size]


class Row(BaseModel):
    id: int
    name: str


class Table(BaseModel):
    title: str
    rows: list[Row]


class StrictTable(BaseModel):
    rows: Annotated[list[Row], Field(min_length=50)]


class Consent(BaseModel):
    answer: str


class Events(EventStore):
    def __init__(self):
        self.kept = []

    async def store_event(self, stream_id, message):
        self.kept.append((stream_id, message))
        return str(len(self.kept))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.kept[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self.kept, 1):
            if number > int(last_event_id) and stream_id == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


class Relay:
    def __init__(self):
        self.seen = []
        """The method and the headers of each request."""
        self.waiting, self.cancelled = asyncio.Event(), asyncio.Event()
        self.server = server = MCPServer("browser", log_level="CRITICAL")

        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        async def get_page(size: int) -> str:
            return page(size)

        @server.tool()
        async def click(ref: str) -> str:
            return f"clicked {ref}"

        @server.tool()
        async def get_table(count: int) -> Table:
            return Table(title="gauges", rows=[Row(id=n, name=f"station {n}") for n in range(count)])

        @server.tool()
        async def get_strict_table() -> StrictTable:
            return StrictTable(rows=[Row(id=n, name=f"station {n}") for n in range(5000)])

        @server.tool()
        async def crash() -> CallToolResult:
            image = ImageContent(type="image", data=IMAGE, mime_type="image/png")
            text = TextContent(type="text", text=page(200_000) + "\nERROR: the tab crashed\n")
            return CallToolResult(content=[image, text], is_error=True)

        @server.tool()
        async def load(ctx: Context) -> str:
            await ctx.report_progress(1, 2)
            return page(50_000)

        @server.tool()
        async def confirm(ctx: Context) -> str:
            return (await ctx.elicit("Go on?", Consent)).data.answer

        @server.tool()
        async def hang_up_first(ctx: Context) -> str:
            await ctx.report_progress(1, 2)
            await ctx.close_sse_stream()
            await asyncio.sleep(0.05)
            return page(100_000)

        @server.tool()
        async def wait() -> str:
            self.waiting.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.set()

        @server.resource("page://saved")
        async def saved() -> str:
            return page(100_000)

        @server.prompt()
        async def summarise() -> str:
            return "Summarise the page."

    @contextlib.asynccontextmanager
    async def running(self, **options):
        app = self.server.streamable_http_app(**options)

        async def watched(scope, receive, send):
            if scope["type"] == "http":
                self.seen.append((scope["method"], {k.decode(): v.decode() for k, v in scope["headers"]}))
            await app(scope, receive, send)

        config = uvicorn.Config(watched, log_config=None, log_level="critical", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        server.capture_signals = contextlib.nullcontext
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            serving = asyncio.create_task(server.serve([listener]))
            await until(lambda: server.started)
            try:
                yield self
            finally:
                server.should_exit = True
                await serving


@contextlib.asynccontextmanager
async def client_of(url, caller="emily", **options):
    async with (
        httpx2.AsyncClient(headers=bearer(caller), timeout=60, trust_env=False, verify=_NO_ROOTS) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


async def start_with_relay(network, url, *, settings=None, **route):
    """Emily's route has these keys. Otto has every tool."""
    network.document["upstreams"]["ego"] = {"kind": "mcp", "url": url, "api_key": RELAY_KEY}
    network.document["callers"]["emily"]["routes"]["ego"] = {"capabilities": ["tools"], **route}
    network.document["callers"]["otto"]["routes"]["ego"] = {"capabilities": ["tools"]}
    await network.start(**settings or {})
    return f"{network.proxy.url}/to/ego"


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def tool_call(name, request_id=1, **arguments):
    return request("tools/call", request_id, name=name, arguments=arguments)


def result(request_id=1, **fields):
    return {"jsonrpc": "2.0", "id": request_id, "result": fields}
