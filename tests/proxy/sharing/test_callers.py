"""Each agent's own lazy tools, and the trace that one hands to another."""

import pytest

from tests.support.chat import TERMINAL, calls, chat, tool_names, tool_turn, user
from tests.support.forked import toolweir
from tests.support.household import CHAT
from tests.support.policy import caller
from tests.support.traffic import report_of

PARAMETERS = {"type": "object", "properties": {"when": {"type": "string", "description": "A time. " * 90}}}
CRON = {
    "type": "function",
    "function": {"name": "cronjob", "description": "Plan. " * 99, "parameters": PARAMETERS},
}


@pytest.mark.parametrize("for_all", [True, False])
async def test_a_callers_lazy_tools_take_the_place_of_the_policys(network, for_all):
    network.document["lazy_tools"] = {"enabled": for_all}
    network.document["callers"]["otto"]["lazy_tools"] = {"enabled": not for_all}
    await network.start()
    for name in ("emily", "otto"):
        await network.call(name, CHAT, chat(tools=[TERMINAL, CRON]))
    assert ["load_tools" in tool_names(body) for body in network.model.chats] == [for_all, not for_all]


async def test_a_typo_under_a_callers_lazy_tools_is_named(network):
    network.document["callers"]["otto"]["lazy_tools"] = {"kep": []}
    network.file.write_text(network.text())
    done = toolweir("policy", "check", network.file)
    assert "keep" in done.out + done.err


async def test_the_report_suggests_a_list_for_each_caller(network):
    await network.start()
    for name, tool in (("emily", "terminal"), ("otto", "cronjob")):
        await network.call(name, CHAT, chat(*tool_turn("ok", tool), tools=[TERMINAL, CRON]))
    suggested = (await report_of(network.proxy))["suggested_keep_by_caller"]
    assert suggested == {"emily": ["terminal"], "otto": ["cronjob"]}
    printed = toolweir("report", "--data", network.proxy.data).out
    assert 'callers.otto:\nlazy_tools: {enabled: true, keep: ["cronjob"]}' in printed


@pytest.mark.parametrize("is_a_run", [True, False])
async def test_a_targets_model_calls_join_the_trace_of_the_task_that_they_serve(network, is_a_run):
    network.document["callers"] |= caller("tutor", {"local": ["infer"]})
    await network.start()
    tasks = ["Review it.\n\nBe brief.", "Review it.\n\nBe thorough."]
    for task in tasks:
        path, body = ("/v1/runs", {"input": task}) if is_a_run else (CHAT, {"messages": [user(task)]})
        await network.call("emily", f"/to/tutor{path}", body)
    for task in tasks:
        await network.call("tutor", CHAT, chat(task=f"{task}\n\n<memory>It likes tests.</memory>"))
    await network.call("tutor", CHAT, chat(task="Something else."))
    await network.call("otto", CHAT, chat(task=tasks[0]))

    first, second, *traces = [each["trace_id"] for each in await network.calls("order=oldest")]
    assert traces[:2] == [first, second]
    assert len({*traces}) == 4


async def test_a_run_stays_in_its_trace_after_the_task_is_no_longer_remembered(network):
    network.document["callers"] |= caller("tutor", {"local": ["infer"]})
    await network.start()
    await network.call("emily", "/to/tutor/v1/runs", {"input": "Review it."})
    asked, result = tool_turn("2 passed")
    network.model.will(calls(*asked["tool_calls"]))
    reply = (await network.call("tutor", CHAT, chat(task="Review it."))).value["choices"][0]["message"]
    network.proxy.server.store.ledger.write([("DELETE FROM dispatches", ())])
    await network.call("tutor", CHAT, chat(reply, result, task="Review it."))
    first, *later = [each["trace_id"] for each in await network.calls()]
    assert later == [first, first]
