"""Streams flow as they come, and end as they really ended."""

import asyncio
import json

import openai
import pytest

from tests.support.chat import BIG, chat, tool_turn
from tests.support.model import DONE, chunk, fragment, responding, streaming
from tests.support.proxy import both_ways


async def test_streaming_is_not_lost_to_buffering(proxy, model):
    arrived = asyncio.Queue()
    steps = [
        step for n in range(10) for step in (chunk({"content": f"{n} "}), lambda _request: arrived.get())
    ]
    model.will(streaming(*steps, chunk({}, "stop"), DONE))
    async with proxy.post(chat(*tool_turn(BIG), stream=True)) as response:
        for number in range(10):  # the model sends no delta until the one before has arrived
            assert await response.content.readuntil(b"\n\n") == chunk({"content": f"{number} "})
            arrived.put_nowait(None)
        assert (await response.read()).endswith(DONE)
    assert model.chats[0]["stream"] is True


async def test_interleaved_calls_stay_apart(proxy, model):
    opening = [
        chunk({"role": "assistant"}),
        *(fragment(n, f"id{n}", name="terminal", arguments="") for n in (0, 1)),
    ]
    pieces = [(0, '{"path"'), (1, '{"path"'), (1, ':"b"}'), (0, ':"a"}')]
    model.will(
        streaming(
            *opening, *(fragment(n, arguments=text) for n, text in pieces), chunk({}, "tool_calls"), DONE
        )
    )
    history = tool_turn(BIG)
    history[0]["tool_calls"][0]["function"]["arguments"] = '{"path":"a"}{"pa'
    reply = await proxy.reply(chat(*history), stream=True)
    made = [(one["id"], one["function"]["arguments"]) for one in reply["tool_calls"]]
    assert made == [("id0", '{"path":"a"}'), ("id1", '{"path":"b"}')]
    assert model.chats[0]["messages"][2] == history[0]


@pytest.mark.parametrize("reset", [True, False], ids=["reset", "clean close"])
async def test_a_cut_stream_never_looks_complete(proxy, model, reset):
    arrived = asyncio.Event()

    async def cut(request):
        await arrived.wait()
        if reset:
            request.transport.abort()

    model.will(streaming(chunk({"content": "a"}), chunk({"content": "b"}), cut))
    async with proxy.sdk() as sdk:
        stream = await sdk.chat.completions.create(**chat(), stream=True)
        assert [(await anext(stream)).choices[0].finish_reason for _ in range(2)] == [None, None]
        arrived.set()
        with pytest.raises(openai.APIError, match="upstream"):
            await anext(stream)
    await proxy.wait_for_metric("toolweir_requests_total", 1, outcome="upstream_cut_stream")


async def test_a_2_mib_event_arrives_whole(proxy, model):
    events = [chunk({"content": "x" * 2**21}), chunk({}, "stop"), DONE]
    model.will(streaming(*events))
    assert (await proxy.send(chat(stream=True))).data == b"".join(events)


async def test_a_slow_prefill_outlasts_every_limit_but_silence(start, model):
    proxy = await start(connect_seconds=0.5, idle_seconds=2.5)
    deltas = [
        step for _ in range(25) for step in (chunk({"content": "."}), lambda _request: asyncio.sleep(0.1))
    ]

    async def prefill(request):
        await asyncio.sleep(0.8)
        return await streaming(*deltas, chunk({}, "stop"), DONE)(request)

    model.will(prefill)
    assert (await proxy.send(chat(stream=True))).data.endswith(DONE)
    assert len(model.seen) == 1


@both_ways
async def test_back_off_is_passed_on_as_it_is(proxy, model, stream):
    error = {"error": {"message": "slow down"}}
    model.will(responding(429, error, **{"Retry-After": "7"}))
    response = await proxy.send(chat(stream=stream))
    assert (response.status, response.headers["Retry-After"], response.data) == (
        429,
        "7",
        json.dumps(error).encode(),
    )
    assert len(model.seen) == 1
