"""What the SDK's server never does, and what its client never sends."""

import asyncio
import json

import pytest
from aiohttp import web

from proxy.relays import mcp as mcp_relay
from tests.support.chat import id_in
from tests.support.collector import Collector
from tests.support.model import event, responding, streaming
from tests.support.policy import bearer
from tests.support.proxy import events_in, until
from tests.support.relay import page, request, result, start_with_relay, tool_call

SESSION = "Mcp-Session-Id"
LISTED = json.dumps(result(tools=[{"name": "get_page"}, {"name": "click"}])).encode()


@pytest.fixture
def relaying(network):
    async def relaying(reply, **route):
        network.model.routes["/mcp"] = reply
        return await start_with_relay(network, f"{network.model.root}/mcp", **route)

    return relaying


def raw(body, content_type="application/json"):
    async def reply(_request):
        return web.Response(body=body, content_type=content_type)

    return reply


def error_of(response):
    return response.status, response.value["error"]["code"]


async def test_a_session_is_carried_stays_its_callers_and_can_expire(network, relaying):
    alive = set()

    async def reply(incoming):
        if SESSION not in incoming.headers:
            alive.add("s1")
            return web.json_response(result(), headers={SESSION: "s1"})
        return web.json_response(result(), status=200 if incoming.headers[SESSION] in alive else 404)

    await relaying(reply)
    assert (await network.call("emily", "/to/ego", request("initialize"))).headers[SESSION] == "s1"
    await network.proxy.stop()
    await network.start()
    for method, body in (("POST", request("ping")), ("GET", None), ("DELETE", None)):
        assert error_of(await network.call("otto", "/to/ego", body, method, **{SESSION: "s1"})) == (
            404,
            -32600,
        )
        assert (await network.call("emily", "/to/ego/mcp", body, method, **{SESSION: "s1"})).status == 200
    assert [(seen.method, seen.target, seen.headers[SESSION]) for seen in network.model.seen[1:]] == [
        (method, "/mcp", "s1") for method in ("POST", "GET", "DELETE")
    ]
    alive.clear()
    assert (await network.call("emily", "/to/ego", request("ping"), **{SESSION: "s1"})).status == 404


@pytest.mark.parametrize("path", ["/to/ego", "/mcp"])
@pytest.mark.parametrize(
    ("body", "headers", "number"),
    [
        (b'{"jsonrpc": "2.0", "id": 1, "meth', {}, -32700),
        (b"", {}, -32700),
        (b"7", {}, -32600),
        (b"[]", {}, -32600),
        ({"id": 1, "method": "ping"}, {}, -32600),
        ({"jsonrpc": "2.0", "id": {}, "method": "ping"}, {}, -32600),
        ({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ["click"]}, {}, -32600),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"click","name":"get_page"}}',
            {},
            -32600,
        ),
        (tool_call("click"), {"Mcp-Name": "get_page"}, -32020),
        (tool_call("get_page"), {"Mcp-Name": "=?base64?Y2xpY2s=?="}, -32020),
        (tool_call("get_page"), {"Mcp-Method": "ping"}, -32020),
    ],
)
async def test_bad_requests_get_the_specifications_errors(network, relaying, path, body, headers, number):
    await relaying(raw(LISTED), tools=["get_*"])
    assert error_of(await network.call("emily", path, body, **headers)) == (400, number)
    assert not network.model.seen


