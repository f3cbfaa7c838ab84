"""Batches, warm-ups and re-reads, as each kind of telemetry shows them."""

import json
import logging
import re
from itertools import pairwise

import pytest

from storage.errors import LedgerError
from storage.tables.reports import Reports
from tests.support.chat import calls, chat, id_of, read_call, results_in, user
from tests.support.collector import Collector
from tests.support.forked import toolweir
from tests.support.model import responding
from tests.support.proxy import until
from tests.support.reading import WINDOW, Reader, hanging, is_warm_up, source, with_a_window


@pytest.fixture
async def cold(network):
    return Reader(await with_a_window(network, warm=False).start())


@pytest.fixture
async def warm(network):
    return Reader(await with_a_window(network, warm=True).start())


async def warm_ups_sent(reader, count):
    await until(lambda: sum(map(is_warm_up, reader.network.model.chats)) == count)


async def warm_ups_ended(reader, count):
    await reader.network.proxy.wait_for_metric("toolweir_warm_ups_total", count)


async def test_a_batch_in_the_middle_of_a_turn_is_shown_as_not_hidden(cold):
    await cold.read_until_a_batch()
    aged, proxy = len(cold.stubs), cold.network.proxy
    conversation = await cold.conversation()
    [batch], (*_, before, call) = conversation["latest_batches"], conversation["items"]
    assert batch == batch | {
        "conversation": conversation["id"],
        "caller": "emily",
        "upstream": "local",
        "trace_id": call["trace_id"],
        "call": call["id"],
        "follows_prompt": False,
        "occasion": "size",
        "results": aged,
        "hiding": "not_hidden",
        "warm_ups": 0,
    }
    assert before["input_tokens"] - call["input_tokens"] == pytest.approx(batch["freed_tokens"], rel=0.25)
    assert 0 < batch["prefill_tokens"] < call["input_tokens"]
    assert (conversation["batches"], call["batches"], before["batches"]) == (1, 1, 0)

    assert await proxy.metric("toolweir_batches_total", occasion="size") == 1
    assert await proxy.metric("toolweir_aged_results_total") == aged
    assert await proxy.metric("toolweir_batch_freed_tokens_total") == batch["freed_tokens"]
    assert await proxy.metric("toolweir_batch_prefill_tokens_total") == batch["prefill_tokens"]
    saved, added = [await proxy.metric(f"toolweir_{name}_bytes_total") for name in ("saved", "injected")]
    assert await proxy.metric("toolweir_net_saved_bytes") < saved - added < 0  # Making room is no saving.
    assert call["saved_tokens"] == -call["batch_tokens"] == -batch["prefill_tokens"]

    await cold.send()
    line = f"{aged} results, {batch['freed_tokens']:,} freed, {batch['prefill_tokens']:,} to prefill"
    assert re.search(rf"\n- \d+ s ago: {line}, not hidden\n", await cold.say(";;tier"))


async def test_a_batch_after_an_overflow_belongs_to_the_attempt_that_was_answered(cold):
    for _ in range(12):
        await cold.read()
    error = {"message": "the request exceeds the available context size", "type": "exceed_context_size_error"}
    cold.network.model.will(responding(400, {"error": error}))
    await cold.send()
    conversation = await cold.conversation()
    [batch], answered = conversation["latest_batches"], conversation["items"][-1]
    assert (batch["occasion"], batch["call"], batch["follows_prompt"]) == ("overflow", answered["id"], False)


