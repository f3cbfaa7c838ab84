"""Capture beside a server in this process."""

import asyncio
import contextlib
import json
import ssl

import aiohttp
import pytest
from aiohttp import web

from tests.support.chat import chat
from tests.support.model import DONE, Model, chunk, responding, streaming
from tests.support.policy import AGENT_KEY, bearer, key_of
from tests.support.proxy import events_in, until
from tests.support.tls import TlsModel

pytestmark = pytest.mark.capture


@pytest.fixture
async def capturing():
    from proxy.capture.listener import Capture

    async with contextlib.AsyncExitStack() as stack:

        async def capturing(proxy):
            server = proxy.server
            capture = Capture(server._settings, server.url, server.policy, server.entrance)
            return await stack.enter_async_context(capture.running())

        yield capturing


@pytest.fixture
async def via(network, capturing):
    """Gives the options that send a call through capture as a caller."""
    await network.start(capture_port=0, max_body=2**20)
    capture = await capturing(network.proxy)

    def via(name="emily"):
        return {"proxy": f"http://{f'any:{key_of(name)}@' if name else ''}{capture.place}"}

    via.capture = capture
    return via


@pytest.fixture
async def other():
    """A server that is no upstream. It echoes, and keeps its connections."""
    connections = []

    async def echo(reader, writer):
        connections.append(writer)
        while data := await reader.read(999):
            writer.write(data)
        writer.close()

    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", connections
    server.close()


async def connect(via, place, name="emily"):
    reader, writer = await asyncio.open_connection("127.0.0.1", via.capture.place.port)
    writer.write(f"CONNECT {place} HTTP/1.1\r\nProxy-Authorization: Bearer {key_of(name)}\r\n\r\n".encode())
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer


async def allow_tunnels(network, value="tunnel"):
    network.document["capture"] = {"other_hosts": value}
    await network.reload()


async def test_a_connection_that_brings_no_request_is_closed_but_a_silent_call_is_not(
    network, capturing, http
):
    await network.start(capture_port=0, head_seconds=0.2)
    capture, release = await capturing(network.proxy), asyncio.Event()
    network.model.will(streaming(chunk({"content": "a"}, "stop"), lambda _request: release.wait(), DONE))
    proxy = f"http://any:{key_of('emily')}@{capture.place}"
    async with http.post(
        f"{network.model.url}/chat/completions", json=chat(stream=True), proxy=proxy
    ) as silent:
        reader, writer = await asyncio.open_connection("127.0.0.1", capture.place.port)
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()
        release.set()
        assert (await silent.read()).endswith(DONE)


async def test_only_proxy_credentials_name_the_caller(network, via, http):
    url = f"{network.model.url}/chat/completions"
    for name in ("", "stranger"):
        response = await http.post(url, json=chat(), headers=bearer("emily"), **via(name))
        assert (response.status, response.headers["Proxy-Authenticate"]) == (407, 'Basic realm="toolweir"')
    assert (await http.post(url, json=chat(), headers=bearer("emily"), **via("operator"))).status == 403
    assert network.model.seen == []

    own = {"Authorization": "Bearer own", "x-api-key": key_of("otto"), "X-Note": key_of("emily")}
    assert (await http.post(url, json=chat(), headers=own, **via())).status == 200
    assert not {"Authorization", "x-api-key", "X-Note", "Proxy-Authorization"} & {
        *network.model.seen[0].headers
    }
    assert (await http.get(f"{network.agent.root}/v1/health", **via())).status == 200
    assert network.agent.seen[0].headers["Authorization"] == f"Bearer {AGENT_KEY}"


async def test_the_trusted_user_keeps_its_own_key_and_its_websockets(start, capturing, model, http):
    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            await socket.send_str(message.data)
        return socket

    model.routes["/live"] = echo
    proxy = f"http://{(await capturing(await start(capture_port=0))).place}"
    await http.post(f"{model.url}/chat/completions", json=chat(), headers=bearer("own"), proxy=proxy)
    assert model.seen[0].headers["Authorization"] == f"Bearer {key_of('own')}"
    async with http.ws_connect(f"{model.root}/live", proxy=proxy) as socket:
        for text in "abc":
            await socket.send_str(text)
            assert await socket.receive_str() == text


async def test_a_stream_flows_as_it_comes_and_ends_when_the_program_leaves(network, via, http):
    left = asyncio.Event()

    async def hold(_request):
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    network.model.will(streaming(chunk({"content": "first"}), hold, DONE))
    response = await http.post(f"{network.model.url}/chat/completions", json=chat(stream=True), **via())
    await response.content.readuntil(b"first")
    response.close()
    await until(left.is_set)


