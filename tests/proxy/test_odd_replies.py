"""Upstreams that mislabel a reply, stall in a quiet way, or quote the key that Toolweir gave them."""

import asyncio
import json
import logging
import socket

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from proxy.telemetry import logs
from proxy.transport.masked_errors import ErrorMasker
from tests.support.chat import BIG, calls, chat, read_call, tool_turn
from tests.support.model import chunk, event, events_for, responding
from tests.support.proxy import events_in

SSE, JSON, HTML = "text/event-stream", "application/json", "text/html"
KEY = "sk/secret-0123456789"


def labelled(kind, *pieces, pause=0.0):
    async def reply(request):
        response = web.StreamResponse(headers={"Content-Type": kind})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(pause)
        return response

    return reply


def whole(message):
    return json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()


@pytest.mark.parametrize("kind", [SSE, JSON, HTML])
@pytest.mark.parametrize("body", [b'{"error": {"message": "Loading model"}}', b"<h1>Loading model</h1>\n"])
async def test_the_words_of_a_200_that_is_no_reply_reach_the_client(proxy, model, kind, body):
    model.will(labelled(kind, body), calls(read_call()), labelled(kind, body))
    assert (await proxy.send(chat(*tool_turn(BIG), stream=True))).data == body
    after_a_round = await proxy.send(chat(*tool_turn(BIG), stream=True))
    assert "Loading model" in events_in(after_a_round.data)[-1]["error"]["message"]


@pytest.mark.parametrize("kind", [JSON, "text/plain"])
async def test_events_under_another_label_are_read_as_events(proxy, model, kind):
    model.will(*(labelled(kind, *events_for(each)) for each in (calls(read_call()), {"content": "Done."})))
    assert await proxy.reply(chat(*tool_turn(BIG)), stream=True) == {"role": "assistant", "content": "Done."}


async def test_a_whole_reply_that_is_labelled_as_events_does_not_show_our_call(proxy, model):
    model.will(*(labelled(SSE, whole(each)) for each in (calls(read_call()), {"content": "Done."})))
    reply = json.loads((await proxy.send(chat(*tool_turn(BIG), stream=True))).data)
    assert reply["choices"][0]["message"] == {"content": "Done."}


@pytest.mark.parametrize(("kind", "keepalive"), [(JSON, b" \n"), (JSON, b": wait\n\n"), (SSE, b"\n")])
async def test_keepalives_of_any_kind_do_not_put_off_the_idle_timeout(start, model, kind, keepalive):
    proxy = await start(idle_seconds=0.1)
    model.will(labelled(kind, *[keepalive] * 10_000, pause=0.01))
    assert b"upstream_timeout" in (await proxy.send(chat())).data


async def test_a_server_that_never_takes_the_request_is_given_up(start):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        proxy = await start(f"http://127.0.0.1:{frozen.getsockname()[1]}", idle_seconds=0.2)
        response = await proxy.send(chat(task="x" * 12_000_000))
    assert (response.status, b"--idle-timeout" in response.data) == (504, True)


REFUSAL = {"message": f"bad key {KEY}"}
GOOD = [
    chunk({"content": f'Set "error" to {KEY}'}),
    json.dumps({"error": None, "output": KEY}).encode() + b"\n",
    json.dumps({"result": {"content": KEY, "_meta": {"error": "none"}}}, indent=1).encode(),
    b"RIFF\0" + KEY.encode(),
]
BAD = [
    chunk({"content": "So"}) + event({"error": REFUSAL}),
    b"event: error\r\ndata: " + json.dumps(REFUSAL).replace("/", "\\/").encode() + b"\r\n\r\n",
    event({"type": "response.failed", "response": {"error": REFUSAL}})[:-2],
    b'{"done":false}\n' + json.dumps({"error": REFUSAL}).encode() + b"\n",
    b"\n\n" + json.dumps([{"jsonrpc": "2.0", "error": REFUSAL}], indent=1).encode(),
    event({"result": {"isError": True, "content": [{"text": KEY}]}}),
]


@given(st.sampled_from(GOOD + BAD), st.sets(st.integers(1, 200)))
def test_only_errors_lose_the_key_wherever_the_body_is_cut(body, cuts):
    async def relayed():
        async def pieces():
            edges = [0, *sorted(cut for cut in cuts if cut < len(body)), len(body)]
            for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
                yield body[start:end]

        return b"".join([each async for each in ErrorMasker([KEY], 10_000).masked(pieces())])

    masked = body
    for spelling in (KEY.encode(), KEY.replace("/", "\\/").encode()):
        masked = masked.replace(spelling, b"*" * len(spelling))
    assert asyncio.run(relayed()) == (body if body in GOOD else masked)


@pytest.mark.parametrize(("key", "is_masked"), [(KEY, True), ("sk-1234", True), ("ollama", False)])
async def test_a_key_stays_in_the_models_words_and_leaves_its_errors(network, model, key, is_masked):
    network.document["upstreams"]["local"]["api_key"] = key
    await network.start()
    model.will(f"Use {key}.", *(responding(status, {"error": f"bad {key}"}) for status in (200, 401)))
    replies = [(await network.call("emily", "/v1/chat/completions", chat())).data for _ in range(3)]
    assert [key.encode() in each for each in replies] == [True, not is_masked, not is_masked]


def test_no_line_of_the_log_has_a_control_code_or_passes_for_another(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logs.configure("info", as_json=False)
    logging.getLogger("any").error(
        "x\x1b]0;title\x07\rforged\n12:00:00 INFO forged", exc_info=ValueError("\x9b2J")
    )
    first, *others = capsys.readouterr().err.splitlines()
    assert first.endswith(r"x\x1b]0;title\x07\rforged")
    assert others == ["  12:00:00 INFO forged", r"  ValueError: \x9b2J"]