async def test_a_warm_up_hides_its_batch_and_is_no_call(warm, caplog):
    caplog.set_level(logging.INFO, "toolweir.calls")
    await warm.end_a_turn_near_a_batch()
    await warm_ups_ended(warm, 1)
    proxy, sent = warm.network.proxy, len(warm.network.model.chats) - 1
    conversation, report = await warm.conversation(), await warm.admin("report")
    [batch], [warm_up] = conversation["latest_batches"], conversation["latest_warm_ups"]
    assert (batch["occasion"], batch["hiding"], batch["follows_prompt"]) == ("idle", "hidden", True)
    assert (batch["warm_up_seconds"], batch["warm_up_tokens"]) == (
        warm_up["seconds"],
        warm_up["input_tokens"],
    )
    assert await warm.network.calls("operation=warm_up") == [warm_up]

    totals, made = report["totals"], conversation["items"]
    assert totals["calls"] == conversation["calls"] == len(made) == sent
    assert totals["seconds"] == pytest.approx(sum(call["seconds"] for call in made))
    for name in ("requests_total", "request_duration_seconds_count", "context_tokens_count"):
        assert await proxy.metric(f"toolweir_{name}") == sent
    used = sum(call["input_tokens"] for call in [*made, warm_up])
    assert totals["input_tokens"] == await proxy.metric("toolweir_tokens_total", type="input") == used
    assert await proxy.metric("toolweir_warm_ups_total", purpose="batch", outcome="finished") == 1
    assert (totals["batches"], totals["warm_ups"]) == (1, 1)
    assert re.search(rf"warm-up 200 in .* for batch {batch['id']}", caplog.text)
    assert f"batch {batch['id']} (idle): {batch['results']} results aged" in caplog.text

    assert json.loads(toolweir("report", "--json", "--data", proxy.data).out) == report
    text = toolweir("report", "--data", proxy.data).out
    assert re.search(rf"\nHidden +1 +{batch['results']} +{batch['freed_tokens']:,} ", text), text
    assert "Warm-ups: 1," in text
    assert (await warm.admin("report?caller=otto"))["batches"] == []
    assert re.search(r"to prefill, hidden by \d+ s of warm-up", await warm.say(";;tier"))
    await warm.say(";;eval Fine.")
    [saved] = (await warm.admin("evals"))["items"]
    assert warm_up["id"] not in [call["id"] for call in saved["calls"]]


async def test_a_batch_after_the_reply_leaves_that_calls_prompt_as_it_was_sent(warm):
    await warm.end_a_turn_near_a_batch()
    await warm.say("Go on.")
    conversation = await warm.conversation()
    [batch], (*_, before, made_it, after) = conversation["latest_batches"], conversation["items"]
    kept_out = [call["unshortened_tokens"] - call["context_tokens"] for call in (before, made_it, after)]
    assert [later - earlier for earlier, later in pairwise(kept_out)] == pytest.approx(
        [0, batch["freed_tokens"]], abs=5
    )
    assert made_it["tool_output_tokens"] > before["tool_output_tokens"]


async def test_a_warm_up_that_the_user_cuts_short_hides_its_batch_partly(warm):
    warm.warm_ups = [hanging]
    await warm.end_a_turn_near_a_batch()
    await warm_ups_sent(warm, 1)
    assert "no warm-up has ended" in await warm.say(";;tier")
    await warm.say("Go on.")
    await warm_ups_ended(warm, 1)
    [batch] = (await warm.conversation())["latest_batches"]
    assert (batch["hiding"], batch["warm_ups"], batch["warm_up_tokens"]) == ("partly_hidden", 1, 0)
    assert await warm.network.proxy.metric("toolweir_warm_ups_total", outcome="cut_short") == 1
    assert "partly hidden by" in await warm.say(";;tier")


async def test_a_warm_up_that_is_tried_again_after_a_side_call_hides_its_batch(warm):
    warm.warm_ups = [hanging]
    await warm.end_a_turn_near_a_batch()
    await warm_ups_sent(warm, 1)
    await warm.side_call()
    await warm_ups_ended(warm, 2)
    conversation = await warm.conversation()
    [batch], tries = conversation["latest_batches"], conversation["latest_warm_ups"]
    assert (batch["hiding"], batch["warm_ups"]) == ("hidden", 2)
    assert batch["warm_up_seconds"] == pytest.approx(sum(each["seconds"] for each in tries))


async def test_a_warm_up_that_fails_hides_nothing_and_is_no_error(warm):
    warm.warm_ups = [responding(503, {"error": {"message": "Loading model"}})]
    await warm.end_a_turn_near_a_batch()
    await warm_ups_ended(warm, 1)
    report, proxy = await warm.admin("report"), warm.network.proxy
    assert (report["totals"]["errors"], [each["hiding"] for each in report["batches"]]) == (0, ["not_hidden"])
    assert await proxy.metric("toolweir_warm_ups_total", outcome="failed") == 1
    assert await proxy.metric("toolweir_requests_total", status="503") == 0
    assert "not hidden (the warm-up failed)" in await warm.say(";;tier")


async def test_a_warm_up_before_a_promotion_has_no_batch(network):
    network.document["models"] = {
        "local-27b": {"upstream": "local", "model": "small", "context": WINDOW, "promote_to": "large"},
        "large": {"upstream": "local", "model": "large", "context": 4 * WINDOW},
    }
    reader = Reader(await with_a_window(network, warm=True).start())
    await reader.send()
    await reader.say(";;long")
    await warm_ups_ended(reader, 1)
    conversation = await reader.conversation()
    assert [each["resolved_model"] for each in conversation["latest_warm_ups"]] == ["large"]
    assert (conversation["calls"], conversation["latest_batches"]) == (1, [])
    assert await network.proxy.metric("toolweir_warm_ups_total", purpose="promotion") == 1


