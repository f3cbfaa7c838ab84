"""The official client and server, with the proxy between them."""

import asyncio
import json

import pytest
from mcp import MCPError
from mcp_types import ElicitResult

from tests.support.chat import WRAPPER, call, calls, chat, id_in, results_in, tool_turn
from tests.support.policy import bearer, key_of
from tests.support.relay import IMAGE, RELAY_KEY, Events, Relay, client_of, page, start_with_relay

ERAS = pytest.mark.parametrize("era", ["legacy", "auto"])


@pytest.fixture
async def relay():
    async with Relay().running() as running:
        yield running


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@ERAS
@pytest.mark.parametrize("json_response", [False, True])
async def test_a_million_characters_become_a_digest_that_the_client_can_read_back(
    network, era, json_response
):
    async with Relay().running(json_response=json_response) as relay:
        async with client_of(await start_with_relay(network, relay.url), mode=era) as client:
            assert (client.protocol_version == "2026-07-28") == (era == "auto")
            assert (await names(client))[-2:] == ["artifact_read", "artifact_search"]
            assert (await client.call_tool("click", {"ref": "e1"})).content[0].text == "clicked e1"
            got = await client.call_tool("get_page", {"size": 1_000_000})
            digest = got.content[0].text
            assert len(digest) + len(got.structured_content["result"]) <= 6000
            assert id_in(got.structured_content["result"]) == id_in(digest)
            contacts = sum(method == "POST" for method, _ in relay.seen)
            read = await client.call_tool(
                "artifact_read", {"id": id_in(digest), "start_line": 9000, "end_line": 9000}
            )
            assert "9000|Paragraph 9000:" in read.content[0].text
            assert sum(method == "POST" for method, _ in relay.seen) == contacts
        assert (await network.call("emily", f"/artifacts/{id_in(digest)}/raw")).data.decode() == page(
            1_000_000
        )
        assert (await network.call("otto", f"/artifacts/{id_in(digest)}/raw")).status == 404
        assert {headers["authorization"] for _, headers in relay.seen} == {f"Bearer {RELAY_KEY}"}
        assert key_of("emily") not in json.dumps(relay.seen)


@ERAS
async def test_shortened_results_still_fit_their_schemas(network, relay, era):
    async with client_of(await start_with_relay(network, relay.url), mode=era) as client:
        schemas = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        assert schemas["get_table"]
        assert schemas["get_strict_table"] is None
        table = await client.call_tool("get_table", {"count": 7000})
        strict = await client.call_tool("get_strict_table", {})
        crash = await client.call_tool("crash", {})
    assert table.structured_content["title"] == "gauges"
    assert table.structured_content["rows"][0] == {"id": 0, "name": "station 0"}
    assert max(len(each.model_dump_json()) for each in (table, strict)) < 26_000
    stored = await network.call("emily", f"/artifacts/{id_in(table.content[0].text)}/raw")
    assert len(json.loads(stored.data)["rows"]) == 7000
    assert crash.is_error
    assert crash.content[0].data == IMAGE
    assert "ERROR: the tab crashed" in crash.content[1].text
    assert len(crash.content[1].text) <= 6000


@ERAS
async def test_notifications_pass(network, relay, era):
    progress = []

    async def note(done, total, _message):
        progress.append((done, total))

    async with client_of(await start_with_relay(network, relay.url), mode=era) as client:
        assert id_in((await client.call_tool("load", {}, progress_callback=note)).content[0].text)
    assert progress == [(1, 2)]


async def test_the_server_can_ask_the_client_in_mid_call(network, relay):
    async def answer(_context, _params):
        return ElicitResult(action="accept", content={"answer": "yes"})

    url = await start_with_relay(network, relay.url, limits={"concurrent_calls": 1})
    async with client_of(url, mode="legacy", elicitation_callback=answer) as client:
        assert (await client.call_tool("confirm", {})).content[0].text == "yes"


async def test_a_result_on_a_resumed_stream_is_shortened_under_its_tools_name(network):
    async with Relay().running(event_store=Events(), retry_interval=10) as relay:
        async with client_of(await start_with_relay(network, relay.url), mode="legacy") as client:
            digest = (await client.call_tool("hang_up_first", {})).content[0].text
        assert any("last-event-id" in headers for _, headers in relay.seen)
    assert len(digest) <= 6000
    assert b"hang_up_first" in (await network.call("emily", "/artifacts")).data


async def test_a_server_with_one_event_store_replays_no_other_sessions_result(network):
    async with Relay().running(event_store=(events := Events())) as relay:
        url = await start_with_relay(network, relay.url)
        async with client_of(url, "otto", mode="legacy") as otto, client_of(url, mode="legacy") as emily:
            for client, word in ((otto, "own"), (emily, "secret")):
                assert (await client.call_tool("click", {"ref": word})).content[0].text == f"clicked {word}"
            waiting = asyncio.create_task(emily.call_tool("wait", {}))
            await asyncio.wait_for(relay.waiting.wait(), 30)
            waiting.cancel()
            await asyncio.wait_for(relay.cancelled.wait(), 30)
        streams = [
            [each for each, said in events.kept if word in str(said)] for word in ("d own", "d secret")
        ]
    assert len({*streams[0]}) == len({*streams[1]}) == 1
    assert streams[0][0] != streams[1][0]


