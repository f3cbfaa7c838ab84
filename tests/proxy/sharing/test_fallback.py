"""A call goes to another upstream only if nothing of it was sent, and the caller may go there."""

import asyncio
import socket

import pytest

from tests.support.chat import BIG, assert_each_extends_the_last, calls, chat, read_call, tool_turn, user
from tests.support.collector import Collector
from tests.support.forked import toolweir
from tests.support.household import CHAT
from tests.support.model import Model, responding
from tests.support.proxy import free_port, until
from tests.support.slots import Turnstile
from tests.support.traffic import report_of


def away(fallback, **fields):
    return {"kind": "model", "url": f"http://127.0.0.1:{free_port()}/v1", "fallback": fallback, **fields}


@pytest.fixture
def studio(network):
    """The default upstream is away. Emily may use its fallback, and Otto may not."""
    network.document["upstreams"]["studio"] = away("local")
    network.document["default_upstream"] = "studio"
    for name in ("emily", "otto"):
        network.document["callers"][name]["routes"]["studio"] = {"capabilities": ["infer"]}
    del network.document["callers"]["otto"]["routes"]["local"]
    return network


async def test_the_fallback_serves_the_whole_conversation_and_both_tries_are_recorded(studio):
    studio.document["models"] = {"qwen": {"upstream": "studio", "model": "qwen-27b", "fields": {"seed": 1}}}
    await studio.start()
    studio.model.will(calls(read_call()), "Read.")
    history = tool_turn(BIG)
    history += [
        (await studio.call("emily", CHAT, chat(*history, model="qwen"))).value["choices"][0]["message"]
    ]
    await studio.call("emily", CHAT, chat(*history, user("More."), model="qwen"))
    assert [(body["model"], body["seed"]) for body in studio.model.chats] == [("qwen-27b", 1)] * 3
    assert_each_extends_the_last(studio.model.chats)

    served, failed, *_ = await studio.calls()
    assert (served["upstream"], served["fallback_from"], served["outcome"]) == ("local", "studio", "ok")
    assert (failed["upstream"], failed["outcome"]) == ("studio", "upstream_unreachable")
    assert await studio.proxy.metric("toolweir_fallbacks_total", upstream="studio") == 2
    assert [tool["results"] for tool in (await report_of(studio.proxy))["tools"]] == [1]


async def test_without_that_route_the_caller_gets_the_first_error(studio):
    await studio.start()
    assert "studio" in await studio.denied("upstream_unreachable", "otto", CHAT, chat(), status=502)


async def test_a_chain_is_followed_and_the_trusted_users_key_stays_behind(network):
    del network.document["callers"]
    network.document["upstreams"] |= {"first": away("second"), "second": away("local")}
    await network.start()
    keys = {"Authorization": "Bearer key-for-the-first", "x-api-key": "key-for-the-first"}
    assert (await network.call(None, f"/to/first{CHAT}", chat(*tool_turn(BIG)), **keys)).status == 200
    assert "key-for-the-first" not in str([[*seen.headers.values()] for seen in network.model.seen])


@pytest.mark.parametrize("withdrawn", ["route", "fallback"])
async def test_a_call_that_waited_does_not_go_where_the_policy_no_longer_sends_it(studio, withdrawn):
    async with Model().running() as first:
        turnstile = Turnstile(first)
        studio.document["upstreams"]["studio"] |= {"url": first.url, "slots": 1}
        await studio.start()
        served = asyncio.create_task(studio.call("otto", CHAT, chat()))
        await until(lambda: turnstile.tasks)
        waiting = asyncio.create_task(studio.call("emily", CHAT, chat()))
        await studio.proxy.wait_for_metric("toolweir_calls_in_flight", 2)
        await asyncio.sleep(0.03)  # From its admission to its place.
        if withdrawn == "route":
            del studio.document["callers"]["emily"]["routes"]["local"]
        else:
            del studio.document["upstreams"]["studio"]["fallback"]
        await studio.reload()
    assert ((await served).status, (await waiting).status, studio.model.chats) == (502, 502, [])


async def test_the_waiting_calls_do_not_each_wait_for_a_sleeping_server(studio, monkeypatch):
    async with (collector := Collector()).running() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # With its backlog full, a server answers no further connection.
        with socket.create_server(("127.0.0.1", 0), backlog=0) as asleep:
            host, port = asleep.getsockname()
            studio.document["upstreams"]["studio"] |= {"url": f"http://{host}:{port}/v1", "slots": 1}
            with socket.create_connection((host, port)):
                await studio.start(connect_seconds=1)
                replies = await asyncio.gather(*(studio.call("emily", CHAT, chat()) for _ in range(3)))
        await collector.wait_for_calls(6)
    assert [each.status for each in replies] == [200] * 3
    assert sum(span.kind == "CLIENT" and span.failed for span in collector.spans) == 1


async def test_adding_a_fallback_and_a_reviewer_leaves_the_agent_its_model(network):
    del network.document["default_upstream"]
    network.document["upstreams"]["local"]["fallback"] = "spare"
    network.document["upstreams"]["spare"] = {"kind": "model", "url": f"http://127.0.0.1:{free_port()}/v1"}
    network.document["models"] = {"reviewer": {"upstream": "frontier", "context": 131072}}
    network.model.routes["/v1/models"] = responding(200, listed := {"data": [{"id": "qwen"}]})
    await network.start()
    assert (await network.call("emily", CHAT, chat())).status == 200
    assert (await network.call("emily", "/v1/models")).value == listed


async def hang_up(request):
    request.transport.abort()


@pytest.mark.parametrize("reply", [responding(503, {"error": "loading"}), hang_up])
async def test_a_call_that_was_sent_is_not_sent_again(network, reply):
    network.document["upstreams"]["local"]["fallback"] = "frontier"
    del network.document["callers"]
    await network.start()
    network.model.will(reply)
    assert (await network.call(None, CHAT, chat())).status in (502, 503)
    assert network.frontier.seen == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"local": {"fallback": "frontier"}, "frontier": {"fallback": "local"}},
            "lead back to this upstream",
        ),
        ({"local": {"fallback": "local"}}, "lead back to this upstream"),
        ({"local": {"fallback": "fronteir"}}, "there is no upstream"),
        ({"local": {"fallback": "tutor"}}, "another kind of upstream"),
        ({"local": {"queue": 5}}, "no call waits without slots"),
        ({"tutor": {"slots": 1}}, "only a model upstream has this"),
    ],
)
async def test_a_policy_that_cannot_work_is_refused(network, changes, words):
    for name, fields in changes.items():
        network.document["upstreams"][name] |= fields
    network.file.write_text(network.text())
    done = toolweir("policy", "check", network.file)
    assert (done.returncode, words in done.out + done.err) == (1, True)
