import json

import pytest

from tests.support.chat import BIG, TERMINAL, big_log, chat, envelope, id_of, results_in, tool_turn, user
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.policy import SESSION
from tests.support.traffic import TASK, agent_turn, answering

UNUSED = {"type": "function", "function": {"name": "cronjob", "description": "Schedule it. " * 200}}


async def admin(proxy, path):
    response = await proxy.fetch(f"/admin/{path}")
    assert response.status == 200, response.data
    return json.loads(response.data)


async def test_a_conversation_is_followed_across_turns_and_a_restart_and_counts_each_result_once(
    start, model
):
    proxy = await start()
    history = await agent_turn(proxy, model)
    await agent_turn(proxy, model, big_log(1))
    await proxy.stop()
    proxy = await start()
    model.will(answering(model, {"content": "Bye."}))
    await proxy.send(chat(*history, user("Thanks."), task=TASK, stream=True))

    resumed, other = (await admin(proxy, "conversations"))["items"]
    assert (resumed["calls"], other["calls"]) == (3, 2)
    found = await admin(proxy, f"conversations/{resumed['id']}")
    [result] = found["results"]
    assert (result["tool"], result["size"], result["artifact"]) == ("terminal", len(BIG), id_of(BIG))
    assert result["seconds"] >= 0
    kept_out = [call["unshortened_tokens"] - call["context_tokens"] for call in found["items"]]
    assert kept_out[0] < 0 < kept_out[1] == pytest.approx(kept_out[2], rel=0.02)
    page = await admin(proxy, "conversations?limit=1")
    assert [each["id"] for each in (await admin(proxy, page["next"].removeprefix("/admin/")))["items"]] == [
        other["id"]
    ]


async def test_a_session_header_names_the_conversation(proxy):
    for task, session in (("One.", "a"), ("Two.", "a"), ("One.", "b")):
        await proxy.send(chat(task=task), headers={SESSION: session})
    listed = (await admin(proxy, "conversations"))["items"]
    assert {each["session"]: each["calls"] for each in listed} == {"a": 2, "b": 1}


@pytest.mark.parametrize("mode", ["telemetry", "advisory"])
async def test_the_watching_modes_measure_tools_and_what_digests_would_save(start, model, mode):
    proxy = await start(mode=mode)
    await agent_turn(proxy, model, reads=False)
    assert results_in(model.chats[-1]) == [BIG]
    report = await admin(proxy, "report")
    [tool] = report["tools"]
    assert tool["tokens"] == tool["shown_tokens"] == pytest.approx(len(BIG) / 2, rel=0.02)  # calibrated
    assert 0.85 * tool["tokens"] < report["totals"]["possible_tokens"] < tool["possible_tokens"]
    assert (tool["timed"], report["totals"]["saved_tokens"]) == (1, 0)
    assert await proxy.metric("toolweir_possible_saved_bytes_total") > 0.85 * len(BIG)


async def test_the_report_has_percentiles_the_prompts_split_and_unused_tools(proxy, model):
    for count in range(1, 21):
        model.will(answering(model, {"content": "ok"}))
        await proxy.send(chat(*tool_turn("x" * 400 * count), stream=True, tools=[TERMINAL, UNUSED]))
    sizes = sorted(call["input_tokens"] for call in (await admin(proxy, "calls"))["items"])
    report = json.loads(toolweir("report", "--json", "--data", proxy.data, "--since", "1d").out)
    assert report["conversations"]["tokens"] == {
        "p50": sizes[9],
        "p75": sizes[14],
        "p90": sizes[17],
        "p95": sizes[18],
    }
    [split] = report["prompts"]
    assert (
        split["tool_output_tokens"]
        > split["schema_tokens"]
        > split["dialogue_tokens"]
        > split["system_tokens"]
        > 0
    )
    assert sum(tokens for name, tokens in split.items() if name != "caller") == pytest.approx(
        sum(sizes), rel=0.01
    )
    assert [tool["tool"] for tool in report["unused_tools"]] == ["cronjob"]
    assert report["totals"]["saved_tokens"] < 0  # our tools were added, and nothing was digested
    table = toolweir("report", "--data", proxy.data).out
    assert all(words in table for words in (f"{sizes[18]:,}", "cronjob", "What left this machine\nNone."))
    assert "No calls" in toolweir("report", "--data", proxy.data, "--caller", "nobody").out


async def test_the_report_takes_the_name_that_it_gives_to_the_keyless_and_any_age(network):
    await (await network.start()).proxy.send(chat())
    await network.calls()
    options = ["--data", network.proxy.data, "--caller", "unknown", "--since", "99999999999d"]
    assert json.loads(toolweir("report", "--json", *options).out)["totals"]["denials"] == 1


def test_a_report_without_a_store_or_with_a_bad_date_is_one_clear_line(tmp_path):
    assert_one_clear_line(toolweir("report", "--data", tmp_path), "there is no store")
    assert_one_clear_line(toolweir("report", "--since", "Tuesday"), "such as 7d")


async def test_reads_are_counted_against_the_handler_and_the_digest_can_be_fetched(proxy, model):
    result = envelope(f"= test session starts =\n{BIG}FAILED tests/test_a.py::test_b - assert 1 == 2\n")
    await agent_turn(proxy, model, result)
    await proxy.wait_for_metric("toolweir_retrievals_total", 1, handler="pytest", tool="artifact_read")
    assert await proxy.metric("toolweir_prefix_cache_hit_ratio_count") == 1
    [digest] = (await admin(proxy, f"digests/{id_of(result)}"))["items"]
    assert digest["shown"] == results_in(model.chats[-1])[0]
    assert digest["text"] == json.loads(digest["shown"])["output"]


async def test_hostile_names_cannot_multiply_series(proxy, model):
    async def series():
        return (await proxy.fetch("/metrics")).data.count(b"\n")

    async def flood(numbers):
        for n in numbers:
            await proxy.send(
                chat(*tool_turn("x", f"tool_{n}"), *tool_turn("x", f'"}}\n{n}'), model=f"model-{n}")
            )
            await proxy.fetch(f"/to/name{n}/path{n}")

    await flood(range(110))
    before = await series()
    await flood(range(110, 130))
    assert await series() == before
