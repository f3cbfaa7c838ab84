"""Faults that users have reported in other proxies, each as a test of ours."""

import asyncio
import gzip
import hashlib
import json
import re

import openai
import pytest
import zstandard

from storage.retention import Retention
from storage.store import Store
from tests.support.chat import (
    BIG,
    ERROR_LINE,
    TERMINAL,
    assert_each_extends_the_last,
    assert_every_call_has_its_result,
    assistant,
    big_log,
    call,
    calls,
    chat,
    envelope,
    id_in,
    id_of,
    lines_of,
    read_call,
    result_of,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.digest import check_excerpts
from tests.support.model import DONE, chunk, fragment, responding, streaming
from tests.support.proxy import events_in
from tests.support.stored import unwritable

both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def choices_in(stream):
    return [choice for event in events_in(stream) if event != "[DONE]" for choice in event.get("choices", [])]


async def test_01_the_injected_tool_never_leaks(proxy, model):
    arguments = read_call()["function"]["arguments"]
    split_name = [fragment(0, "call_r", name="artifact_"), fragment(0, name="read", arguments=arguments)]
    model.will(streaming(*split_name, chunk({}, "tool_calls"), DONE), "ok")
    stream = (await proxy.send(chat(*tool_turn(BIG), stream=True))).data
    assert b"artifact_" not in stream
    assert b"tool_calls" not in stream
    assert "".join(choice["delta"].get("content", "") for choice in choices_in(stream)) == "ok"
    assert [choice["finish_reason"] for choice in choices_in(stream) if choice["finish_reason"]] == ["stop"]
    assert events_in(stream).count("[DONE]") == 1
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[-1]


@both_ways
@pytest.mark.parametrize("ours_first", [True, False])
async def test_02_a_retrieval_beside_a_clients_call(proxy, model, stream, ours_first):
    ours, theirs = read_call(), call("terminal", command="ls")
    model.will(calls(*([ours, theirs] if ours_first else [theirs, ours])))
    history = tool_turn(BIG)
    reply = await proxy.reply(chat(*history), stream)
    assert reply["tool_calls"] == [theirs]

    await proxy.reply(chat(*history, reply, result_of(theirs, "a.c")), stream)
    assert len(model.chats) == 2
    assert_every_call_has_its_result(model.chats[-1])
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[1 if ours_first else 2]


async def test_03_streaming_is_not_lost_to_buffering(proxy, model):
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


@pytest.mark.parametrize("name", ["artifact_read", "mcp__toolweir__artifact_read"])
async def test_04_retrieved_text_is_never_shortened_again(proxy, model, name):
    await proxy.send(chat(*tool_turn(BIG, name, id="art_0")))
    assert results_in(model.chats[0]) == [BIG]


@both_ways
async def test_04_a_model_that_retrieves_forever_is_stopped(proxy, model, stream):
    model.otherwise = lambda _body: calls(read_call())
    response = await proxy.send(chat(*tool_turn(BIG), stream=stream))
    assert len(model.chats) == 10
    assert "no more reads" in results_in(model.chats[-1])[-1]
    assert_each_extends_the_last(model.chats)
    assert b"retrieval_limit" in response.data
    assert not re.search(rb'artifact_read|tool_calls|"stop"|\[DONE\]', response.data)


async def test_05_a_hermes_envelope_keeps_its_facts_and_a_way_back(proxy, model):
    await proxy.send(chat(*tool_turn(envelope(BIG, 1)), stream=True))
    [shown] = results_in(model.chats[0])
    fields = json.loads(shown)
    assert len(shown) <= 6000
    assert (fields["exit_code"], fields["error"]) == (1, None)
    assert f"500|{ERROR_LINE}" in fields["output"]
    assert f'artifact_read(id="{id_of(envelope(BIG, 1))}"' in fields["output"]
    assert "artifact_read" in tool_names(model.chats[0])


async def test_06_an_expired_artifact_comes_back_with_its_history(proxy, model):
    body = chat(*tool_turn(BIG))
    await proxy.send(body)
    next_year = Store(proxy.data, Retention(seconds=3600), clock=lambda: 2**32)
    next_year.sweep()
    next_year.close()
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).status == 410

    await proxy.send(body)
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}?lines=499-501")).data.decode() == lines_of(
        BIG, 499, 501
    )
    assert model.chats[0] == model.chats[1]


async def test_07_a_reference_outlives_a_killed_proxy(spawn, model):
    first = await spawn()

    async def kill(_request):
        await first.kill()

    model.will(streaming(kill))
    with pytest.raises(Exception, match=r"(?i)disconnected|payload|reset"):
        await first.send(chat(*tool_turn(BIG), stream=True))
    fetched = await (await spawn()).fetch(f"/artifacts/{id_in(results_in(model.chats[0])[0])}/raw")
    assert hashlib.sha256(fetched.data).digest() == hashlib.sha256(BIG.encode()).digest()


async def test_07_an_unwritable_store_lets_the_original_through(start, model, tmp_path):
    with unwritable(tmp_path / "data"):
        assert (await (await start()).send(chat(*tool_turn(BIG)))).status == 200
    assert results_in(model.chats[0]) == [BIG]


