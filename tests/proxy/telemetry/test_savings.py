"""Savings are measured from what the agent would have sent, and count once."""

import json

import pytest

from tests.support.chat import BIG, assistant, big_log, call, calls, chat, result_of, tool_turn, user
from tests.support.forked import toolweir
from tests.support.model import responding
from tests.support.plugin import Host
from tests.support.policy import SESSION, bearer
from tests.support.relay import Relay, client_of, start_with_relay
from tests.support.traffic import agent_turn, answering, report_of, timed

HUGE = "".join(map(big_log, range(3)))
FAILURE = responding(500, {"error": {"message": "out of memory"}})


async def test_the_figure_is_net_of_our_tools_and_reads(proxy, model):
    await agent_turn(proxy, model)
    saved = (await report_of(proxy))["avoided_prefill"]
    assert saved["kept_out"] == pytest.approx(len(BIG) / 2, rel=0.1)
    assert min(saved["tools"], saved["reads"]) > 0
    assert saved["tokens"] == saved["kept_out"] - saved["tools"] - saved["reads"]
    assert saved["explanation"] == []


async def test_seconds_go_by_the_upstreams_own_rate(proxy, model):
    model.will(timed(2000, 20_000))
    await proxy.send(chat(*tool_turn(BIG)))
    saved = (await report_of(proxy))["avoided_prefill"]
    assert saved["tokens_per_second"] == {"default": 100}
    assert saved["seconds"] == pytest.approx(saved["tokens"] / 100)
    assert toolweir("report", "--data", proxy.data).out.startswith(
        f"Prefill avoided: about {saved['tokens']:,} tokens, or {saved['seconds']:,.1f} s at the measured 100"
    )


async def test_no_time_is_given_where_no_rate_was_measured(proxy):
    await proxy.send(chat(*tool_turn(BIG)))
    saved = (await report_of(proxy))["avoided_prefill"]
    assert (saved["seconds"], saved["untimed_tokens"]) == (None, saved["tokens"])


async def test_a_failed_call_saves_nothing_and_its_retry_saves_once(start, model, tmp_path):
    body = chat(*tool_turn(BIG))
    plain, retried = await start(data=tmp_path / "plain"), await start()
    await plain.send(body)
    model.will(FAILURE, FAILURE)
    for _ in range(2):
        await retried.send(body)
    failed = await report_of(retried)
    assert (failed["avoided_prefill"]["tokens"], failed["tools"], failed["conversations"]["count"]) == (
        0,
        [],
        0,
    )

    for _ in range(2):  # The second is a client that asks for another answer.
        await retried.send(body)
    once, found = await report_of(plain), await report_of(retried)
    assert found["avoided_prefill"] == once["avoided_prefill"]
    assert [tool["results"] for tool in found["tools"]] == [1]
    net = "toolweir_net_saved_bytes"
    assert await retried.metric(net) == await plain.metric(net) > 0


@pytest.mark.parametrize("is_opening", [True, False])
@pytest.mark.parametrize(
    ("first_try", "then"),
    [(FAILURE, [assistant("Let me"), user("Go on.")]), ({"content": ""}, [user("You gave no answer.")])],
    ids=["a reply that broke off", "a nudge after an empty reply"],
)
async def test_a_result_counts_once_however_the_client_goes_on(proxy, model, first_try, then, is_opening):
    made, results = call("terminal", command="make"), 1
    model.will(calls(made), first_try)
    await proxy.send(chat())
    history = [{"role": "assistant", "content": None, **calls(made)}, result_of(made, BIG)]
    if not is_opening:  # Pointers are a decision, which is stored even if no reply comes.
        model.script.insert(0, calls(made := call("terminal", command="make again")))
        await proxy.send(chat(*history))
        history += [{"role": "assistant", "content": None, **calls(made)}, result_of(made, BIG)]
        results += 1
    await proxy.send(chat(*history))
    for _ in range(2):
        history += then
        then = [await proxy.reply(chat(*history)), user("More.")]
    assert [tool["results"] for tool in (await report_of(proxy))["tools"]] == [results]


async def test_a_refused_call_saves_nothing(network):
    await network.start()
    await network.denied("no_route", "emily", "/to/frontier/v1/chat/completions", chat(*tool_turn(BIG)))
    assert (await report_of(network.proxy))["avoided_prefill"]["kept_out"] == 0