async def test_batches_are_decided_whole_and_each_reply_is_edited(network, relaying):
    big = result("a", content=[{"type": "text", "text": page(50_000)}])
    await relaying(raw(b"[%b, %b]" % (json.dumps(big).encode(), LISTED)), tools=["get_*"])

    async def send(*messages):
        return await network.call("emily", "/to/ego", json.dumps(messages).encode())

    refused = await send(tool_call("get_page", 1), tool_call("click", 2))
    assert [(each["id"], each["error"]["data"]["reason"]) for each in refused.value] == [
        (1, "tool"),
        (2, "tool"),
    ]
    assert not network.model.seen

    answered = await send(
        tool_call("get_page", "a"), tool_call("artifact_read", 5, id="x"), request("tools/list")
    )
    results = {each["id"]: each["result"] for each in answered.value}
    assert id_in(results["a"]["content"][0]["text"])
    assert [tool["name"] for tool in results[1]["tools"]] == ["get_page", "artifact_read", "artifact_search"]
    assert results[5]["content"][0]["text"].startswith("[toolweir]")
    assert [each["id"] for each in network.model.seen[0].body] == ["a", 1]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (LISTED[:-1], "application/json"),
        (LISTED + LISTED, "application/json"),
        (LISTED, "text/plain"),
        (LISTED.decode().encode("utf-16"), "application/json"),
        (LISTED.replace(b"tools", b"to\\u006fls"), "application/json"),
        (LISTED.replace(b"]}}", b'], "tools": []}}'), "application/json"),
        (LISTED.replace(b'"id": 1', b'"id": 99'), "application/json"),
        (b"data: " + LISTED[:-1] + b"\n\n", "text/event-stream"),
        (b"\xef\xbb\xbfdata: " + LISTED + b"\r\n\r\n", "text/event-stream"),
        (b"data: " + LISTED.replace(b"[", b"\ndata: [") + b"\n\n", "text/event-stream"),
        (b"data: " + LISTED, "text/event-stream"),
    ],
)
async def test_no_odd_reply_lets_a_hidden_tool_through(network, relaying, body, content_type):
    await relaying(raw(body, content_type), deny_tools=["click"])
    data = (await network.call("emily", "/to/ego", request("tools/list"))).data
    assert b"click" not in data.replace(b"\0", b"")
    assert b"artifact_read" in data or b"-32603" in data


async def test_read_only_goes_by_the_latest_list_even_after_a_restart(network, relaying):
    def listing(hint):
        return responding(200, result(tools=[{"name": "get_page", "annotations": {"readOnlyHint": hint}}]))

    async def status():
        reply = (await network.call("emily", "/to/ego", tool_call("get_page"))).value
        return reply["error"]["code"] if "error" in reply else 200

    await relaying(listing(True), read_only=True)
    assert await status() == 403
    await network.call("emily", "/to/ego", request("tools/list"))
    await network.proxy.stop()
    await network.start()
    assert await status() == 200
    network.model.routes["/mcp"] = listing(False)
    await network.call("emily", "/to/ego", request("tools/list"))
    assert await status() == 403


@pytest.mark.parametrize("cut", [True, False])
async def test_a_relay_that_dies_in_mid_reply_gives_an_error_for_the_request(network, relaying, cut):
    async def die(incoming):
        await until(lambda: heard)
        if cut:
            incoming.transport.abort()

    heard, progress = [], {"jsonrpc": "2.0", "method": "notifications/progress"}
    url = await relaying(streaming(event(progress), b'data: {"jsonrpc": "2.0", "id": "r", "resu', die))
    async with network.proxy.http.post(
        url, json=tool_call("get_page", "r"), headers=bearer("emily")
    ) as response:
        heard.append(await response.content.readuntil(b"\n\n"))
        first, last = events_in(heard[0] + await response.read())
    assert first == progress
    assert (last["id"], last["error"]["code"]) == ("r", -32603)
    assert "ego" in last["error"]["message"]


async def test_an_unreachable_relay_is_named_in_a_json_rpc_error(network):
    await start_with_relay(network, "http://127.0.0.1:1/mcp")
    response = await network.call("emily", "/to/ego", request("initialize", 7))
    assert (*error_of(response), response.value["id"]) == (200, -32603, 7)


async def test_a_call_that_finds_the_proxy_full_still_gets_a_reply_to_its_request(network, relaying):
    await relaying(responding(200, result()))
    network.proxy.server.admission.draining = True
    response = await network.call("emily", "/to/ego", tool_call("get_page", "r"))
    assert (*error_of(response), response.value["id"]) == (200, -32603, "r")
    assert (await network.calls())[0]["status"] == 503


