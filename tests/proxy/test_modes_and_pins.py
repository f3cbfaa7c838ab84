import asyncio
import hashlib
import json
import resource
import time

import pytest

from interceptors import digests
from storage.artifacts.retention import Retention
from storage.store import Store
from storage.tables.turns import Turns
from tests.support.chat import (
    BIG,
    ERROR_LINE,
    STEER,
    TERMINAL,
    WRAPPER,
    assert_each_extends_the_last,
    assistant,
    big_log,
    calls,
    chat,
    envelope,
    id_in,
    id_of,
    lines_of,
    read_call,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.model import events_for, responding, streaming
from tests.support.proxy import both_ways, until
from tests.support.stored import artifact_files, locked_ledger, unwritable


async def test_an_expired_artifact_comes_back_with_its_history(proxy, model):
    body = chat(*tool_turn(BIG))
    await proxy.send(body)
    next_year = Store(proxy.data, Retention(seconds=3600), clock=lambda: 2**32)
    next_year.sweep()
    next_year.close()
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).status == 410

    await proxy.send(body)
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}?lines=499-501")).data.decode() == lines_of(
        BIG, 499, 501
    )
    assert model.chats[0] == model.chats[1]


async def test_a_reference_outlives_a_killed_proxy(spawn, model):
    first = await spawn()

    async def kill(_request):
        await first.kill()

    model.will(streaming(kill))
    with pytest.raises(Exception, match=r"(?i)disconnected|payload|reset"):
        await first.send(chat(*tool_turn(BIG), stream=True))
    fetched = await (await spawn()).fetch(f"/artifacts/{id_in(results_in(model.chats[0])[0])}/raw")
    assert hashlib.sha256(fetched.data).digest() == hashlib.sha256(BIG.encode()).digest()


async def test_an_unwritable_store_lets_the_original_through(start, model, tmp_path):
    with unwritable(tmp_path / "data"):
        assert (await (await start()).send(chat(*tool_turn(BIG)))).status == 200
    assert results_in(model.chats[0]) == [BIG]


async def test_old_turns_are_never_rewritten(start, model, tmp_path):
    proxy, history = await start(), []
    marker = {"cache_control": {"type": "ephemeral"}}
    for turn in range(1, 7):
        if turn in (3, 5):
            await proxy.stop()
            proxy = await (start() if turn == 3 else start(data=tmp_path / "empty replica"))
        history += tool_turn([{"type": "text", "text": envelope(big_log(turn)), **marker}])
        await proxy.send(chat(*history))
    assert_each_extends_the_last(model.chats)
    for [part] in results_in(model.chats[-1]):
        assert len(part.pop("text")) <= 6000
        assert part == {"type": "text", **marker}


async def test_the_tool_list_never_flips(proxy, model):
    tools = [{"type": "function", "function": {"name": "zebra"}}, TERMINAL]
    history = tool_turn(BIG)
    await proxy.send(chat(tools=tools, stream=True))
    await proxy.send(chat(*history, tools=tools, stream=True))
    await proxy.send(chat(*history, assistant("ok"), user("And now?"), tools=tools))
    assert_each_extends_the_last(model.chats)
    assert tool_names(model.chats[0]) == ["zebra", "terminal", "artifact_read", "artifact_search"]


@pytest.mark.parametrize(("mode", "status"), [("telemetry", 404), ("advisory", 200)])
async def test_the_first_two_modes_measure_and_change_nothing(start, model, mode, status):
    proxy, body = await start(mode=mode), json.dumps(chat(*tool_turn(BIG)), indent=1).encode()
    for _ in range(3):
        await proxy.send(body)
    assert [seen.raw for seen in model.seen] == [body] * 3
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).status == status
    assert await proxy.metric("toolweir_tool_output_bytes_sum", tool="terminal") == len(BIG)


@pytest.mark.parametrize("mode", ["reference", "handlers"])
async def test_the_other_two_digest_what_is_over_the_threshold(start, model, mode):
    await (await start(mode=mode)).send(chat(*tool_turn(BIG[:12_000]), *tool_turn(BIG[:12_001])))
    at_threshold, over = results_in(model.chats[0])
    assert at_threshold == BIG[:12_000]
    assert id_of(BIG[:12_001]) in over
    assert len(over) <= 6000


async def test_a_wrapper_and_the_users_words_survive(proxy, model):
    after = f"\n</untrusted_tool_result>{STEER}"
    await proxy.send(chat(*tool_turn(WRAPPER + envelope(BIG) + after, "mcp__web__get")))
    [shown] = results_in(model.chats[0])
    assert shown.startswith(WRAPPER)
    assert shown.endswith(after)
    assert ERROR_LINE in json.loads(shown[len(WRAPPER) : -len(after)])["output"]


async def test_images_and_small_parts_pass_untouched(proxy, model):
    others = [
        {"type": "image_url", "image_url": {"url": "data:," + "A" * 50_000}},
        {"type": "text", "text": "hi"},
    ]
    await proxy.send(chat(*tool_turn([{"type": "text", "text": BIG}, *others])))
    [[digest, *rest]] = results_in(model.chats[0])
    assert id_of(BIG) in digest["text"]
    assert rest == others