@pytest.mark.parametrize(
    ("output", "window", "stock"),
    [(BIG, 131_072, len(BIG)), (BIG, 65_536, 1900), (HUGE, 1_000_000, 1900)],
    ids=["sent whole", "cut for its window", "cut at any window"],
)
async def test_what_the_plugin_hands_over_counts_from_hermess_own_cut(proxy, tmp_path, output, window, stock):
    digest = await Host(tmp_path / "hermes", proxy.url).ran(output, "web_extract", url="a")
    assert (await report_of(proxy))["avoided_prefill"]["kept_out"] == 0  # No model has read it yet.
    turn = tool_turn(digest, "web_extract", call_id="call_1", url="a")
    await proxy.send(chat(*turn), headers={"X-Toolweir-Window": str(window)})
    report = await report_of(proxy)
    assert await proxy.metric("toolweir_net_saved_bytes") == (
        stock - len(digest) - await proxy.metric("toolweir_injected_bytes_total")
    )
    assert [tool["size"] for tool in report["tools"]] == [len(output)]
    assert (report["avoided_prefill"]["tokens"] > 1000) == (stock == len(output))


async def test_a_relays_digest_counts_once_when_it_then_passes_to_the_model(network):
    async with Relay().running() as relay:
        url = await start_with_relay(network, relay.url)
        async with client_of(url) as client:
            digest = (await client.call_tool("get_page", {"size": 30_000})).content[0].text
    before = await report_of(network.proxy)
    await network.proxy.send(chat(*tool_turn(digest, "mcp_ego_get_page")), headers=bearer("emily"))
    after = await report_of(network.proxy)
    assert after["avoided_prefill"]["kept_out"] == pytest.approx(
        before["avoided_prefill"]["kept_out"], rel=0.3
    )
    assert before["avoided_prefill"]["kept_out"] > 5000
    assert [(tool["tool"], tool["results"]) for tool in after["tools"]] == [("get_page", 1)]
    [listed] = (await network.call("operator", "/admin/conversations")).value["items"]
    [result] = (await network.call("operator", f"/admin/conversations/{listed['id']}")).value["results"]
    assert (result["decision"], result["artifact"] in digest) == ("digested", True)


async def test_a_negative_figure_is_explained(proxy):
    await proxy.send(chat(*tool_turn("ok")))
    tokens = (await report_of(proxy))["avoided_prefill"]["tokens"]
    printed = toolweir("report", "--data", proxy.data).out
    assert printed.startswith(f"Prefill added: about {-tokens:,} tokens")
    assert "Too little was shortened to pay for our tools" in printed


@pytest.mark.parametrize("headers", [{SESSION: "s1"}, {}], ids=["with a session", "without"])
async def test_the_tail_that_a_compaction_keeps_does_not_count_again(proxy, model, headers):
    history = []
    for number in range(6):
        history += tool_turn(big_log(number) if number % 2 else f"step {number}", command=f"make {number}")
        model.will(answering(model, {"content": "On."}))
        await proxy.send(chat(*history, stream=True), headers=headers)
        history += [assistant("On."), user("Go on.")]
    before = await report_of(proxy)
    await proxy.send(chat(*history[-12:], task="[Summary] Six steps were made."), headers=headers)
    after = await report_of(proxy)
    assert [tool["results"] for tool in after["tools"]] == [6]
    assert after["avoided_prefill"]["kept_out"] == before["avoided_prefill"]["kept_out"]


async def test_a_title_or_a_summary_is_no_conversation(proxy, model):
    await agent_turn(proxy, model)
    before = (await report_of(proxy))["conversations"]
    for text in ("Give this a title.", f"Summarise this: {BIG}"):
        await proxy.send({"model": "local-27b", "messages": [user(text)]})
    report = await report_of(proxy)
    assert (report["conversations"], report["totals"]["calls"]) == (before, 4)
    assert len(json.loads((await proxy.fetch("/admin/conversations")).data)["items"]) == before["count"] == 1


async def test_a_chat_without_tools_is_a_conversation_once_it_goes_on(proxy):
    messages = [user("Name a river.")]
    messages += [await proxy.reply({"model": "m", "messages": messages}), user("Another.")]
    await proxy.send({"model": "m", "messages": messages})
    assert (await report_of(proxy))["conversations"]["count"] == 1
