"""`serve --workers`. A stopped worker takes no connection, so a test can choose the one that answers."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess

import aiohttp
import pytest

from tests.support.chat import BIG, assert_each_extends_the_last, calls, chat, read_call, tool_turn, user
from tests.support.cli import assert_one_clear_line, toolweir
from tests.support.model import DONE, chunk, streaming
from tests.support.policy import bearer
from tests.support.proxy import free_port, until
from tests.support.stored import locked_ledger

CHAT = "/v1/chat/completions"


def workers_of(proxy):
    listed = subprocess.run(["pgrep", "-P", str(proxy.process.pid)], capture_output=True).stdout
    return [*map(int, listed.split())]


@contextlib.contextmanager
def only(worker, proxy):
    others = set(workers_of(proxy)) - {worker}
    with locked_ledger(proxy.data):  # so that none is stopped in the middle of a write
        for other in others:
            os.kill(other, signal.SIGSTOP)
            while not subprocess.check_output(["ps", "-o", "stat=", "-p", str(other)]).startswith(b"T"):
                pass
    try:
        yield
    finally:
        for other in others:
            os.kill(other, signal.SIGCONT)


async def replace_worker(proxy, worker):
    os.kill(worker, signal.SIGKILL)
    await until(lambda: len(set(workers_of(proxy)) - {worker}) == 2)


@pytest.fixture
async def http():
    """A new connection for each request."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@pytest.fixture
def two_workers(network, spawn):
    async def start():
        network.file.write_text(network.text())
        network.proxy = await spawn("--workers", 2, "--policy", network.file)
        return network.proxy

    return start


async def test_workers_share_a_conversation_and_their_counts_outlast_them(spawn, model):
    proxy, history = await spawn("--workers", 2), tool_turn(BIG)

    async def turn(worker):
        with only(worker, proxy):
            model.will(calls(read_call()), f"Answer {len(history)}.")
            reply = json.loads((await proxy.send(chat(*history))).data)["choices"][0]["message"]
            history.extend([reply, user("Go on.")])

    for worker in workers_of(proxy) * 2:
        await turn(worker)
    for _ in range(3):
        assert await proxy.metric("toolweir_requests_total") == 4
    assert await proxy.metric("toolweir_request_duration_seconds_bucket", le="+Inf") == 4
    assert len(json.loads((await proxy.fetch("/admin/calls")).data)["items"]) == 4

    await replace_worker(proxy, workers_of(proxy)[0])
    for worker in workers_of(proxy):
        await turn(worker)
    assert_each_extends_the_last(model.chats)
    wanted = {
        "requests_total": 6,
        "workers": 2,
        "worker_restarts_total": 1,
        "store_artifacts": 1,
        "policy_valid": 1,
    }
    assert {name: await proxy.metric(f"toolweir_{name}") for name in wanted} == wanted
    assert "ended with signal 9, and is replaced" in proxy.log


async def test_a_reload_reaches_every_worker_and_a_successor_keeps_the_last_good_policy(network, two_workers):
    proxy = await two_workers()

    async def statuses():
        found = []
        for worker in workers_of(proxy):
            with only(worker, proxy):
                found.append((await network.call("emily", CHAT, chat())).status)
        return found

    assert await statuses() == [200, 200]
    del network.document["callers"]["emily"]["routes"]["local"]
    await network.reload()
    assert await statuses() == [403, 403]
    reloads, lines = await proxy.metric("toolweir_policy_reloads_total"), proxy.log.count("was reloaded")
    proxy.process.send_signal(signal.SIGHUP)
    await until(lambda: proxy.log.count("was reloaded") >= lines + 2)
    assert await proxy.metric("toolweir_policy_reloads_total") == reloads + 1, "it is one reload, not two"

    del network.document["callers"]
    network.file.write_text(network.text())
    assert (await network.call("operator", "/admin/reload", b"")).status == 422
    await replace_worker(proxy, workers_of(proxy)[1])
    assert await statuses() == [403, 403]


async def test_a_routes_limit_is_for_all_workers_together(network, two_workers):
    network.route("emily", "local")["limits"] = {"calls_per_minute": 3, "concurrent_calls": 1}
    proxy, statuses = await two_workers(), []
    for worker in workers_of(proxy) * 3:
        with only(worker, proxy):
            statuses.append((await proxy.send(chat(), headers=bearer("emily"))).status)
    assert statuses == [200] * 3 + [429] * 3


@pytest.mark.parametrize("how", ["to the supervisor", "to all", "twice", "a kill"])
async def test_stopping_drains_every_worker_and_leaves_none(spawn, model, how):
    proxy, release = await spawn("--workers", 2, start_new_session=True), asyncio.Event()
    model.will(streaming(chunk({"content": "a"}), lambda _: release.wait(), chunk({}, "stop"), DONE))
    async with proxy.post(chat(stream=True)) as response:
        await response.content.readline()
        assert json.loads((await proxy.fetch("/admin/live")).data)["open"] == 1
        stop = os.killpg if how == "to all" else os.kill
        stop(proxy.process.pid, signal.SIGKILL if how == "a kill" else signal.SIGTERM)
        await until(lambda: "waiting for 1 open call" in proxy.log)
        if how == "twice":
            proxy.process.send_signal(signal.SIGINT)
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()
        else:
            release.set()
            assert (await response.read()).endswith(DONE)
    assert await proxy.wait() == (-9 if how == "a kill" else 0)  # its log ends when the last worker does
    assert "Traceback" not in proxy.log


def test_a_fault_at_the_start_is_reported_once(tmp_path):
    serve = ["serve", "--workers", 3, "--data", tmp_path, "--port", port := free_port()]
    assert_one_clear_line(toolweir(*serve, "--policy", tmp_path / "missing.yaml"), "can't be read")
    with socket.create_server(("127.0.0.1", port)):
        assert_one_clear_line(toolweir(*serve, "--upstream", "http://127.0.0.1:1"), "choose another --port")