async def test_a_batch_and_its_warm_up_are_spans_under_their_call(network, monkeypatch):
    collector = Collector()
    async with collector.running() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        reader = Reader(await with_a_window(network, warm=True).start())
        await reader.end_a_turn_near_a_batch()
        await until(lambda: collector.named("warm_up local-27b"))
        conversation = await reader.conversation()
        await network.proxy.stop()

    [batch], [aged] = conversation["latest_batches"], collector.named("age_results")
    [warm_up], served = collector.named("warm_up local-27b"), collector.named("POST /v1/chat/completions")
    assert {(each.trace, each.parent) for each in (aged, warm_up)} == {(served[-1].trace, served[-1].id)}
    names = ("id", "occasion", "results", "freed_tokens", "prefill_tokens")
    assert aged.attributes == {f"toolweir.batch.{name}": batch[name] for name in names}
    assert warm_up.attributes["toolweir.warm_up.batches"] == [batch["id"]]
    assert warm_up.attributes["gen_ai.usage.input_tokens"] == batch["warm_up_tokens"]
    assert len(served) == len(collector.named("chat local-27b")) == conversation["calls"]


async def test_going_back_for_an_aged_result_is_counted_once(cold):
    await cold.read_until_a_batch()
    await cold.read(0)
    cold.network.model.will(calls(read_call(source(1), 1, 5)))
    await cold.send()
    await cold.say("Go on.")
    conversation = await cold.conversation()
    assert [call["rereads"] for call in conversation["items"][-3:]] == [0, 2, 0]
    assert conversation["rereads"] == (await cold.admin("report"))["totals"]["rereads"] == 2
    assert await cold.network.proxy.metric("toolweir_rereads_total") == 2
    assert (await cold.say(";;tier")).endswith("Re-reads of aged results: 2.")
    assert "Re-reads of those: 2." in toolweir("report", "--data", cold.network.proxy.data).out


async def test_tier_lists_only_the_latest_batches_of_its_own_conversation(cold, monkeypatch):
    monkeypatch.setattr("interceptors.conversation.standing._LISTED_BATCHES", 1)
    for _ in range(2):
        await cold.read_until_a_batch()
    await cold.send()
    opening, heading, listed, _ = (await cold.say(";;tier")).split("\n\n")
    assert opening.startswith(
        "[toolweir] This conversation is on local-27b, which has no tiers. Its window is 12,000 tokens. The"
    )
    assert (heading, listed.count("\n")) == ("The last 1 of its 2 batches, with estimates of tokens:", 0)
    assert "\n" not in await Reader(cold.network, "otto").say(";;tier")


async def test_tier_answers_while_the_ledger_fails(proxy, monkeypatch):
    def fail(*_):
        raise LedgerError("it is locked")

    monkeypatch.setattr(Reports, "conversation_totals", fail)
    said = (await proxy.reply(chat(user(";;tier"))))["content"]
    assert "Its window is not known." in said
    assert said.endswith("ledger is failing.")


async def test_an_artifacts_forms_are_its_own_and_only_an_admin_gets_them(cold):
    for _ in range(2):
        await cold.read(900)
    await cold.read()
    pointer = results_in(cold.network.model.chats[-1])[1]
    path = f"digests/{id_of(source(900))}"
    [repeat] = (await cold.admin(path))["items"]
    assert (repeat["form"], repeat["handler"], repeat["shown"]) == ("repeat", "repeat", pointer)

    await cold.read_until_a_batch()
    [stub] = (await cold.admin(f"digests/{id_of(source(1))}"))["items"]
    assert (stub["form"], stub["shown"] in cold.stubs, "part_1.py" in stub["text"]) == ("stub", True, True)
    for caller in ("emily", "otto"):
        await cold.network.denied("not_admin", caller, f"/admin/{path}")


async def test_without_callers_the_stubs_of_earlier_callers_are_not_shown(cold, start):
    await cold.read_until_a_batch()
    await cold.network.proxy.stop()
    response = await (await start()).fetch(f"/admin/digests/{id_of(source(1))}")
    assert json.loads(response.data) == {"items": [], "conversations": []}
