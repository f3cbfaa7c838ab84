"""What one client may cost: bytes held, time taken, and depth."""

import asyncio
import gzip
import io
import json

import pytest
from aiohttp import web

from tests.support.chat import chat
from tests.support.proxy import until


def padded(size):
    return json.dumps(chat(task="x" * size)).encode()


def held_until(release):
    async def reply(_request):
        await release.wait()
        return web.json_response({})

    return reply


async def raw_post(proxy, body, length=None):
    reader, writer = await asyncio.open_connection(*proxy.url.removeprefix("http://").split(":"))
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n")
    writer.write(b"Content-Length: %d\r\n\r\n%b" % (length or len(body), body))
    return reader, writer


@pytest.mark.parametrize("coding", ["identity", "gzip"])
async def test_past_the_buffered_bytes_a_call_is_refused_until_others_end(start, model, coding):
    proxy, release = await start(max_buffered=100_000), asyncio.Event()
    model.will(held_until(release))
    first = asyncio.create_task(proxy.send(padded(70_000)))
    await until(lambda: model.chats)
    body = gzip.compress(padded(70_000)) if coding == "gzip" else padded(70_000)
    refused = await proxy.send(body, headers={"Content-Encoding": coding})
    assert (refused.status, json.loads(refused.data)["error"]["code"]) == (503, "too_many_bytes")
    assert (await proxy.fetch("/healthz")).status == 200
    release.set()
    await first
    await until(lambda: proxy.server.bodies.buffered == 0)
    assert (await proxy.send(padded(150_000))).status == 200, "a call that is alone always fits"


async def test_a_body_that_never_ends_is_given_up(start, model):
    proxy = await start(upload_seconds=0.05)
    reader, writer = await raw_post(proxy, b'{"model":', 1000)
    assert b" 408 " in await reader.readline()
    assert b"--upload-timeout" in await reader.readuntil(b"}}")
    writer.close()
    await until(lambda: proxy.server.bodies.buffered == 0)
    assert not model.seen


async def test_a_client_that_stops_reading_is_cut_off_and_its_upstream_call_closed(start, model):
    proxy, closed = await start(download_seconds=0.1), asyncio.Event()

    async def endlessly(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            while True:
                await response.write(b": %b\n\n" % (b"x" * 60_000))
        finally:
            closed.set()

    model.will(endlessly)
    _, writer = await raw_post(proxy, json.dumps(chat(stream=True)).encode())
    await until(closed.is_set)
    await until(lambda: proxy.server.admission.in_flight == 0)
    writer.close()


@pytest.mark.parametrize("shape", [b'{"messages":%b}', b"%b"])
async def test_json_100000_levels_deep_is_refused(proxy, model, shape):
    response = await proxy.send(shape % (b"[" * 100_000 + b"]" * 100_000))
    assert (response.status, json.loads(response.data)["error"]["code"]) == (400, "nested_too_deeply")
    assert not model.seen


@pytest.mark.parametrize(
    ("limit", "code"), [({"max_calls": 8}, "too_many_calls"), ({"max_buffered": 82_000}, "too_many_bytes")]
)
async def test_one_caller_can_take_only_three_quarters_of_a_limit(network, model, limit, code):
    await network.start(**limit)
    release, path = asyncio.Event(), "/v1/chat/completions"
    model.will(*[held_until(release)] * 6)
    held = asyncio.gather(*(network.call("emily", path, padded(9900)) for _ in range(6)))
    await until(lambda: len(model.chats) == 6)
    await network.denied(code, "emily", path, padded(9900), status=503)
    assert (await network.call("otto", path, padded(9900))).status == 200
    release.set()
    assert {response.status for response in await held} == {200}


async def test_a_flood_counts_for_more_than_its_size_and_waits_unread_for_its_turn(start, model):
    proxy, release, flood = await start(max_buffered=13 * 2**20), asyncio.Event(), padded(5 * 2**20)
    model.will(held_until(release))
    floods = asyncio.gather(*(proxy.send(io.BytesIO(flood)) for _ in range(2)))
    await until(lambda: model.seen and proxy.server.admission.in_flight == 2)
    assert (await proxy.send(chat())).status == 200
    assert (len(model.seen), proxy.server.bodies.buffered // 2**20) == (2, 7)
    release.set()
    assert [response.status for response in await floods] == [200, 200]


@pytest.mark.parametrize(
    "sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"]
)
async def test_a_connection_that_sends_no_whole_head_is_closed_but_a_silent_call_is_not(start, model, sent):
    proxy, release = await start(head_seconds=0.2), asyncio.Event()
    model.will(held_until(release))
    silent = asyncio.create_task(proxy.send(chat()))
    await until(lambda: model.seen)
    reader, writer = await asyncio.open_connection(*proxy.url.removeprefix("http://").split(":"))
    writer.write(sent)
    assert (b" 200 " in await asyncio.wait_for(reader.read(), 30)) == sent.endswith(b"\n")
    writer.close()
    release.set()
    assert (await silent).status == 200