async def test_the_deprecated_transport_is_refused_by_name(network, relaying):
    await relaying(streaming(b"event: endpoint\ndata: /messages?session_id=1\n\n"))
    response = await network.call("emily", "/to/ego")
    assert response.status == 501
    assert "HTTP+SSE" in response.value["error"]["message"]


async def test_other_methods_need_their_own_grant(network, relaying):
    await relaying(responding(200, result()), methods=["tasks/get"])
    assert (await network.call("emily", "/to/ego", request("tasks/get"))).status == 200
    assert error_of(await network.call("emily", "/to/ego", request("tasks/list"))) == (200, 403)
    assert error_of(await network.call("emily", "/to/ego/admin", request("ping"))) == (403, 403)
    assert len(network.model.seen) == 1


async def test_a_result_goes_whole_if_it_cannot_be_stored(network, relaying):
    whole = result(content=[{"type": "text", "text": page(50_000)}])
    await relaying(responding(200, whole))
    folder = network.proxy.data / "artifacts"
    folder.rename(folder.with_name("moved"))
    folder.write_text("")
    assert (await network.call("emily", "/to/ego", tool_call("get_page"))).value == whole


async def test_calls_are_traced_through_meta_and_measured(network, relaying, monkeypatch):
    trace, parent, collector = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", Collector()
    async with collector.running() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        await relaying(
            responding(200, result(content=[{"type": "text", "text": page(50_000)}], isError=True))
        )
        meta = {"traceparent": f"00-{trace}-{parent}-01", "progressToken": 3}
        await network.call("emily", "/to/ego", request("tools/call", name="get_page", _meta=meta))
        await until(lambda: len(collector.spans) == 3)
    server, client = collector.named("tools/call get_page")
    assert (server.trace, server.parent, client.parent) == (trace, parent, server.id)
    assert server.attributes.items() >= {"mcp.method.name": "tools/call", "error.type": "tool_error"}.items()
    assert collector.named("digest get_page")[0].parent == server.id
    assert network.model.seen[0].body["params"]["_meta"] == meta | {
        "traceparent": f"00-{trace}-{client.id}-01"
    }
    labels = {"upstream": "ego", "method": "tools/call", "tool": "get_page"}
    assert await network.proxy.metric("toolweir_mcp_requests_total", **labels, outcome="tool_error") == 1
    assert await network.proxy.metric("toolweir_saved_bytes_total") > 40_000
    [row] = await network.calls()
    assert (row["rpc_method"], row["tool"], row["digests"]) == ("tools/call", "get_page", 1)


@pytest.mark.parametrize("name", [["click"], None, ""])
async def test_a_tool_must_be_named_by_a_string(network, relaying, name):
    """To a server in JavaScript, tools[["click"]] is tools["click"]."""
    await relaying(raw(LISTED), deny_tools=["click"])
    assert error_of(await network.call("emily", "/to/ego", tool_call(name))) == (400, -32602)
    assert not network.model.seen


async def test_the_reply_to_a_delete_is_filtered_too(network, relaying):
    await relaying(raw(LISTED), deny_tools=["click"])
    assert b"click" not in (await network.call("emily", "/to/ego", request("tools/list"), "DELETE")).data


async def test_every_page_of_a_filtered_list_is_private_and_only_the_last_has_our_tools(network, relaying):
    async def reply(incoming):
        last = "cursor" in (await incoming.json())["params"]
        fields = {"tools": [{"name": "click"}]} if last else {"tools": [{"name": "get"}], "nextCursor": ""}
        compact = json.dumps(result(**fields, cacheScope="public"), separators=(",", ":"))
        return web.json_response(text=compact)

    await relaying(reply, deny_tools=["click"])
    for params, names in (({}, ["get"]), ({"cursor": ""}, ["artifact_read", "artifact_search"])):
        listed = (await network.call("emily", "/to/ego", request("tools/list", **params))).value["result"]
        assert ([tool["name"] for tool in listed["tools"]], listed["cacheScope"]) == (names, "private")