async def test_08_three_misses_give_three_errors_that_say_what_to_do(proxy, model):
    deleted = json.loads((await proxy.fetch("/artifacts", "POST", data=b"old")).data)["id"]
    proxy.server.store.pruner.prune(Retention(seconds=0))
    misses = [(deleted, 1), ("art_xyz", 1), (id_of(BIG), 1001)]
    model.will(
        calls(*(call("artifact_read", id=id_, start_line=line, end_line=line) for id_, line in misses))
    )
    await proxy.send(chat(*tool_turn(BIG)))

    advice = ["pruned.*Run the tool again", "not an artifact id.*copy it", "past the end.*between 1 and 1000"]
    for answer, (id_, line), status, expected in zip(
        results_in(model.chats[-1])[1:], misses, (410, 400, 416), advice, strict=True
    ):
        response = await proxy.fetch(f"/artifacts/{id_}?lines={line}-{line}")
        assert response.status == status
        assert re.search(expected, answer)
        assert re.search(expected, json.loads(response.data)["error"]["message"])


@pytest.mark.parametrize("pack", [envelope, str])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "src/gauge.py"}),
        ("terminal", {"command": "cat src/gauge.py"}),
        ("terminal", {"command": "sed -n '1,999p' src/gauge.py"}),
    ],
)
async def test_09_file_reads_are_untouched(proxy, model, tool, arguments, pack):
    source = pack("".join(f"\tvalue_{n} = compute({n})  \t \r\n" for n in range(1000)))
    history = tool_turn(source, tool, **arguments)
    await proxy.send(chat(*history))
    await proxy.send(chat(*history, assistant("ok"), user("Edit it.")))
    assert [results_in(body) for body in model.chats] == [[source], [source]]
    assert (await proxy.fetch(f"/artifacts/{id_of(source)}/raw")).data.decode() == source


async def test_10_every_shown_line_is_its_source_line(proxy, model):
    hits = [
        f"src/m{n % 37}.py:{n}:timeout_{n} = {'x' * (900 if n % 50 == 0 else n % 9)}" for n in range(2000)
    ]
    await proxy.send(chat(*tool_turn("\n".join(hits), command="grep -rn timeout src")))
    digest = results_in(model.chats[0])[0]
    assert len(check_excerpts(digest, hits)) > 5
    assert " chars]" in digest


async def test_11_a_digest_does_not_read_as_damage(proxy, model):
    await proxy.send(chat(*tool_turn(BIG)))
    [shown] = results_in(model.chats[0])
    for words in ("proxy shortened", "original is intact", "artifact_read(", "artifact_search("):
        assert words in shown


async def test_12_retrieving_everything_shows_as_a_net_loss(proxy, model):
    def read_on(body):
        last = results_in(body)[-1]
        if len(results_in(body)) == 1:
            return calls(read_call(first=1, last=1000))
        following = re.search(r"To continue: .*start_line=(\d+)", last)
        return calls(read_call(first=int(following[1]), last=1000)) if following else "done"

    model.otherwise = read_on
    await proxy.send(chat(*tool_turn(BIG)))
    pages = results_in(model.chats[-1])[1:]
    assert re.findall(r"^\d+\|(.*)", "\n".join(pages), re.MULTILINE) == BIG.splitlines()
    await proxy.wait_for_metric("toolweir_hidden_rounds_total", len(pages))
    assert await proxy.metric("toolweir_net_saved_bytes") < 0


async def test_12_a_small_result_is_left_alone(proxy, model):
    await proxy.send(chat(*tool_turn(BIG[:400])))
    assert results_in(model.chats[0]) == [BIG[:400]]


async def test_13_old_turns_are_never_rewritten(start, model, tmp_path):
    proxy, history = await start(), []
    marker = {"cache_control": {"type": "ephemeral"}}
    for turn in range(1, 7):
        if turn in (3, 5):
            await proxy.stop()
            proxy = await (start() if turn == 3 else start(data=tmp_path / "empty replica"))
        history += tool_turn([{"type": "text", "text": envelope(big_log(turn)), **marker}])
        await proxy.send(chat(*history))
    assert_each_extends_the_last(model.chats)
    for [part] in results_in(model.chats[-1]):
        assert len(part.pop("text")) <= 6000
        assert part == {"type": "text", **marker}


async def test_14_the_tool_list_never_flips(proxy, model):
    tools = [{"type": "function", "function": {"name": "zebra"}}, TERMINAL]
    history = tool_turn(BIG)
    await proxy.send(chat(tools=tools, stream=True))
    await proxy.send(chat(*history, tools=tools, stream=True))
    await proxy.send(chat(*history, assistant("ok"), user("And now?"), tools=tools))
    assert_each_extends_the_last(model.chats)
    assert tool_names(model.chats[0]) == ["zebra", "terminal", "artifact_read", "artifact_search"]


async def test_15_interleaved_calls_stay_apart(proxy, model):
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
async def test_16_a_cut_stream_never_looks_complete(proxy, model, reset):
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


