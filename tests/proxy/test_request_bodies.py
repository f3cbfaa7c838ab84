"""Bodies that are compressed, large, or hard for a JSON parser."""

import gzip
import json

import pytest
import zstandard

from tests.support.chat import BIG, calls, chat, id_of, read_call, results_in, tool_turn
from tests.support.proxy import both_ways


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
async def test_compressed_requests(start, model, coding, compress):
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
async def test_half_an_emoji_survives(proxy, model, stream, caplog):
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


async def test_large_integers_keep_their_digits(proxy, model):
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
async def test_bodies_pass_up_to_our_own_limit(start, model, chunked):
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
