"""Results of shapes that the SDK's server does not make by itself."""

import json

import pytest

from tests.support.chat import id_in
from tests.support.model import responding
from tests.support.relay import page, request, result, start_with_relay, tool_call


@pytest.fixture
def relayed(network):
    async def relayed(message, **fields):
        network.model.routes["/mcp"] = responding(200, result(**fields))
        await start_with_relay(network, f"{network.model.root}/mcp", capabilities=["tools", "resources"])
        return (await network.call("emily", "/to/ego", message)).value["result"]

    return relayed


def text(words):
    return {"type": "text", "text": words}


async def stored(network, digest):
    return (await network.call("emily", f"/artifacts/{id_in(digest)}/raw")).data.decode()


@pytest.mark.parametrize("repeats", [True, False])
async def test_a_page_with_many_small_fields_is_shortened_in_both_places(network, relayed, repeats):
    value = {"url": "https://example.org/" + "a" * 450, "summary": "b" * 500, "text": page(500_000)}
    said = json.dumps(value) if repeats else page(100_000)
    got = await relayed(tool_call("get_page"), content=[text(said)], structuredContent=value)
    assert len(json.dumps(got)) < 8000
    assert json.loads(await stored(network, got["structuredContent"]["text"])) == value


async def test_text_after_a_block_of_json_is_shortened_and_can_be_searched(network, relayed):
    rows = json.dumps([{"id": n, "name": f"station {n}"} for n in range(5000)])
    [block] = (await relayed(tool_call("get_page"), content=[text(rows), text(page(80_000))]))["content"]
    assert len(block["text"]) <= 24_000
    search = tool_call("artifact_search", id=id_in(block["text"]), pattern="Paragraph 700:")
    assert b"|Paragraph 700:" in (await network.call("emily", "/to/ego", search)).data


async def test_several_resources_can_be_told_apart_and_their_digest_is_private(network, relayed):
    contents = [{"uri": f"page://{n}", "text": page(20_000)} for n in (1, 2)]
    got = await relayed(request("resources/read", uri="page://all"), contents=contents, cacheScope="public")
    assert await stored(network, got["contents"][0]["text"]) == "\n".join(
        f"==> {each['uri']} <==\n{each['text']}" for each in contents
    )
    assert got["cacheScope"] == "private"


async def test_escapes_do_not_make_a_short_result_oversized(relayed):
    words = "水位は夜明けに読まれた。\n" * 600
    whole = {"content": [text(words)], "structuredContent": {"result": words}}
    assert await relayed(tool_call("get_page"), **whole) == whole


async def test_a_result_that_asks_for_input_is_left_alone(relayed):
    whole = {"resultType": "input_required", "requestState": "s" * 50_000, "content": [text(page(50_000))]}
    assert await relayed(tool_call("get_page"), **whole) == whole