@pytest.mark.parametrize("path", ["/chat/completions", "/embeddings"])
async def test_a_cut_stream_never_looks_complete(network, via, http, path):
    seen = asyncio.Event()

    async def cut(request):
        await seen.wait()
        request.transport.abort()

    network.model.routes[f"/v1{path}"] = streaming(chunk({"content": "first"}), cut)
    response = await http.post(network.model.url + path, json=chat(stream=True), **via())
    await response.content.readuntil(b"\n\n")
    seen.set()
    if path == "/embeddings":  # with no dialect there is no error event, so the connection is cut
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    else:
        assert events_in(await response.read())[-1]["error"]["code"] == "upstream_cut_stream"


async def test_a_body_over_the_limit_gets_the_pipelines_answer(network, via, http):
    response = await http.post(f"{network.model.url}/chat/completions", json=chat(task="x" * 2**21), **via())
    assert (response.status, network.model.seen) == (413, [])


@pytest.mark.parametrize("framing", ["Content-Length: 9999999999", "Transfer-Encoding: chunked"])
async def test_a_strangers_endless_body_is_not_awaited(network, via, framing):
    reader, writer = await asyncio.open_connection("127.0.0.1", via.capture.place.port)
    writer.write(f"POST {network.model.url}/embeddings HTTP/1.1\r\n{framing}\r\n\r\n".encode())
    assert await asyncio.wait_for(reader.read(), 30) == b""
    assert await network.proxy.metric("toolweir_policy_denials_total", reason="no_key") == 1


async def test_other_hosts_and_our_own_ports_are_refused_with_no_contact(network, via, http, other):
    place, connections = other
    assert (await connect(via, place))[0] == 403
    for url in (f"http://{place}/v1/models", f"{network.proxy.url}/metrics"):
        response = await http.get(url, **via())
        assert (response.status, (await response.json())["error"]["code"]) == (403, "other_host")
    assert connections == []
    assert await network.proxy.metric("toolweir_policy_denials_total", reason="other_host") == 3
    *_, first = rows = await network.calls("outcome=other_host")
    assert (len(rows), first["caller"], first["method"], first["path"]) == (3, "emily", "CONNECT", place)
    await allow_tunnels(network)
    assert (await connect(via, via.capture.place))[0] == 400


async def test_a_tunnel_is_unopened(network, via, http, tmp_path):
    await allow_tunnels(network)
    async with TlsModel(tmp_path / "other").running() as other, Model().running() as plain:
        trust = ssl.create_default_context(cafile=other.authority)  # it would reject our certificate
        for server in (other, plain):
            server.routes["/page"] = responding(200, {})
            assert (await http.get(f"{server.root}/page", ssl=trust, headers=bearer("own"), **via())).ok
            assert server.seen[0].headers["Authorization"] == f"Bearer {key_of('own')}"
            assert "Proxy-Authorization" not in server.seen[0].headers
    response = await http.get(f"{network.frontier.url}/models".replace("127.0.0.1", "localhost"), **via())
    assert (response.status, network.frontier.seen) == (403, [])


async def test_a_reload_closes_the_tunnels_that_it_forbids(network, via, other):
    await allow_tunnels(network)
    assert (await connect(via, other[0], "stranger"))[0] == 407
    _, reader, writer = await connect(via, other[0])
    for _ in range(2):
        writer.write(b"\x00not HTTP\n")
        assert await reader.readline() == b"\x00not HTTP\n"
        await network.reload()
    await allow_tunnels(network, "refuse")
    with contextlib.suppress(ConnectionError):
        assert await asyncio.wait_for(reader.read(), 30) == b""


async def test_each_request_in_a_connection_meets_the_live_policy(network, via):
    async def ask(path):
        _, reader, writer = connection
        writer.write(f"GET {path} HTTP/1.1\r\nHost: elsewhere.test\r\n\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        return json.loads(body).get("error", {}).get("code")

    connection = await connect(via, network.agent.root.removeprefix("http://"))
    assert await ask("/v1/health") is None
    assert await ask("/../../metrics") == "bad_path"
    del network.document["callers"]["emily"]
    await network.reload()
    assert await ask("/v1/health") == "unknown_key"
    network.document["upstreams"]["tutor"]["url"] += "/moved"
    await network.reload()
    assert await ask("/v1/health") == "other_path"
    assert len(network.agent.seen) == 1


@pytest.mark.parametrize(
    ("broken", "status"),
    [("upstreams_at", 500), ("pipeline_target", 500), ("identity.present", 500), ("Handover._refusing", 502)],
)
async def test_an_error_in_the_addon_fails_closed(network, via, http, monkeypatch, broken, status):
    await allow_tunnels(network)
    monkeypatch.setattr(f"proxy.capture.addon.{broken}", lambda *_: 1 / 0)
    response = await http.post(f"{network.model.url}/chat/completions", json=chat(), **via())
    assert (response.status, network.model.seen) == (status, [])
