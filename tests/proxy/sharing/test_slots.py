"""Calls wait their turn at a server with few slots."""

import asyncio

import pytest

from tests.support.chat import BIG, calls, chat, read_call, tool_turn
from tests.support.collector import Collector
from tests.support.household import CHAT
from tests.support.proxy import until
from tests.support.reading import Reader, is_warm_up, with_a_window
from tests.support.slots import Turnstile


@pytest.fixture
async def one_slot(network):
    network.document["upstreams"]["local"]["slots"] = 1
    return Turnstile(network.model)


async def queued(network, name, task, count):
    """Returns once the proxy has that many calls at the server or in its queue."""
    call = asyncio.create_task(network.call(name, CHAT, chat(task=task)))
    await network.proxy.wait_for_metric("toolweir_calls_in_flight", count)
    await asyncio.sleep(0.03)  # From its admission to its place.
    return call


async def test_callers_take_turns_and_the_wait_is_on_record(network, one_slot, monkeypatch):
    async with (collector := Collector()).running() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        await network.start()
        tasks = ["emily 1", "emily 2", "emily 3", "emily 4", "otto 1", "otto 2"]
        waiting = [await queued(network, task.split()[0], task, n) for n, task in enumerate(tasks, 1)]
        assert (await network.call("otto", "/v1/models")).status == 404  # It starts no work, so it went.
        one_slot.open()
        assert [each.status for each in await asyncio.gather(*waiting)] == [200] * 6
        await until(lambda: len(collector.named("wait_for_slot")) == 6)

    assert one_slot.tasks == ["emily 1", "emily 2", "otto 1", "emily 3", "otto 2", "emily 4"]
    assert one_slot.most_at_once == 1
    assert await network.proxy.metric("toolweir_slot_wait_seconds_count", upstream="local") == 6
    records = await network.calls("category=ok")
    assert await network.proxy.metric("toolweir_slot_wait_seconds_sum") == pytest.approx(
        sum(each["wait_seconds"] for each in records)
    )
    assert all(0 < each["wait_seconds"] + each["proxy_seconds"] <= each["seconds"] for each in records)


async def test_a_client_that_leaves_gives_up_its_place_or_its_slot(network, one_slot):
    await network.start()
    served, left, last = [await queued(network, "emily", task, n) for n, task in enumerate("abc", 1)]
    for count, call in ((2, left), (1, served)):
        call.cancel()
        await network.proxy.wait_for_metric("toolweir_calls_in_flight", count)
    one_slot.open()
    assert (await last).status == 200
    assert one_slot.tasks == ["a", "c"]


@pytest.mark.parametrize("slots", [{"slots": 3}, {}])
async def test_a_reload_with_more_slots_frees_the_calls_that_wait(network, one_slot, slots):
    await network.start()
    waiting = [await queued(network, "emily", task, n) for n, task in enumerate("abc", 1)]
    del network.document["upstreams"]["local"]["slots"]
    network.document["upstreams"]["local"] |= slots
    await network.reload()
    await until(lambda: one_slot.most_at_once == 3)
    one_slot.open()
    assert [each.status for each in await asyncio.gather(*waiting)] == [200] * 3


async def test_another_name_for_the_server_shares_its_slots(network, one_slot):
    network.document["upstreams"]["again"] = {"kind": "model", "url": network.model.url}
    network.document["callers"]["otto"]["routes"]["again"] = {"capabilities": ["infer"]}
    await network.start()
    first = await queued(network, "emily", "a", 1)
    second = asyncio.create_task(network.call("otto", f"/to/again{CHAT}", chat()))
    await network.proxy.wait_for_metric("toolweir_calls_in_flight", 2)
    await asyncio.sleep(0.05)  # Time enough to reach the server, if it did not wait.
    one_slot.open()
    assert ((await first).status, (await second).status, one_slot.most_at_once) == (200, 200, 1)


async def test_the_queue_is_bounded_and_one_caller_cannot_fill_it(network, one_slot):
    network.document["upstreams"]["local"]["queue"] = 4
    await network.start()
    waiting = [await queued(network, "emily", "a", n) for n in range(1, 5)]
    message = await network.denied("queue_full", "emily", CHAT, chat(), status=503)
    assert "upstreams.local.queue" in message
    waiting.append(await queued(network, "otto", "b", 5))
    await network.denied("queue_full", "otto", CHAT, chat(), status=503)
    one_slot.open()
    assert [each.status for each in await asyncio.gather(*waiting)] == [200] * 5


async def test_a_call_keeps_its_slot_through_its_hidden_rounds(network, one_slot):
    await network.start()
    reading = asyncio.Event()

    async def read_first(request):
        await reading.wait()
        network.model.will(calls(read_call()))
        return await network.model.answer(request, network.model.seen[0])

    network.model.will(read_first)
    first = asyncio.create_task(network.call("emily", CHAT, chat(*tool_turn(BIG), task="first")))
    await until(lambda: network.model.chats)
    second = await queued(network, "otto", "second", 2)
    reading.set()
    one_slot.open()
    await asyncio.gather(first, second)
    assert [body["messages"][1]["content"] for body in network.model.chats] == ["first", "first", "second"]


async def test_a_warm_up_gives_its_slot_to_a_call_and_goes_on_after_it(network):
    network.document["upstreams"]["local"]["slots"] = 1
    reader = Reader(await with_a_window(network, warm=True).start())
    reader.warm_ups.append(lambda _request: asyncio.Event().wait())
    await reader.end_a_turn_near_a_batch()
    await until(lambda: is_warm_up(network.model.chats[-1]))
    await reader.side_call()
    await network.proxy.wait_for_metric("toolweir_warm_ups_total", 1, outcome="finished")
    assert [is_warm_up(body) for body in network.model.chats[-3:]] == [True, False, True]


@pytest.mark.parametrize("ledger", ["sqlite", pytest.param("postgres", marks=pytest.mark.shared)])
async def test_the_slots_hold_across_workers(network, one_slot, spawn, request, ledger):
    network.document["upstreams"]["local"]["slots"] = 2
    if ledger == "postgres":
        servers = request.getfixturevalue("servers")
        network.document["storage"] = {"ledger": servers.ledger, "artifacts": servers.artifacts}
    network.file.write_text(network.text())
    network.proxy = await spawn("--policy", network.file, "--workers", 2)
    waiting = [asyncio.create_task(network.call(name, CHAT, chat())) for name in ["emily", "otto"] * 10]
    await network.proxy.wait_for_metric("toolweir_calls_in_flight", 20)
    await until(lambda: len(one_slot.tasks) >= 2)
    one_slot.open()
    assert [each.status for each in await asyncio.gather(*waiting)] == [200] * 20
    assert one_slot.most_at_once == 2