async def test_a_result_goes_whole_where_little_would_be_saved(proxy, model):
    result = envelope(BIG[:3000]) + "\n\n[Subdirectory context discovered: AGENTS.md]\n" + BIG[:25_000]
    await proxy.send(chat(*tool_turn(result)))
    assert results_in(model.chats[0]) == [result]


async def test_our_own_digest_is_left_alone_and_counts_as_a_use(start, model):
    await (await start()).send(chat(*tool_turn(envelope(BIG))))
    [digest] = results_in(model.chats[0])
    proxy = await start(threshold=100, budget=1000)
    proxy.server.store.catalogue.mark_used([proxy.server.store.artifacts.find(None, id_of(envelope(BIG)))], 0)
    await proxy.send(chat(*tool_turn(digest)))
    assert results_in(model.chats[1]) == [digest]
    assert [*proxy.server.store.pruner.due(Retention(seconds=3600))] == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"budget": 1000, "threshold": 1000}),
        ({}, {"threshold": 10**6}),
        ({}, {"mode": "telemetry"}),
        ({"mode": "telemetry"}, {}),
        ({"mode": "advisory"}, {}),
    ],
)
async def test_new_settings_never_change_what_the_model_has_seen(start, model, before, after):
    history = [*tool_turn(BIG), *tool_turn(BIG[:9000])]
    first = await start(**before)
    await first.send(chat())
    await first.send(chat(*history))
    await first.stop()
    await (await start(**after)).send(chat(*history, *tool_turn(big_log(1))))
    assert_each_extends_the_last(model.chats)


async def test_a_new_conversation_is_decided_afresh_and_the_old_one_is_not(start, model):
    model.will("old", "new")
    proxy = await start(mode="telemetry")
    old = await proxy.reply(chat())
    await proxy.stop()
    proxy = await start()
    new = await proxy.reply(chat())
    for reply in (old, new):
        await proxy.send(chat(reply, user("Go on.")))
    assert ["artifact_read" in tool_names(body) for body in model.chats] == [False, True, False, True]


@both_ways
async def test_a_quick_second_turn_keeps_its_tools_on_a_slow_ledger(start, model, monkeypatch, stream):
    older = await start(mode="telemetry")
    await older.send(chat())  # the same words, with other tools
    await older.stop()
    add = Turns.add
    monkeypatch.setattr(Turns, "add", lambda *arguments: (time.sleep(0.2), add(*arguments)))
    model.will("new")
    proxy = await start()
    reply = await proxy.reply(chat(), stream=stream)
    await proxy.send(chat(reply, user("Go on.")))
    assert ["artifact_read" in tool_names(body) for body in model.chats] == [False, True, True]


async def test_a_kill_right_after_the_first_reply_keeps_the_tools(spawn, model, store):
    async def at_work(request):
        await until(lambda: store.ledger.query("SELECT 1 FROM turns"))
        return await streaming(*events_for({"content": "ok"}))(request)

    first = await spawn()
    model.will(at_work)
    reply = await first.reply(chat(), stream=True)
    await first.kill()
    await (await spawn("--mode", "telemetry")).send(chat(reply, user("Go on.")))
    assert_each_extends_the_last(model.chats)


async def test_an_upgrade_changes_neither_digests_nor_tools(start, model, monkeypatch):
    proxy, history = await start(), tool_turn(BIG)
    await proxy.send(chat(*history))
    monkeypatch.setattr(digests, "of_log", lambda *_, **__: digests.Digest("a better digest", "new"))
    monkeypatch.setattr("interceptors.conversation.offer.DEFINITIONS", ())
    await (await start()).send(chat(*history, *tool_turn(big_log(1))))
    assert_each_extends_the_last(model.chats)
    assert results_in(model.chats[1])[1] == "a better digest"


async def test_racing_proxies_agree_on_the_first_decision(start, model):
    proxies, body = [await start(budget=budget) for budget in (1000, 1500, 6000)], chat(*tool_turn(BIG))
    await asyncio.gather(*(proxy.send(body) for proxy in proxies * 3))
    assert len({seen.raw for seen in model.seen}) == 1


async def test_a_failing_digest_lets_the_result_through_for_good(proxy, model, monkeypatch):
    body = chat(*tool_turn(BIG))
    with monkeypatch.context() as patched:
        patched.setattr(digests, "of_log", lambda *_, **__: 1 / 0)
        await proxy.send(body)
    await proxy.send(body)
    assert [results_in(seen) for seen in model.chats] == [[BIG], [BIG]]
    assert await proxy.metric("toolweir_tool_results_total", decision="digest_failed") == 1


