"""MCP servers that Toolweir starts itself."""

import asyncio
import json
import logging
import shutil
import signal
import sys

import pytest
from mcp import MCPError
from mcp_types import ElicitResult

from interceptors.wire.rpc import SESSION_HEADER, VERSION_KEY
from tests.support import stdio_server
from tests.support.chat import id_in
from tests.support.policy import bearer, key_of
from tests.support.proxy import ROOT, events_in, is_running, until
from tests.support.relay import client_of, request, tool_call

QUICK = [sys.executable, "-I", "-S", stdio_server.__file__]
OFFICIAL = [sys.executable, "-c", "from tests.support.relay import Relay; Relay().server.run()"]


def add_server(network, command=QUICK, **keys):
    network.document["upstreams"]["files"] = {"kind": "mcp", "command": command, **keys}
    for name in ("emily", "otto"):
        network.document["callers"][name]["routes"]["files"] = {"capabilities": ["tools"]}
    return network


class Session:
    def __init__(self, network, caller="emily"):
        self.network, self.caller, self.headers = network, caller, {}

    async def open(self):
        self.opened = await self.send(request("initialize"))
        self.headers = {SESSION_HEADER: self.opened.headers.get(SESSION_HEADER, "")}
        return self

    async def send(self, body=None, method=None):
        return await self.network.call(self.caller, "/to/files", body, method, **self.headers)

    async def run(self, tool, **arguments):
        return json.loads(
            (await self.send(tool_call(tool, **arguments))).value["result"]["content"][0]["text"]
        )

    def listen(self):
        url = f"{self.network.proxy.url}/to/files"
        return self.network.proxy.http.get(url, headers=bearer(self.caller) | self.headers)


async def pid_of(session):
    return (await session.run("describe"))["pid"]


async def until_gone(*pids):
    await until(lambda: not any(map(is_running, pids)))


def stateless(message, **meta):
    message["params"]["_meta"] = {VERSION_KEY: "2026-07-28", **meta}
    return message


@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_the_official_server_gets_policy_digests_and_records_as_over_http(network, era):
    async def agree(_context, _params):
        return ElicitResult(action="accept", content={"answer": "yes"})

    async def note(done, _total, _message):
        progress.append(done)

    progress = []
    add_server(network, OFFICIAL, env={"PYTHONPATH": str(ROOT)}).route("emily", "files")["deny_tools"] = [
        "click"
    ]
    await network.start()
    async with client_of(f"{network.proxy.url}/to/files", mode=era, elicitation_callback=agree) as client:
        assert (client.protocol_version == "2026-07-28") == (era == "auto")
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert ("click" in names, names[-1]) == (False, "artifact_search")
        with pytest.raises(MCPError, match="is denied"):
            await client.call_tool("click", {"ref": "e1"})
        digest = (await client.call_tool("load", progress_callback=note)).content[0].text
        read = await client.call_tool(
            "artifact_read", {"id": id_in(digest), "start_line": 700, "end_line": 700}
        )
        assert ("700|Paragraph 700:" in read.content[0].text, progress) == (True, [1])
        if era == "legacy":
            assert (await client.call_tool("confirm")).content[0].text == "yes"
    [loaded] = [each for each in await network.calls("limit=99") if each["tool"] == "load"]
    assert (loaded["upstream"], loaded["outcome"], loaded["left_machine"]) == ("files", "ok", False)


