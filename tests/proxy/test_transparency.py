import asyncio
import gzip
import json
import zlib

import aiohttp
import pytest
import zstandard
from aiohttp import web
from yarl import URL

from tests.support.chat import BIG, calls, chat, id_of, read_call, results_in, tool_turn
from tests.support.model import DONE, chunk, responding, streaming
from tests.support.proxy import events_in, free_port, until

HERMES_COMPACTS_ON = (
    "context length",
    "context size",
    "token limit",
    "max_tokens",
    "exceeds the limit",
    "input token",
)


def error_of(response):
    assert not any(phrase in response.data.decode().lower() for phrase in HERMES_COMPACTS_ON)
    return json.loads(response.data)["error"]


async def test_discovery_passes_unchanged(proxy, model):
    answers = {
        "/props": {"default_generation_settings": {"n_ctx": 65536}},
        "/v1/models": {"data": [{"id": "local-27b", "context_length": 65536}]},
    }
    model.routes = {path: responding(200, answer) for path, answer in answers.items()}
    for path, answer in answers.items():
        assert (await proxy.fetch(path)).data == json.dumps(answer).encode()
    for path in ("/api/v1/models", "/api/tags", "/v1/props", "/version"):
        assert (await proxy.fetch(path)).status == 404


@pytest.mark.parametrize(
    "body",
    [
        b'{ "model":"m",\n "messages" : [ {"role":"user","content":"\\u00e9"} ], "t":1.10, "t":NaN }',
        b"not json",
        b"",
        b"[1]",
        b'{"messages": 7}',
        b'{"messages": [7, null, {"role": [], "content": [3], "tool_calls": [[]]}], "tools": {}, "n": []}',
        b'{"messages": [{"role": "tool", "content": "\xff"}]}',
    ],
    ids=len,
)
async def test_a_body_that_needs_no_change_passes_byte_for_byte(proxy, model, body):
    model.will(responding(400, {"error": "theirs"}))
    response = await proxy.send(body)
    assert (model.seen[0].raw, response.status, response.data) == (body, 400, b'{"error": "theirs"}')


async def test_a_changed_body_keeps_every_other_value_and_its_order(proxy, model):
    odd = b'{"z": 1.10, "a": 1e2, "big": 1e999, "deep": %b, "half": "\\ud83c"}' % (b"[" * 300 + b"]" * 300)
    body = json.dumps({"odd": "ODD", **chat(*tool_turn(BIG)), "last": "ODD"}).encode().replace(b'"ODD"', odd)
    await proxy.send(b"\xef\xbb\xbf" + body)
    [seen] = model.seen
    assert id_of(BIG) in results_in(seen.body)[0]
    assert seen.raw.count(odd) == 2
    assert list(seen.body) == ["odd", "model", "messages", "tools", "last"]


@pytest.mark.parametrize("coding", ["gzip", "br"])
async def test_an_unchanged_body_stays_compressed(proxy, model, coding):
    packed = gzip.compress(b'{"messages": []}')
    model.will(responding(200, {}))
    await proxy.send(packed, headers={"Content-Encoding": coding})
    assert (model.seen[0].raw, model.seen[0].headers["Content-Encoding"]) == (packed, coding)


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("gzip", lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:])),
        ("zstd", lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:])),
    ],
)
async def test_every_form_of_a_coding_is_read_to_its_end(proxy, model, coding, compress):
    await proxy.send(
        compress(json.dumps(chat(*tool_turn(BIG))).encode()), headers={"Content-Encoding": coding}
    )
    assert id_of(BIG) in results_in(model.chats[0])[0]


async def test_an_oversized_body_is_refused_before_it_is_sent(proxy):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    writer.write(
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        % (64 * 2**20 + 1)
    )
    assert b" 413 " in await reader.readline()
    assert b"larger than 64 MiB" in await reader.readuntil(b"}}")
    writer.close()