@pytest.mark.parametrize("body", [b"[{", b"<html>", None])
async def test_a_batch_keeps_our_own_answers_when_the_server_fails(network, relaying, body):
    async def die(incoming):
        incoming.transport.abort()
        return web.Response()

    await relaying(raw(body) if body else die)
    batch = [tool_call("artifact_read", 1, id="x"), tool_call("get_page", 2)]
    ours, theirs = (await network.call("emily", "/to/ego", json.dumps(batch).encode())).value
    assert ours["result"]["content"][0]["text"].startswith("[toolweir]")
    assert (theirs["id"], theirs["error"]["code"]) == (2, -32603)


@pytest.mark.parametrize("route", [{}, {"deny_tools": ["click"]}])
@pytest.mark.parametrize(
    "reply", [result() | {"result": None, "error": {"code": -32602, "message": "No."}}, result(content=[])]
)
async def test_a_servers_own_pings_and_null_members_break_no_stream(network, relaying, route, reply):
    await relaying(streaming(b"event: ping\ndata:2026-01-01 10:00\n\n", event(reply)), **route)
    assert events_in((await network.call("emily", "/to/ego", tool_call("get_page"))).data) == [reply]


async def test_a_client_that_leaves_a_silent_stream_at_once_is_no_failure(network, relaying, monkeypatch):
    async def stay_silent(_request):
        await asyncio.Event().wait()

    def waiting():
        return any(each.status for call in admission.open_calls for each in call.account().work.rounds)

    monkeypatch.setattr(mcp_relay, "_ENDPOINT_SECONDS", 60)
    await relaying(streaming(stay_silent))
    admission = network.proxy.server.admission
    listening = asyncio.create_task(network.call("emily", "/to/ego"))
    await until(waiting)
    listening.cancel()
    await until(network.calls)
    assert [row["outcome"] for row in await network.calls()] == ["cancelled"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "resource", "resource": {"uri": "ui://chart/main", "text": page(50_000)}},
        {
            "type": "resource",
            "resource": {"uri": "a:b", "mimeType": "text/html;profile=mcp-app", "text": page(50_000)},
        },
        {"type": "text", "text": page(50_000), "annotations": {"audience": ["user"]}},
    ],
    ids=["ui", "app", "audience"],
)
async def test_what_the_host_renders_passes_whole_beside_a_digest(network, relaying, block):
    await relaying(responding(200, result(content=[block, {"type": "text", "text": page(90_000)}])))
    whole, shortened = (await network.call("emily", "/to/ego", tool_call("chart"))).value["result"]["content"]
    assert whole == block
    assert id_in(shortened["text"])


async def test_the_result_of_an_apps_tool_passes_whole(network, relaying):
    await relaying(
        responding(200, result(tools=[{"name": "chart", "_meta": {"ui": {"resourceUri": "ui://a"}}}]))
    )
    await network.call("emily", "/to/ego", request("tools/list"))
    drawn = result(content=[], structuredContent={"points": list(range(20_000))})
    network.model.routes["/mcp"] = responding(200, drawn)
    assert (await network.call("emily", "/to/ego", tool_call("chart"))).value == drawn
    assert (await network.call("emily", "/to/ego", tool_call("other"))).value != drawn


@pytest.mark.parametrize("tool", ["get_page", "get_rules"])
@pytest.mark.parametrize("pushed", [False, True])
async def test_a_result_inside_a_task_is_treated_as_its_tools(network, relaying, tool, pushed):
    network.document["outputs"] = {"tools": {"get_rules": {"protected": True}}}
    task = {"taskId": "t1", "status": "working"}
    await relaying(responding(200, result(resultType="task", **task)), methods=["tasks/*"])
    await network.call("emily", "/to/ego", tool_call(tool))
    task |= {"status": "completed", "result": {"content": [{"type": "text", "text": page(90_000)}]}}
    news = {"jsonrpc": "2.0", "method": "notifications/tasks", "params": task}
    network.model.routes["/mcp"] = streaming(event(news) if pushed else b"", event(result(**task)))
    first = events_in((await network.call("emily", "/to/ego", request("tasks/get", taskId="t1"))).data)[0]
    got = first["params" if pushed else "result"]
    assert got.keys() == task.keys()
    assert (got == task) == (tool == "get_rules")
