"""What the model is shown of a tool result."""

import json

import pytest

from tests.support.chat import (
    BIG,
    ERROR_LINE,
    assistant,
    chat,
    envelope,
    id_of,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.digest import check_excerpts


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
    assert len(check_excerpts(digest, hits)) > 5
    assert " chars]" in digest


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
    await proxy.send(chat(*tool_turn(BIG, name, id="art_0")))
    assert results_in(model.chats[0]) == [BIG]
