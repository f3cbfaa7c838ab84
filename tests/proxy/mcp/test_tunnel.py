import asyncio

import aiohttp
import pytest
from aiohttp import WSMsgType, web
from yarl import URL

from tests.support.model import responding
from tests.support.policy import bearer, key_of
from tests.support.proxy import until
from tests.support.relay import RELAY_KEY, start_with_relay


@pytest.fixture
def heard(network):
    """What a relay's /agent receives. It echoes, and obeys the texts "ping", "close" and "vanish"."""
    messages = []

    async def agent(request):
        socket = web.WebSocketResponse(protocols=["ego.v1"], autoping=False, max_msg_size=0)
        await socket.prepare(request)
        while not socket.closed:
            messages.append(message := await socket.receive())
            if message.data == "close":
                await socket.close(code=1008, message=b"bad token")
            elif message.data == "vanish":
                request.transport.abort()
            elif message.data == "ping":
                await socket.ping(b"from the relay")
            elif message.type is WSMsgType.PING:
                await socket.pong(b"the relay's own")
            elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                await (socket.send_str if message.type is WSMsgType.TEXT else socket.send_bytes)(message.data)
        return socket

    network.model.routes["/agent"] = agent
    return messages


async def connect(network, path="/agent", **options):
    options.setdefault("headers", bearer("emily"))
    return await network.proxy.http.ws_connect(
        f"{network.proxy.url}/to/ego{path}", autoping=False, max_msg_size=0, **options
    )


async def test_frames_pings_and_close_codes_pass_both_ways(network, heard):
    await start_with_relay(network, f"{network.model.root}/mcp")
    async with await connect(network, protocols=["other", "ego.v1"]) as socket:
        assert socket.protocol == "ego.v1"
        await socket.send_str("héllo")
        assert await socket.receive_str() == "héllo"
        await socket.send_bytes(big := bytes(range(256)) * 40_000)
        assert await socket.receive_bytes() == big
        await socket.ping(b"from the daemon")
        assert (await socket.receive())[:2] == (WSMsgType.PONG, b"the relay's own")
        await socket.send_str("ping")
        assert (await socket.receive())[:2] == (WSMsgType.PING, b"from the relay")
        await socket.send_str("close")
        assert (await socket.receive())[:3] == (WSMsgType.CLOSE, 1008, "bad token")
    async with await connect(network, f"/agent?key={key_of('emily')}&device=mac", headers={}) as socket:
        await socket.close(code=4321, message=b"bye")
    await until(lambda: heard[-1][:3] == (WSMsgType.CLOSE, 4321, "bye"))
    assert [seen.target for seen in network.model.seen] == ["/agent", "/agent?device=mac"]
    assert {seen.headers["Authorization"] for seen in network.model.seen} == {f"Bearer {RELAY_KEY}"}


@pytest.mark.usefixtures("heard")
async def test_a_relay_that_vanishes_is_no_clean_close(network):
    await start_with_relay(network, f"{network.model.root}/mcp")
    async with await connect(network) as socket:
        await socket.send_str("vanish")
        assert (await socket.receive()).type in (WSMsgType.CLOSED, WSMsgType.ERROR)


@pytest.mark.usefixtures("heard")
@pytest.mark.parametrize(
    ("route", "path", "headers", "status"),
    [
        ({}, "/agent", {}, 401),
        ({}, "/admin", bearer("emily"), 403),
        ({}, "", bearer("emily"), 403),
        ({"deny_tools": ["click"]}, "/agent", bearer("emily"), 403),
        ({"websockets": []}, "/agent", bearer("emily"), 403),
        ({}, "/agent", bearer("emily") | {"Origin": "https://example.org"}, 403),
    ],
)
async def test_a_tunnel_needs_a_grant(network, route, path, headers, status):
    await start_with_relay(network, f"{network.model.root}/mcp", **route)
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await connect(network, path, headers=headers)
    assert refusal.value.status == status
    assert not network.model.seen


@pytest.mark.usefixtures("heard")
async def test_a_handshake_follows_no_redirect_and_passes_a_refusal_on(network):
    async def redirect(_request):
        raise web.HTTPFound("/agent")

    network.model.routes |= {"/moved": redirect, "/shut": responding(401, {})}
    await start_with_relay(network, f"{network.model.root}/mcp", websockets=["/*"])
    for path, status in (("/moved", 502), ("/shut", 401)):
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await connect(network, path)
        assert refusal.value.status == status
    assert [seen.target for seen in network.model.seen] == ["/moved", "/shut"]


async def test_a_tunnel_holds_up_no_drain_and_ends_with_its_route(network, heard):
    await start_with_relay(network, f"{network.model.root}/mcp", capabilities=[], websockets=["/agent"])
    async with await connect(network) as socket:
        await asyncio.wait_for(network.proxy.server.admission.drain(), 30)
        network.route("emily", "ego")["websockets"] = []
        await network.reload()
        assert (await socket.receive())[:2] == (WSMsgType.CLOSE, 1001)
    await until(lambda: heard and heard[-1][:2] == (WSMsgType.CLOSE, 1001))


@pytest.mark.usefixtures("heard")
async def test_a_malformed_handshake_is_refused_without_contact(network):
    await start_with_relay(network, f"{network.model.root}/mcp")
    response = await network.call("emily", "/to/ego/agent", Upgrade="websocket", Connection="Upgrade")
    assert response.status == 400
    assert not network.model.seen


@pytest.mark.parametrize("turns", range(6))
async def test_the_last_words_of_a_client_that_does_not_wait_are_passed_on(network, heard, turns):
    await start_with_relay(network, f"{network.model.root}/mcp")
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(network.proxy.url).port)
    nonce = "A" * 22 + "=="
    writer.write(
        f"GET /to/ego/agent?key={key_of('emily')} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\n"
        f"Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {nonce}\r\n\r\n".encode()
    )
    await reader.readuntil(b"\r\n\r\n")
    pong, close = b"\x8a\x81\0\0\0\0x", b"\x88\x85\0\0\0\0" + (4321).to_bytes(2) + b"bye"
    writer.write(pong * 50 + close)
    for _ in range(turns):  # so that the hang-up meets each step of the closing
        await asyncio.sleep(0)
    writer.close()
    await until(lambda: heard and heard[-1].type is not WSMsgType.PONG)
    assert (len(heard), *heard[-1][:3]) == (51, WSMsgType.CLOSE, 4321, "bye")


async def test_closing_all_tunnels_tells_both_ends_that_we_are_going_away(network, heard):
    await start_with_relay(network, f"{network.model.root}/mcp")
    async with await connect(network) as socket:
        closing = asyncio.create_task(network.proxy.server.admission.close_tunnels())
        assert (await socket.receive())[:2] == (WSMsgType.CLOSE, 1001)
        await closing
    await until(lambda: heard and heard[-1][:2] == (WSMsgType.CLOSE, 1001))