async def test_17_a_2_mib_event_arrives_whole(proxy, model):
    events = [chunk({"content": "x" * 2**21}), chunk({}, "stop"), DONE]
    model.will(streaming(*events))
    assert (await proxy.send(chat(stream=True))).data == b"".join(events)


async def test_18_a_slow_prefill_outlasts_every_limit_but_silence(start, model):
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


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
async def test_19_compressed_requests(start, model, coding, compress):
    proxy, headers = await start(max_body=2**20), {"Content-Encoding": coding}
    packed = compress(json.dumps(chat(*tool_turn(BIG))).encode())
    assert (await proxy.send(packed, headers=headers)).status == 200
    [seen] = model.seen
    assert "Content-Encoding" not in seen.headers
    assert int(seen.headers["Content-Length"]) == len(seen.raw)
    assert id_of(BIG) in results_in(seen.body)[0]

    assert (await proxy.send(packed[:-5], headers=headers)).status == 400
    assert (await proxy.send(compress(b" " * (2**20 + 1)), headers=headers)).status == 413
    assert len(model.seen) == 1


@both_ways
async def test_20_half_an_emoji_survives(proxy, model, stream, caplog):
    caplog.set_level("INFO")
    big = "start \ud83c\n" + BIG
    model.will(calls(read_call(big, 1, 1), content="\ud83c"))
    body = chat(
        *tool_turn("cut \ud83c"),
        *tool_turn(big, command="\ud83c"),
        task="\ud83c",
        model="\ud83c",
        stream=stream,
    )
    assert (await proxy.send(body)).status == 200
    small, digest, page = results_in(model.chats[-1])
    assert small == "cut \ud83c"
    assert "1|start \ud83c\n" in digest
    assert page.endswith("1|start \ud83c")
    assert (await proxy.fetch(f"/artifacts/{id_of(big)}")).data.decode("utf-8", "surrogatepass") == big
    await proxy.stop()
    assert proxy.server.store.problems == {}
    assert {record.levelname for record in caplog.records} == {"INFO"}


async def test_21_large_integers_keep_their_digits(proxy, model):
    numbers = [9007199254740993, 18446744073709551617]
    tools = [{"type": "function", "function": {"name": "terminal", "parameters": {"enum": numbers}}}]
    model.will(calls(read_call()))
    await proxy.send(
        chat(*tool_turn(BIG, ids=numbers), tools=tools, seed=numbers[1], metadata={"id": numbers})
    )
    for seen in model.seen:
        assert id_of(BIG).encode() in seen.raw
        assert [seen.raw.count(b"%d" % number) for number in numbers] == [3, 4]


@pytest.mark.parametrize("chunked", [False, True])
async def test_22_bodies_pass_up_to_our_own_limit(start, model, chunked):
    body = json.dumps(chat(task="x" * 5 * 2**20)).encode()
    proxy = await start(max_body=len(body))

    async def in_pieces(data):
        for start in range(0, len(data), 2**16):
            yield data[start : start + 2**16]

    assert (await proxy.send(in_pieces(body) if chunked else body)).status == 200
    refused = await proxy.send(in_pieces(body + b" ") if chunked else body + b" ")
    assert refused.status == 413
    assert "--max-body" in json.loads(refused.data)["error"]["message"]
    assert len(model.seen) == 1


@both_ways
async def test_23_back_off_is_passed_on_as_it_is(proxy, model, stream):
    error = {"error": {"message": "slow down"}}
    model.will(responding(429, error, **{"Retry-After": "7"}))
    response = await proxy.send(chat(stream=stream))
    assert (response.status, response.headers["Retry-After"], response.data) == (
        429,
        "7",
        json.dumps(error).encode(),
    )
    assert len(model.seen) == 1


@both_ways
async def test_24_reasoning_is_replayed(proxy, model, stream):
    steps = [calls(read_call(), reasoning_content="Let me see."), calls(read_call(first=1)), "ok", "ok"]

    def like_deepseek(body):
        if any(
            "tool_calls" in message and "reasoning_content" not in message for message in body["messages"]
        ):
            return responding(400, {"error": {"message": "reasoning_content must be passed back"}})
        return steps.pop(0)

    model.otherwise = like_deepseek
    history = tool_turn(BIG)
    history[0]["reasoning_content"] = " "
    reply = await proxy.reply(chat(*history), stream)
    assert (await proxy.reply(chat(*history, reply, user("Go on.")), stream))["content"] == "ok"
    assert model.chats[-1]["messages"][4]["reasoning_content"] == "Let me see."


async def test_25_discovery_passes_unchanged(proxy, model):
    answers = {
        "/props": {"default_generation_settings": {"n_ctx": 65536}},
        "/v1/models": {"data": [{"id": "local-27b", "context_length": 65536}]},
    }
    model.routes = {path: responding(200, answer) for path, answer in answers.items()}
    for path, answer in answers.items():
        assert (await proxy.fetch(path)).data == json.dumps(answer).encode()
    for path in ("/api/v1/models", "/api/tags", "/v1/props", "/version"):
        assert (await proxy.fetch(path)).status == 404
