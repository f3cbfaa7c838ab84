import pytest

from tests.support.chat import assert_each_extends_the_last, call, calls, id_in, results_in, tool_names
from tests.support.hermes import Hermes
from tests.support.policy import bearer, key_of
from tests.support.relay import Relay, page, start_with_relay

pytestmark = pytest.mark.hermes


async def test_hermes_reads_the_middle_of_a_relayed_page_of_a_million_characters(network, tmp_path):
    def choose(body):
        results = results_in(body)
        if not results:
            return calls(call("mcp__ego__get_page", size=1_000_000))
        # First by the name in the digest, then by the one that Hermes gave the relay's copy.
        if len(results) < 3:
            name = ("artifact_read", "mcp__ego__artifact_read")[len(results) - 1]
            return calls(call(name, id=id_in(results[0]), start_line=8000, end_line=8001))
        return "Station 168."

    network.model.otherwise = choose
    async with Relay().running() as relay:
        url = await start_with_relay(network, relay.url, deny_tools=["click"])
        servers = {"ego": {"url": url, "headers": bearer("emily")}}
        hermes = Hermes(tmp_path, f"{network.proxy.url}/v1", key_of("emily"), mcp_servers=servers)
        assert "Station 168." in await hermes.ask("Which station is in paragraph 8000?")

    chats = network.model.chats
    assert_each_extends_the_last(chats)
    assert "mcp__ego__get_page" in tool_names(chats[0])
    assert "mcp__ego__click" not in tool_names(chats[0])
    digest, *reads = results_in(chats[-1])
    assert len(digest) < 7000
    for read in reads:
        assert "8000|Paragraph 8000: the gauge at station 168 " in read
        assert "<untrusted_tool_result" in read
    assert (await network.call("emily", f"/artifacts/{id_in(digest)}/raw")).data.decode() == page(1_000_000)


async def test_with_the_plugin_there_is_one_pair_of_tools_and_one_digest_that_knows_the_request(
    network, tmp_path
):
    fetch = calls(call("mcp__ego__get_page", size=300_000))
    network.model.otherwise = lambda body: "Found." if results_in(body) else fetch
    async with Relay().running() as relay:
        url = await start_with_relay(network, relay.url)
        servers = {"ego": {"url": url, "headers": bearer("emily")}}
        hermes = Hermes(tmp_path, f"{network.proxy.url}/v1", key_of("emily"), mcp_servers=servers)
        hermes.set_up(network.proxy.url)
        await hermes.ask("What does `Paragraph 3141` say?")

    body = next(each for each in network.model.chats if results_in(each))
    assert [name for name in tool_names(body) if "artifact" in name] == ["artifact_read", "artifact_search"]
    [digest] = results_in(body)
    assert (digest.count("The proxy shortened"), "Paragraph 3141:" in digest) == (1, True)