async def test_headers_cross_unchanged_and_none_is_added(proxy, model):
    async def answer(_request):
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Connection", "X-Hop"), ("X-Hop", "1")]
        return web.Response(status=418, reason="Short", headers=[*headers, ("X-Long", "y" * 20_000)])

    model.routes["/v1/files"] = answer
    sent = {"Authorization": "Bearer " + "k" * 20_000, "X-Stainless-Lang": "python"}
    hop_by_hop = {"Connection": "X-Hop", "X-Hop": "1", "Proxy-Authorization": "secret", "TE": "trailers"}
    automatic = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
    response = await proxy.fetch(
        "/v1/files",
        "PUT",
        data=b"x",
        headers=sent | hop_by_hop,
        skip_auto_headers=automatic,
        max_field_size=2**16,
    )
    assert dict(model.seen[0].headers) == {
        "Host": model.root.removeprefix("http://"),
        "Content-Length": "1",
        **sent,
    }
    assert (response.status, response.reason, response.headers.getall("Set-Cookie")) == (
        418,
        "Short",
        ["a=1", "b=2"],
    )
    assert "X-Hop" not in response.headers


async def test_one_callers_cookie_is_not_replayed_for_the_next(start, model):
    proxy = await start(model.url.replace("127.0.0.1", "localhost"))
    model.routes["/login"] = responding(200, {}, **{"Set-Cookie": "session=ann"})
    await proxy.fetch("/login")
    await proxy.fetch("/login")
    assert "Cookie" not in model.seen[1].headers


async def test_the_target_is_not_normalised(proxy, model, http):
    target = "/v1/models/org%2Fname/%41//x?path=a%2Fb&q=%41+b&empty"
    async with http.get(URL(proxy.url + target, encoded=True)):
        assert model.seen[0].target == target


@pytest.mark.parametrize("path", ["/v1/../admin", "/v1/%2e%2E/admin", "/v1/..%2fadmin", "/./x"])
async def test_dot_segments_are_refused(proxy, model, http, path):
    async with http.get(URL(proxy.url + path, encoded=True)) as response:
        assert (response.status, model.seen) == (400, [])


async def test_the_upstream_is_also_reached_by_name(proxy, model):
    await proxy.fetch("/to/default/metrics")
    assert (await proxy.fetch("/to/other/metrics")).status == 404
    assert [seen.target for seen in model.seen] == ["/metrics"]


async def test_a_compressed_response_passes_as_it_is(proxy, model):
    packed = gzip.compress(b"[]" * 100)

    async def answer(_request):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    model.routes["/v1/models"] = answer
    response = await proxy.fetch("/v1/models", auto_decompress=False)
    assert (response.data, response.content_length) == (packed, len(packed))
    assert (await proxy.fetch("/v1/models", "HEAD")).content_length == len(packed)


