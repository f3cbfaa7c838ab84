import asyncio
import signal

import pytest

from tests.support.chat import chat
from tests.support.model import DONE, chunk, streaming
from tests.support.policy import bearer, caller
from tests.support.proxy import events_in, until

CHAT = "/v1/chat/completions"
RELOADS = "toolweir_policy_reloads_total"


def held_stream(network):
    release = asyncio.Event()
    network.model.will(streaming(chunk({"content": "a"}), lambda _: release.wait(), chunk({}, "stop"), DONE))
    return release


async def test_every_way_of_saving_takes_effect_and_a_bad_save_changes_nothing(network, tmp_path):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
    (tmp_path / "current").symlink_to("one")
    network.file = file = tmp_path / "current/policy.yaml"
    await network.start()

    def by_rename(text):
        file.with_suffix(".new").write_text(text)
        file.with_suffix(".new").rename(file)

    def by_symlink_swap(text):
        (tmp_path / "two/policy.yaml").write_text(text)
        (tmp_path / "next").symlink_to("two")
        (tmp_path / "next").rename(tmp_path / "current")

    release = held_stream(network)
    async with network.proxy.post(chat(stream=True), headers=bearer("emily")) as stream:
        await stream.content.readany()
        for count, save in enumerate((file.write_text, by_rename, by_symlink_swap), 1):
            network.document["callers"] |= caller(f"new{count}", {"local": ["infer"]})
            save(network.text())
            await network.proxy.wait_for_metric(RELOADS, count, result="ok")
            assert (await network.call(f"new{count}", CHAT, chat())).status == 200

        for count, spoil in enumerate((file.unlink, file.touch, lambda: file.write_text("version: [")), 1):
            spoil()
            await network.proxy.wait_for_metric(RELOADS, count, result="failed")
            assert (await network.call("new3", CHAT, chat())).status == 200
            await network.denied("no_key", None, CHAT, chat(), status=401)
        assert await network.proxy.metric("toolweir_policy_valid") == 0
        assert "policy.yaml:1" in (await network.call("operator", "/admin/policy")).value["errors"][0]
        await network.denied("invalid_policy", "operator", "/admin/reload", b"", status=422)

        file.write_text(network.text())
        await network.proxy.wait_for_metric("toolweir_policy_valid", 1)
        release.set()
        assert (await stream.read()).endswith(DONE)


async def test_no_call_fails_while_the_policy_is_reloaded_under_load(network):
    await network.start()
    statuses, done = [], asyncio.Event()

    async def keep_calling():
        while not done.is_set():
            statuses.append((await network.call("emily", CHAT, chat(stream=True))).status)

    async with asyncio.TaskGroup() as group:
        for _ in range(8):
            group.create_task(keep_calling())
        for count in range(10):
            network.document["outputs"] = {"budget": 2000 + count}
            await network.reload()
        done.set()
    assert set(statuses) == {200}


@pytest.mark.parametrize("change", ["route", "key", "capability"])
async def test_revoking_closes_that_callers_stream_and_no_other(network, change):
    await network.start()
    _, release = held_stream(network), held_stream(network)
    async with (
        network.proxy.post(chat(stream=True), headers=bearer("emily")) as revoked,
        network.proxy.post(chat(stream=True), headers=bearer("otto")) as other,
    ):
        emily = network.document["callers"]["emily"]
        if change == "key":
            emily["key"] = "a-new-key-0123456789abcdef"
        elif change == "route":
            del emily["routes"]["local"]
        else:
            emily["routes"]["local"]["capabilities"] = []
        await network.reload()
        assert events_in(await revoked.read())[-1]["error"]["code"] == "route_revoked"
        release.set()
        assert (await other.read()).endswith(DONE)


async def test_a_slow_upload_does_not_keep_an_old_policy(network):
    await network.start()

    async def body():
        yield b'{"messages":'
        await network.proxy.wait_for_metric("toolweir_calls_in_flight", 1)
        del network.document["callers"]["emily"]["routes"]["local"]
        await network.reload()
        yield b"[]}"

    await network.denied("no_route", "emily", CHAT, body())


async def test_removing_the_callers_needs_a_restart(network):
    await network.start()
    del network.document["callers"]
    network.file.write_text(network.text())
    assert "restart" in await network.denied("invalid_policy", "operator", "/admin/reload", b"", status=422)
    await network.denied("no_key", None, CHAT, chat(), status=401)


async def test_sighup_reloads_and_the_log_says_so(network, spawn):
    network.file.write_text(network.text())
    proxy = await spawn("--policy", network.file)
    proxy.process.send_signal(signal.SIGHUP)
    await until(lambda: "the policy was reloaded" in proxy.log)
    assert await proxy.metric(RELOADS, result="ok") == 1