async def test_a_result_that_went_whole_stays_whole_when_the_store_recovers(proxy, model):
    history = tool_turn(BIG)
    with unwritable(proxy.data):
        await proxy.send(chat(*history))
        readiness = await proxy.fetch("/readyz")
        assert readiness.status == 503
        assert "can't be written" in json.loads(readiness.data)["problems"]["store"]
        assert (await proxy.fetch("/healthz")).status == 200
    await proxy.wait_for_metric("toolweir_storage_up", 1, part="store")
    await proxy.send(chat(*history, *tool_turn(big_log(1))))
    old, new = results_in(model.chats[1])
    assert (old, id_of(big_log(1)) in new) == (BIG, True)
    assert (await proxy.fetch("/readyz")).status == 200


async def test_a_store_at_its_size_limit_stops_digesting(start, model):
    proxy = await start(max_bytes=8000)
    await proxy.send(chat(*tool_turn(BIG), *tool_turn(big_log(1))))
    first, second = results_in(model.chats[0])
    assert (id_of(BIG) in first, second) == (True, big_log(1))


async def test_a_disk_that_takes_no_more_bytes_lets_originals_through(spawn, model, tmp_path):
    proxy = await spawn(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    body = chat(*tool_turn(BIG))
    assert [(await proxy.send(body)).status for _ in range(2)] == [200, 200]
    assert [results_in(seen) for seen in model.chats] == [[BIG], [BIG]]
    assert list((tmp_path / "data/artifacts").iterdir()) == []
    assert "Traceback" not in proxy.log


async def test_no_reference_leaves_for_an_artifact_that_is_lost_for_good(proxy, model):
    body = chat(*tool_turn(BIG))
    await proxy.send(body)
    with unwritable(proxy.data):
        await proxy.send(body)
    assert results_in(model.chats[1]) == [BIG]
    await proxy.wait_for_metric("toolweir_prefix_breaks_total", 1, reason="artifact_lost")


async def test_a_deleted_file_is_stored_again_from_the_history(proxy, model):
    body = chat(*tool_turn(envelope(BIG)))
    await proxy.send(body)
    artifact_files(proxy.data)[1].unlink()
    await proxy.send(body)
    assert model.chats[0] == model.chats[1]
    assert (await proxy.fetch(f"/artifacts/{id_of(envelope(BIG))}")).data.decode() == BIG


async def test_a_locked_ledger_fails_no_call_and_loses_no_pin(start, model):
    proxy, history = await start(), tool_turn(BIG)
    with locked_ledger(proxy.data):
        model.will(calls(read_call()))
        history += [await proxy.reply(chat(*history)), user("Go on.")]
        await proxy.send(chat(*history))
    await proxy.wait_for_metric("toolweir_storage_up", 1, part="ledger")
    await (await start(budget=1000)).send(chat(*history))
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[1]
    assert_each_extends_the_last(model.chats)


async def test_a_corrupt_ledger_fails_no_call_and_counts_the_doubt(start, model):
    first, history = await start(), tool_turn(BIG)
    await first.send(chat(*history))
    await first.stop()
    (first.data / "ledger.sqlite").write_bytes(b"junk" * 2000)
    proxy = await start()
    await proxy.send(chat(*history, assistant("ok"), user("Go on.")))
    assert_each_extends_the_last(model.chats)
    await proxy.wait_for_metric("toolweir_prefix_breaks_total", 1, reason="ledger_failed")
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).data.decode() == BIG


async def test_odd_tool_names_cannot_multiply_the_metrics(proxy):
    names = ['evil"\n', *(f"tool_{number}" for number in range(150))]
    await proxy.send(chat(*(message for name in names for message in tool_turn("x", name))))
    await proxy.wait_for_metric("toolweir_tool_output_bytes_count", 51, tool="other")


async def test_a_canned_greeting_does_not_make_two_conversations_one(start, model):
    old = [assistant("Hello!"), user("First.")]
    await (await start(mode="telemetry")).send(chat(*old))
    proxy = await start()
    await proxy.send(chat(assistant("Hello!"), user("Second.")))
    model.will("Hello!")
    await proxy.send(chat())
    await proxy.send(chat(*old, assistant("ok"), user("Go on.")))
    assert ["artifact_read" in tool_names(body) for body in model.chats] == [False, True, True, False]


async def test_a_stray_byte_in_a_later_message_does_not_undo_the_digests(proxy, model):
    history = tool_turn(BIG)
    await proxy.send(chat(*history))
    model.will(responding(200, {}))
    await proxy.send(json.dumps(chat(*history, user("caf?"))).encode().replace(b"caf?", b"caf\xe9"))
    assert b"caf\xe9" in model.seen[1].raw
    assert results_in(json.loads(model.seen[1].raw.decode(errors="replace"))) == results_in(
        model.seen[0].body
    )


async def test_a_result_that_can_never_fit_does_not_make_the_store_unready(start, model):
    proxy = await start(max_bytes=100)
    await proxy.send(chat(*tool_turn(BIG)))
    assert (results_in(model.chats[0]), (await proxy.fetch("/readyz")).status) == ([BIG], 200)