async def test_a_reply_compressed_against_our_wishes_still_hides_our_call(proxy, model):
    async def compressed(_request):
        response = web.json_response({"choices": [{"message": calls(read_call())}]})
        response.enable_compression(web.ContentCoding.gzip)
        return response

    model.will(compressed)
    assert (await proxy.reply(chat(*tool_turn(BIG))))["content"] == "ok"
    assert model.seen[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("status", [302, 307])
async def test_no_redirect_is_followed_by_us_or_the_client(proxy, model, status):
    model.will(responding(status, {}, Location=f"{model.root}/elsewhere?key=hunter2"))
    response = await proxy.send(chat())
    assert (response.status, len(model.seen)) == (502, 1)
    assert f"{model.root}/elsewhere'" in error_of(response)["message"]


async def test_an_unreachable_upstream_is_a_502_that_names_it(start):
    url = f"http://127.0.0.1:{free_port()}/v1"
    response = await (await start(f"{url}?key=hunter2")).send(chat())
    assert response.status == 502
    assert f"{url}: connection refused" in error_of(response)["message"]
    assert b"hunter2" not in response.data


async def test_a_post_is_not_repeated_when_the_upstream_hangs_up(proxy, model):
    async def hang_up(request):
        request.transport.abort()
        return web.Response()

    model.will("ok", hang_up)
    await proxy.send(chat())
    response = await proxy.send(chat())
    assert (response.status, error_of(response)["code"], len(model.seen)) == (502, "upstream_no_reply", 2)


async def test_a_silent_upstream_times_out_before_and_during_a_stream(start, model):
    proxy = await start(idle_seconds=0.3)

    def silence(_request):
        return asyncio.Event().wait()

    model.will(silence, streaming(silence))
    response = await proxy.send(chat())
    assert response.status == 504
    assert "--idle-timeout" in error_of(response)["message"]
    assert b"upstream_timeout" in (await proxy.send(chat(stream=True))).data


async def test_a_cut_body_on_another_path_is_cut_for_the_client(proxy, model):
    arrived = asyncio.Event()

    async def cut(request):
        await arrived.wait()
        request.transport.abort()

    model.routes["/v1/completions"] = streaming(b"data: 1\n\n", cut)
    async with proxy.http.post(f"{proxy.url}/v1/completions") as response:
        assert await response.content.readany() == b"data: 1\n\n"
        arrived.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_half_an_event_does_not_spoil_the_error_event(proxy, model):
    model.will(streaming(chunk({"content": "a"}), b'data: {"choi'))
    assert events_in((await proxy.send(chat(stream=True))).data)[-1]["error"]["code"] == "upstream_cut_stream"


@pytest.mark.parametrize("moment", ["prefill", "stream", "hidden round"])
async def test_a_client_that_leaves_closes_the_upstream_call(proxy, model, moment):
    waiting, closed = asyncio.Event(), asyncio.Event()

    async def wait(_request):
        waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            closed.set()

    model.will(
        *{"prefill": [wait], "stream": [streaming(wait)], "hidden round": [calls(read_call()), wait]}[moment]
    )
    client = asyncio.create_task(proxy.send(chat(*tool_turn(BIG), stream=True)))
    await waiting.wait()
    client.cancel()
    await until(closed.is_set)
    await proxy.wait_for_metric("toolweir_requests_total", 1, outcome="cancelled")


async def test_a_client_that_leaves_at_done_is_a_success(proxy, model):
    model.will(streaming(chunk({}, "stop"), DONE, lambda _request: asyncio.Event().wait()))
    async with proxy.post(chat(stream=True)) as response:
        await response.content.readuntil(DONE)
    await proxy.wait_for_metric("toolweir_requests_total", 1, outcome="ok")


async def test_more_than_a_hundred_calls_run_at_once_up_to_a_stated_limit(start, model):
    proxy, release = await start(max_calls=120), asyncio.Event()
    model.otherwise = lambda body: streaming(
        lambda _request: release.wait(), chunk({"content": body["user"]}, "stop"), DONE
    )
    open_calls = [asyncio.create_task(proxy.send(chat(stream=True, user=str(n)))) for n in range(120)]
    await until(lambda: len(model.seen) == 120)
    refused = await proxy.send(chat())
    assert (refused.status, error_of(refused)["code"]) == (503, "too_many_calls")
    release.set()
    for number, response in enumerate(await asyncio.gather(*open_calls)):
        assert response.data == chunk({"content": str(number)}, "stop") + DONE


@pytest.mark.parametrize("path", ["/v1/models", "/artifacts", "/metrics", "/healthz"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example:8790"},
        {"Host": "localhost@rebound.example"},
        {"Origin": "https://page.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
    ],
)
async def test_a_foreign_host_or_origin_is_refused(proxy, model, path, headers):
    response = await proxy.fetch(path, headers=headers)
    assert (response.status, model.seen) == (403, [])
    assert error_of(response)["code"].startswith("foreign_")


@pytest.mark.parametrize("host", ["localhost:8790", "LOCALHOST", "[::1]:8790", "127.0.0.1:1"])
async def test_our_own_names_and_origin_are_accepted(proxy, host):
    assert (await proxy.fetch("/healthz", headers={"Host": host, "Origin": f"http://{host}"})).status == 200
