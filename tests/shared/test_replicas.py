"""Two proxies with nothing in common but PostgreSQL and S3."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.chat import (
    BIG,
    ERROR_LINE,
    assert_each_extends_the_last,
    assistant,
    big_log,
    calls,
    chat,
    converse,
    id_of,
    read_call,
    results_in,
    tool_turn,
    user,
)
from tests.support.model import responding
from tests.support.policy import bearer
from tests.support.proxy import until

pytestmark = pytest.mark.shared
CHAT = "/v1/chat/completions"


@pytest.fixture
def replica(spawn, servers, tmp_path):
    names = iter("abcdef")
    flags = ["--ledger", servers.ledger, "--artifacts", servers.artifacts]
    return lambda *more: spawn(*flags, *more, data=tmp_path / next(names))


@pytest.fixture
def pair(network, servers, tmp_path):
    """Starts two under the network's policy. `network.proxy` chooses which is called."""

    async def pair():
        network.document["storage"] = {"ledger": servers.ledger, "artifacts": servers.artifacts}
        return [(await network.start(data=tmp_path / name)).proxy for name in "ab"]

    return pair


async def test_replicas_serve_alternate_turns_and_a_kill_never_changes_the_prefix(replica, model):
    # With other settings the second would decide otherwise, so only the shared pins keep the prefix.
    replicas, history = await asyncio.gather(replica(), replica("--budget", 2000)), []
    for turn in range(8):
        if turn == 4:
            await replicas.pop(0).kill()
        if turn == 6:
            replicas.append(await replica("--mode", "telemetry"))
        output = big_log(turn)
        history += tool_turn(output)
        model.will(calls(read_call(big_log(max(turn - 1, 0)))), f"Answer {turn}.")
        reply = await replicas[turn % len(replicas)].reply(chat(*history), stream=turn % 3 > 0)
        assert reply == assistant(f"Answer {turn}.")
        assert ERROR_LINE in results_in(model.chats[-1])[-1], "it read what the other replica had stored"
        history += [reply, user("Go on.")]
    assert len(model.chats) == 16
    assert_each_extends_the_last(model.chats)
    for proxy in replicas:
        assert (await proxy.fetch(f"/artifacts/{id_of(big_log(0))}/raw")).data == big_log(0).encode()
        assert await proxy.metric("toolweir_prefix_breaks_total") == 0


async def test_grants_runs_and_tiers_hold_on_the_other_replica(network, pair):
    network.document["models"] = {
        "small": {"upstream": "local", "model": "s", "context": 65536, "promote_to": "large"},
        "large": {"upstream": "local", "model": "l", "context": 262144},
    }
    network.proxy, other = await pair()
    await network.call("emily", CHAT, chat(*tool_turn(BIG)))
    run = (await network.call("emily", "/to/tutor/v1/runs", {"input": "Go."})).value["run_id"]
    opening = [user("Hello."), assistant("Hello."), user(";;long")]
    promoted = await network.call("emily", CHAT, chat(*opening, model="small"))

    network.proxy = other
    for path in (f"/artifacts/{id_of(BIG)}", f"/to/tutor/v1/runs/{run}"):
        assert (await network.call("emily", path)).status == 200
        assert (await network.call("otto", path)).status in (403, 404)
    answer = promoted.value["choices"][0]["message"]
    await network.call("emily", CHAT, chat(*opening, answer, user("And now?"), model="small"))
    assert network.model.chats[-1]["model"] == "l"


@pytest.mark.parametrize("limits", [{"calls_per_minute": 3}, {"tokens_per_day": 250}])
async def test_a_limit_counts_the_calls_of_both(network, pair, limits):
    network.route("emily", "local")["limits"] = limits
    network.model.otherwise = lambda _: responding(200, {"choices": [], "usage": {"prompt_tokens": 100}})
    statuses = [(await proxy.send(chat(), headers=bearer("emily"))).status for proxy in await pair() * 3]
    assert statuses == [200] * 3 + [429] * 3