async def test_a_child_has_its_own_variables_no_key_of_ours_and_no_shell(network, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("EMILY_KEY", key_of("emily"))
    monkeypatch.setenv("FILES_TOKEN", "files-secret-0123")
    network.document["callers"]["emily"]["key"] = "${EMILY_KEY}"
    await add_server(network, [*QUICK, "$HOME; *", 8080], env={"TOKEN": "${FILES_TOKEN}"}).start()
    session = await Session(network).open()
    child = await session.run("describe")
    assert (child["argv"], child["env"]["TOKEN"]) == (["$HOME; *", "8080"], "files-secret-0123")
    assert ("PATH" in child["env"], key_of("emily") in str(child)) == (True, False)
    await session.run("complain")
    await until(lambda: f"files[{child['pid']}]: refused" in caplog.text)
    assert ("Listening on stdio" in caplog.text, "files-secret" in caplog.text) == (True, False)


async def test_each_session_has_a_child_that_ends_with_it_and_is_its_callers(network):
    await add_server(network).start()
    first, second, stranger = (
        await Session(network).open(),
        await Session(network).open(),
        Session(network, "otto"),
    )
    pids = [await pid_of(first), await pid_of(second)]
    stranger.headers = first.headers
    assert (await stranger.send(tool_call("describe"))).status == 404
    assert (await first.send(method="DELETE")).status == 200
    assert [*map(is_running, pids)] == [False, True]
    assert (await first.send(tool_call("describe"))).status == 404
    assert (await Session(network).send(tool_call("describe"))).status == 400
    assert (await network.call("emily", "/to/files/mcp", request("initialize"))).status == 200


async def test_values_stay_exact_and_each_reply_finds_its_request(network):
    session = await Session(await add_server(network).start()).open()
    slow = json.dumps(tool_call("echo", "a", seconds=0.1, n=2**70), indent=2).encode()
    quick = request("tools/call", 7, name="echo", arguments={}, _meta={"progressToken": "p"})
    first, second = await asyncio.gather(session.send(slow), session.send(quick))
    assert (first.value["id"], str(2**70) in first.data.decode()) == ("a", True)
    assert [each.get("id") for each in events_in(second.data)] == [None, 7]
    batch = await session.send(json.dumps([tool_call("echo", 1), tool_call("echo", 2)]).encode())
    assert sorted(each["id"] for each in events_in(batch.data)) == [1, 2]


async def test_a_cancelled_request_is_not_waited_for(network):
    session = await Session(await add_server(network).start()).open()
    waiting = asyncio.create_task(session.send(tool_call("echo", 5, seconds=600)))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 5}}

    async def has_ended():
        assert (await session.send(cancel)).status == 202
        return waiting.done()

    await until(has_ended)
    assert waiting.result().value["error"]["data"]["reason"] == "cancelled"


async def test_requests_without_a_session_share_a_child_for_each_caller_whatever_their_ids(network, caplog):
    caplog.set_level(logging.INFO)
    await add_server(network).start()
    emily, otto = Session(network), Session(network, "otto")
    asks = [stateless(tool_call("echo", 1, seconds=0.1 - n / 30, n=n), progressToken="p") for n in range(3)]
    for n, reply in enumerate(await asyncio.gather(*map(emily.send, asks))):
        progress, answer = events_in(reply.data)
        assert (progress["params"]["progressToken"], answer["id"]) == ("p", 1)
        assert json.loads(answer["result"]["content"][0]["text"])["n"] == n
    seen = [(await each.send(stateless(tool_call("describe")))).data for each in (emily, emily, otto)]
    assert seen[0] == seen[1] != seen[2]
    leaving = stateless(tool_call("echo", seconds=600), progressToken="p")
    async with network.proxy.http.post(
        f"{network.proxy.url}/to/files", json=leaving, headers=bearer("emily")
    ):
        pass
    await until(lambda: "notifications/cancelled" in caplog.text)


async def test_a_server_that_knows_no_discovery_is_not_kept_for_it(network):
    await add_server(network, max_sessions=1).start()
    refused = await Session(network).send(stateless(request("server/discover")))
    assert refused.value["error"]["code"] == -32601
    assert await pid_of(await Session(network).open())


