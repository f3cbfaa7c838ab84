"""Ids that an upstream gives to one caller, and that another must not be able to use."""

import itertools
import json

import pytest
from aiohttp import web

from tests.support.model import responding, streaming
from tests.support.proxy import events_in
from tests.support.relay import request, result, start_with_relay, tool_call

RESPONSES, RELAY, SESSION = "/v1/responses", "/to/ego", "Mcp-Session-Id"
REPLY = {
    "id": "resp_1",
    "status": "completed",
    "output": [{"type": "reasoning", "id": "rs_1", "summary": []}],
}
STREAM = b"data: %b\n\n" % json.dumps({"type": "response.completed", "response": REPLY}).encode()


def asking(**fields):
    return {"model": "m", "input": "Go on.", **fields}


@pytest.mark.parametrize("stream", [False, True])
async def test_what_a_responses_server_holds_is_its_callers_alone_also_after_a_restart(network, stream):
    network.model.routes[RESPONSES] = streaming(STREAM) if stream else responding(200, REPLY)
    network.document["upstreams"]["again"] = network.document["upstreams"]["local"] | {}
    network.document["callers"]["otto"]["routes"]["again"] = {"capabilities": ["infer"]}
    await network.start()
    await network.call("emily", RESPONSES, asking(stream=stream, conversation="conv_1"))
    await network.proxy.stop()
    await network.start()
    for fields in (
        {"previous_response_id": "resp_1"},
        {"conversation": {"id": "conv_1"}},
        {"input": [{"type": "item_reference", "id": "rs_1"}]},
        {"input": [REPLY["output"][0]]},
    ):
        for path in (RESPONSES, f"{RESPONSES}/input_tokens", f"{RESPONSES}/compact", f"/to/again{RESPONSES}"):
            await network.denied("not_owner", "otto", path, asking(**fields))
        assert (await network.call("emily", RESPONSES, asking(stream=stream, **fields))).status == 200


async def test_a_response_that_toolweir_never_saw_needs_an_admin_unless_the_caller_is_alone(network):
    network.model.routes[RESPONSES] = responding(200, REPLY)
    await network.start()
    await network.denied("not_owner", "emily", RESPONSES, asking(previous_response_id="old"))
    gift = {"caller": "emily", "upstream": "local", "response": "old"}
    await network.denied("not_admin", "emily", "/admin/owners", gift)
    for wrong in ({"caller": "nobody"}, {"upstream": "frontier"}, {"response": 1}, {"colour": "red"}):
        await network.denied("bad_parameter", "operator", "/admin/owners", gift | wrong, status=400)
    assert (await network.call("operator", "/admin/owners", gift)).value == gift
    assert (await network.call("emily", RESPONSES, asking(previous_response_id="old"))).status == 200
    del network.document["callers"]["otto"]
    await network.reload()
    assert (await network.call("emily", RESPONSES, asking(previous_response_id="older"))).status == 200


@pytest.fixture
async def sessions(network):
    """Two of emily's and one of otto's, at a server that answers with `network.answer`."""
    numbers = itertools.count()

    async def reply(incoming):
        if SESSION in incoming.headers:
            return await network.answer(incoming)
        return web.json_response(result(), headers={SESSION: f"s{next(numbers)}"})

    async def session_of(name):
        headers = {SESSION: (await network.call(name, RELAY, request("initialize"))).headers[SESSION]}
        return lambda body=None, **more: network.call(name, RELAY, body, **headers, **more)

    network.model.routes["/mcp"] = reply
    await start_with_relay(network, f"{network.model.root}/mcp", methods=["tasks/*"])
    network.route("otto", "ego")["methods"] = ["tasks/*"]
    await network.reload()
    return [await session_of(name) for name in ("emily", "emily", "otto")]


def numbered(name, message):
    return f"id: {name}\ndata: {json.dumps(message)}\n\n".encode()


async def test_a_stream_is_resumed_only_in_its_own_session_and_with_its_own_events(network, sessions):
    first, second, ottos = sessions
    notice = numbered(
        "e2", {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "secret"}}
    )
    network.answer = streaming(b"id: e1\ndata: \n\n")
    await ottos()
    network.answer = streaming(notice)
    await first()
    before = len(network.model.seen)
    for session in (second, ottos):
        assert (await session(**{"Last-Event-ID": "e2"})).value["error"]["data"]["reason"] == "not_owner"
    assert len(network.model.seen) == before
    network.answer = streaming(notice, numbered("e3", result(text="ottos")))
    assert events_in((await ottos(**{"Last-Event-ID": "e1"})).data) == [result(text="ottos")]
    assert b"secret" in (await first(**{"Last-Event-ID": "e2"})).data


@pytest.mark.parametrize("created", [{"task": {"taskId": "t1"}}, {"resultType": "task", "taskId": "t1"}])
async def test_a_task_is_seen_and_used_only_in_the_session_that_created_it(network, sessions, created):
    first, *others = sessions
    network.answer = responding(200, result(**created))
    assert (await first(tool_call("click"))).value == result(**created)
    related = {"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "t1"}}}
    asks = [request(f"tasks/{verb}", taskId="t1") for verb in ("get", "result", "cancel")]
    asks += [request("tasks/get", TaskID="t1"), request("tools/call", name="click", **related)]
    network.answer, before = responding(200, result(taskId="t1", status="completed")), len(network.model.seen)
    for session, ask in itertools.product(others, asks):
        assert (await session(ask)).value["error"]["data"]["reason"] == "not_owner"
    assert len(network.model.seen) == before
    assert (await first(asks[0])).value["result"]["status"] == "completed"

    network.answer = responding(200, result(tasks=[{"taskId": "t1"}, {"taskId": "t2"}]))
    listed = [(await session(request("tasks/list"))).value["result"]["tasks"] for session in sessions]
    assert listed == [[{"taskId": "t1"}], [], []]
    status = {"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": {"taskId": "t1"}}
    network.answer = streaming(f"data: {json.dumps(status)}\n\n".encode())
    assert [b"t1" in (await session()).data for session in sessions] == [True, False, False]
