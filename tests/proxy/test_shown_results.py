"""What the model is shown of a tool result."""

import json
import re

import pytest

from tests.support.chat import (
    BIG,
    ERROR_LINE,
    assistant,
    call,
    calls,
    chat,
    envelope,
    id_in,
    id_of,
    read_call,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.samples import PAIRS, SOURCE, orders


async def test_a_hermes_envelope_keeps_its_facts_and_a_way_back(proxy, model):
    await proxy.send(chat(*tool_turn(envelope(BIG, 1)), stream=True))
    [shown] = results_in(model.chats[0])
    fields = json.loads(shown)
    assert len(shown) <= 6000
    assert (fields["exit_code"], fields["error"]) == (1, None)
    assert f"500|{ERROR_LINE}" in fields["output"]
    assert f'artifact_read(id="{id_of(envelope(BIG, 1))}"' in fields["output"]
    assert "artifact_read" in tool_names(model.chats[0])


async def test_every_shown_line_is_its_source_line(proxy, model):
    hits = [
        f"src/m{n % 37}.py:{n}:timeout_{n} = {'x' * (900 if n % 50 == 0 else n % 9)}" for n in range(2000)
    ]
    await proxy.send(chat(*tool_turn("\n".join(hits), command="grep -rn timeout src")))
    digest = results_in(model.chats[0])[0]
    shown = [line.partition("…[+") for line in digest.split("\n") if not line.startswith("[")]
    assert len(shown) > 200
    for start, mark, rest in shown:
        hit = hits[int(start.split(":")[1])]
        assert start == (hit[: -int(rest.split()[0])] if mark else hit)


async def test_a_digest_does_not_read_as_damage(proxy, model):
    await proxy.send(chat(*tool_turn(BIG)))
    [shown] = results_in(model.chats[0])
    for words in ("proxy shortened", "original is intact", "artifact_read(", "artifact_search("):
        assert words in shown


async def test_a_small_result_is_left_alone(proxy, model):
    await proxy.send(chat(*tool_turn(BIG[:400])))
    assert results_in(model.chats[0]) == [BIG[:400]]


@pytest.mark.parametrize("pack", [envelope, str])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "src/gauge.py"}),
        ("terminal", {"command": "cat src/gauge.py"}),
        ("terminal", {"command": "sed -n '1,999p' src/gauge.py"}),
    ],
)
async def test_file_reads_are_untouched(proxy, model, tool, arguments, pack):
    source = pack("".join(f"\tvalue_{n} = compute({n})  \t \r\n" for n in range(1000)))
    history = tool_turn(source, tool, **arguments)
    await proxy.send(chat(*history))
    await proxy.send(chat(*history, assistant("ok"), user("Edit it.")))
    assert [results_in(body) for body in model.chats] == [[source], [source]]
    assert (await proxy.fetch(f"/artifacts/{id_of(source)}/raw")).data.decode() == source


@pytest.mark.parametrize("name", ["artifact_read", "mcp__toolweir__artifact_read"])
async def test_retrieved_text_is_never_shortened_again(proxy, model, name):
    model.will(calls(read_call(BIG, 1, 1000)))
    await proxy.send(chat(*tool_turn(BIG)))
    page = results_in(model.chats[-1])[-1]
    await proxy.send(chat(*tool_turn(page, name, id=id_of(BIG))))
    assert (len(page) > 15_000, results_in(model.chats[-1])) == (True, [page])


async def test_a_mid_sized_result_is_stored_only_if_it_is_trimmed(proxy, model):
    passes = "\n".join(f"tests/test_{a}.py::test_{b} PASSED [ 10%]" for a, b in PAIRS[:90])
    await proxy.send(chat(*tool_turn(passes), *tool_turn(SOURCE[:5000])))
    trimmed, whole = results_in(model.chats[0])
    assert ("[90 lines of passing tests omitted]" in trimmed, whole) == (True, SOURCE[:5000])
    assert (await proxy.fetch(f"/artifacts/{id_in(trimmed)}/raw")).data.decode() == passes
    assert (await proxy.fetch(f"/artifacts/{id_of(whole)}")).status == 404


async def test_the_call_that_a_table_suggests_reads_what_it_left_out(network, model):
    network.document["outputs"] = {"data_budget": 9000, "tools": {"list_*": {"data_budget": 5000}}}
    await network.start()
    many = orders(60)

    def follow(body):
        digest = json.loads(results_in(body)[0])["toolweir"]
        fields = json.loads(re.search(r"fields=(\[.*?\])\)", digest)[1])
        return calls(call("artifact_read", id=id_in(digest), start_line=1, end_line=60, fields=fields))

    model.otherwise = lambda body: follow(body) if len(results_in(body)) == 1 else "Done."
    await network.call("emily", "/v1/chat/completions", chat(*tool_turn(json.dumps(many), "list_orders")))
    digest, page = results_in(model.chats[-1])
    assert (len(digest) <= 5000, many[40]["note"] in digest) == (True, False)
    assert many[40]["note"] in page