@ERAS
async def test_a_cancelled_call_ends_at_the_server(network, relay, era):
    async with client_of(await start_with_relay(network, relay.url), mode=era) as client:
        waiting = asyncio.create_task(client.call_tool("wait", {}))
        await asyncio.wait_for(relay.waiting.wait(), 30)
        waiting.cancel()
        await asyncio.wait_for(relay.cancelled.wait(), 30)
        assert (await client.call_tool("click", {"ref": "e2"})).content[0].text == "clicked e2"


@ERAS
@pytest.mark.parametrize(
    "route", [{"tools": ["get_page"]}, {"tools": ["get_*"], "deny_tools": ["*table"]}, {"read_only": True}]
)
async def test_hidden_tools_are_not_listed_and_are_refused_without_contact(network, relay, era, route):
    async with client_of(await start_with_relay(network, relay.url, **route), mode=era) as client:
        assert await names(client) == ["get_page", "artifact_read", "artifact_search"]
        assert (await client.call_tool("get_page", {"size": 100})).content[0].text == page(100)
        contacts = sum(method == "POST" for method, _ in relay.seen)
        with pytest.raises(MCPError, match=r"from emily to 'ego'.*'get_table'.*callers\.emily\.routes\.ego"):
            await client.call_tool("get_table", {"count": 1})
        assert sum(method == "POST" for method, _ in relay.seen) == contacts
        assert (await client.call_tool("get_page", {"size": 100})).content[0].text == page(100)


@ERAS
async def test_resources_and_prompts_need_a_grant(network, relay, era):
    url = await start_with_relay(network, relay.url, capabilities=["resources"])
    async with client_of(url, mode=era) as client:
        [content] = (await client.read_resource("page://saved")).contents
        with pytest.raises(MCPError, match="needs the capability prompts"):
            await client.get_prompt("summarise")
        with pytest.raises(MCPError, match="needs the capability tools"):
            await client.list_tools()
    assert (str(content.uri), len(content.text) <= 6000) == ("page://saved", True)
    assert (await network.call("emily", f"/artifacts/{id_in(content.text)}/raw")).data.decode() == page(
        100_000
    )
    async with client_of(url, "otto", mode=era) as client:
        with pytest.raises(MCPError, match="needs the capability resources"):
            await client.read_resource("page://saved")


async def test_a_mode_without_digests_changes_nothing(network, relay):
    network.document["outputs"] = {"mode": "advisory"}
    async with client_of(await start_with_relay(network, relay.url)) as client:
        assert "artifact_read" not in await names(client)
        got = await client.call_tool("get_page", {"size": 100_000})
    assert got.content[0].text == got.structured_content["result"] == page(100_000)


async def test_a_relayed_digest_passes_the_model_route_alone_and_can_be_read_there(network, relay):
    network.document["outputs"] = {"threshold": 1000, "budget": 1000}
    async with client_of(await start_with_relay(network, relay.url)) as client:
        got = await client.call_tool("get_page", {"size": 500_000})
    digest = got.content[0].text
    seen = json.dumps({"result": digest, "structuredContent": got.structured_content})
    wrapped = f"{WRAPPER}{seen}\n</untrusted_tool_result>"
    assert len(wrapped) > 1000
    network.model.will(
        calls(call("artifact_read", id=id_in(digest), start_line=5000, end_line=5000)), "Done."
    )
    await network.proxy.send(chat(*tool_turn(wrapped, "mcp__ego__get_page")), headers=bearer("emily"))
    passed, read = results_in(network.model.chats[-1])
    assert passed == wrapped
    assert read.index("<untrusted_tool_result") < read.index("5000|Paragraph 5000:")
    await network.proxy.wait_for_metric("toolweir_digests_total", 1)


@ERAS
async def test_our_own_server_serves_each_caller_its_artifacts(network, relay, era):
    async with client_of(await start_with_relay(network, relay.url)) as client:
        artifact = id_in((await client.call_tool("get_page", {"size": 50_000})).content[0].text)
    own, search = f"{network.proxy.url}/mcp", {"id": artifact, "pattern": "^Paragraph 77:"}
    for name, granted in (("emily", True), ("operator", True), ("otto", False)):
        async with client_of(own, name, mode=era) as client:
            assert await names(client) == ["artifact_read", "artifact_search", "artifact_list"]
            assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
            assert (artifact in (await client.call_tool("artifact_list", {})).content[0].text) == granted
            found = await client.call_tool("artifact_search", search)
            assert (found.is_error, "77|Paragraph 77:" in found.content[0].text) == (not granted, granted)
            with pytest.raises(MCPError, match="no tool 'click'"):
                await client.call_tool("click", {})
    assert (await network.call(None, "/mcp", b"{}")).status == 401