@pytest.mark.parametrize(("tool", "words"), [("crash", "exited with status 3"), ("flood", "--max-body")])
async def test_a_crash_is_an_error_for_each_open_request_and_ends_the_session(network, tool, words):
    session = await Session(await add_server(network).start(max_body=2**20)).open()
    batch = json.dumps([tool_call("echo", 1, seconds=600), tool_call(tool, 2)]).encode()
    errors = events_in((await session.send(batch)).data)
    assert [(each["id"], each["error"]["code"]) for each in errors] == [(1, -32603), (2, -32603)]
    assert words in errors[0]["error"]["message"]
    assert (await session.send(tool_call("echo"))).status == 404
    assert await pid_of(await session.open())


async def test_a_program_that_is_missing_is_named_without_its_arguments(network):
    await add_server(network, ["/no/such/server", "--token=hush-hush"]).start()
    error = (await Session(network).open()).opened.value["error"]
    assert "files (server) could not be started: No such file" in error["message"]
    assert "hush" not in str(error) + (await network.call("operator", "/admin/routes")).data.decode()


async def test_an_idle_child_is_reaped_unless_its_client_listens(network):
    await add_server(network, idle_timeout="0.5s").start()
    listening = await Session(network).open()
    async with listening.listen():
        pids = [await pid_of(listening), await pid_of(await Session(network).open())]
        await until_gone(pids[1])
        assert await pid_of(listening) == pids[0]
    await until_gone(pids[0])


async def test_children_are_bounded_shared_fairly_and_a_client_that_has_quit_gives_way(network):
    await add_server(network, max_sessions=4).start()
    own = await asyncio.gather(*(Session(network).open() for _ in range(5)))
    refused = [each.opened.value["error"] for each in own if "error" in each.opened.value]
    assert [each["data"]["reason"] for each in refused] == ["too_many_sessions"] * 2
    quitting = next(each for each in own if "result" in each.opened.value)
    async with quitting.listen():
        pid = await pid_of(quitting)

    async def has_room():
        return "result" in (await Session(network).open()).opened.value

    await until(has_room)
    assert not is_running(pid)
    assert await pid_of(await Session(network, "otto").open())


async def test_a_reload_ends_only_the_children_that_it_concerns(network):
    await add_server(network).start()
    emily, otto = await Session(network).open(), await Session(network, "otto").open()
    pids = [await pid_of(emily), await pid_of(otto)]
    del network.document["callers"]["otto"]["routes"]["files"]
    network.document["upstreams"]["files"]["max_sessions"] = 9
    await network.reload()
    await until_gone(pids[1])
    assert await pid_of(emily) == pids[0]
    network.document["upstreams"]["files"]["env"] = {"TOKEN": "another"}
    await network.reload()
    await until_gone(pids[0])


async def test_a_session_goes_on_after_the_system_clears_its_temporary_files(
    network, monkeypatch, tmp_path_factory
):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path_factory.mktemp("t")))
    session = await Session(await add_server(network).start()).open()
    pid, [socket] = await pid_of(session), scratch.glob("*/mcp")
    shutil.rmtree(socket.parent)
    await until(socket.exists)
    assert (await pid_of(session), socket.parent.stat().st_mode & 0o777) == (pid, 0o700)


@pytest.mark.parametrize(("ending", "workers"), [(signal.SIGTERM, 2), (signal.SIGKILL, 1)])
async def test_nothing_that_a_child_started_outlives_the_proxy(
    network, spawn, monkeypatch, tmp_path_factory, ending, workers
):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
    network.file.write_text(add_server(network).text())
    network.proxy = proxy = await spawn("--policy", network.file, "--workers", workers)
    session = await Session(network).open()
    session.headers["Connection"] = "close"  # so that either worker may take the next call
    assert len({await pid_of(session) for _ in range(12)}) == 1
    pids = (await session.run("cling"))["pids"]
    proxy.process.send_signal(ending)
    await proxy.wait()
    await until_gone(*pids)
    assert f"The MCP server files: {proxy.url}/to/files" in " ".join(proxy.log.split())