async def test_open_calls_count_on_both_and_a_place_is_free_once_the_reply_is_in(network, pair):
    network.route("emily", "local")["limits"] = {"concurrent_calls": 2}
    replicas, release = await pair(), asyncio.Event()

    async def slowly(_request):
        await release.wait()
        return web.json_response({})

    network.model.will(slowly, slowly)
    sends = [asyncio.create_task(proxy.send(chat(), headers=bearer("emily"))) for proxy in replicas * 4]
    await until(lambda: sum(send.done() for send in sends) == 6)
    release.set()
    assert sorted(response.status for response in await asyncio.gather(*sends)) == [200] * 2 + [429] * 6
    for _ in range(5):
        both = await asyncio.gather(*(proxy.send(chat(), headers=bearer("emily")) for proxy in replicas))
        assert [response.status for response in both] == [200, 200]


async def test_moving_the_store_needs_a_restart(network, pair):
    await pair()
    network.document["storage"]["artifacts"] += "-other"
    network.file.write_text(network.text())
    assert b"needs a restart" in (await network.call("operator", "/admin/reload", b"")).data


async def problems_of(proxy):
    return set(json.loads((await proxy.fetch("/readyz")).data)["problems"])


async def until_ready(proxy):
    async def is_ready():
        return not await problems_of(proxy)

    await until(is_ready)


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
async def test_without_postgres_calls_go_on_from_memory_and_the_ledger_catches_up(
    replica, model, postgres, fault
):
    proxy, other = await asyncio.gather(replica(), replica("--budget", 2000))
    history = tool_turn(BIG)

    async def turn(through, output):
        await converse(through, model, history, output, stream=True)
        assert ERROR_LINE in results_in(model.chats[-1])[-1]

    await turn(proxy, big_log(1))
    with getattr(postgres, fault)():
        await turn(proxy, big_log(2))
        await turn(proxy, big_log(3))
        assert await problems_of(proxy) == {"ledger"}
        assert await proxy.metric("toolweir_storage_up", part="ledger") == 0
    for each in (proxy, other):
        await until_ready(each)
    await turn(other, big_log(4))
    assert_each_extends_the_last(model.chats)
    assert len(json.loads((await proxy.fetch("/admin/calls")).data)["items"]) >= 3
    assert "Traceback" not in proxy.log


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
async def test_without_s3_digests_stay_and_new_results_go_whole(replica, model, minio, fault):
    proxy, history = await replica(), tool_turn(BIG)
    await proxy.send(chat(*history))
    with getattr(minio, fault)():
        history += tool_turn(big_log(1))
        model.will(calls(read_call(BIG)), "Done.")
        history += [await proxy.reply(chat(*history)), user("Go on.")]
        digest, whole, read = results_in(model.chats[-1])
        assert (id_of(BIG) in digest, whole, ERROR_LINE in read) == (True, big_log(1), False)
        assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).status == 503
        assert await problems_of(proxy) == {"store"}
    await until_ready(proxy)
    await proxy.send(chat(*history, *tool_turn(big_log(2))))
    assert id_of(big_log(2)) in results_in(model.chats[-1])[-1]
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).data == BIG.encode()
    assert_each_extends_the_last(model.chats)


async def test_without_postgres_policy_still_refuses(network, pair, postgres):
    network.route("emily", "local")["limits"] = {"calls_per_minute": 2}
    first, network.proxy = await pair()
    run = json.loads(
        (await first.fetch("/to/tutor/v1/runs", "POST", json={"input": "Go."}, headers=bearer("emily"))).data
    )
    with postgres.stopped():
        assert [(await network.call("emily", CHAT, chat())).status for _ in range(3)] == [200, 200, 429]
        await network.denied("storage_failed", "otto", f"/to/tutor/v1/runs/{run['run_id']}", status=503)


async def test_without_postgres_hidden_rounds_that_are_out_of_reach_count_as_a_break(
    replica, model, postgres
):
    one, other = await asyncio.gather(replica(), replica())
    history = tool_turn(BIG)
    history += [await one.reply(chat(*history)), user("Look closer.")]
    model.will(calls(read_call()), "Found it.")
    history += [await other.reply(chat(*history)), user("Go on.")]
    with postgres.stopped():
        for proxy, has_the_round in ((other, True), (one, False)):
            assert (await proxy.send(chat(*history))).status == 200
            assert len(results_in(model.chats[-1])) == 1 + has_the_round
            # Neither can tell whether another replica has a later turn, so both count a possible break.
            assert await proxy.metric("toolweir_prefix_breaks_total", reason="ledger_failed") == 1
