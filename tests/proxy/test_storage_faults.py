"""In each fault calls go on, /readyz and the metrics name it, and it ends without a restart."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest
from aiohttp import web

from storage.artifacts.originals import Original
from storage.backends import sqlite
from tests.support.chat import (
    BIG,
    assert_each_extends_the_last,
    big_log,
    calls,
    chat,
    id_of,
    read_call,
    results_in,
    tool_turn,
    user,
)
from tests.support.cli import toolweir
from tests.support.model import responding
from tests.support.proxy import ROOT, TOOLWEIR, until
from tests.support.stored import (
    artifact_files,
    damage,
    full_disk,
    heed_permissions,
    locked_ledger,
    overwrite,
    read_only,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the fault is made with a call of Linux's")


@pytest.fixture(autouse=True)
def _quick_upkeep(monkeypatch):
    monkeypatch.setattr("proxy.server.server._UPKEEP_SECONDS", 0.02)
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 0.05)


class Conversation:
    def __init__(self, model):
        self._model = model
        self._history = []
        self.results = []

    async def go_on(self, proxy):
        """A turn with a new result and a hidden round. Says whether the result was digested."""
        self.results.append(result := big_log(len(self.results)))
        asked, answer = tool_turn(result)
        self._model.will(calls(*asked["tool_calls"]), calls(read_call(result)))
        self._history += [await proxy.reply(chat(*self._history)), answer]
        self._history += [await proxy.reply(chat(*self._history)), user("Go on.")]
        return results_in(self._model.chats[-2])[-1] != result

    async def assert_nothing_changed_or_lost(self, proxy):
        await self.go_on(proxy)
        assert_each_extends_the_last(self._model.chats)
        for result in set(self.results) - set(results_in(self._model.chats[-1])):
            assert (await proxy.fetch(f"/artifacts/{id_of(result)}/raw")).data.decode() == result


@pytest.fixture
def conversation(model):
    return Conversation(model)


async def readiness(proxy):
    response = await proxy.fetch("/readyz")
    fields = json.loads(response.data)
    return response.status, sorted(fields["problems"]), fields.get("warnings", [])


async def wait_for_readiness(proxy, status=200, problems=(), warnings=()):
    async def reached():
        return await readiness(proxy) == (status, list(problems), list(warnings))

    await until(reached)


async def assert_failing(proxy, *parts):
    assert await readiness(proxy) == (503, list(parts), [])
    for part in parts:
        assert await proxy.metric("toolweir_storage_up", part=part) == 0
        assert await proxy.metric("toolweir_storage_failures_total", part=part) > 0


@on_linux
async def test_a_full_disk(spawn, start, conversation):
    proxy = await spawn()
    assert await conversation.go_on(proxy)
    with full_disk(proxy.process.pid):
        assert not await conversation.go_on(proxy)
        await assert_failing(proxy, "ledger", "store")
    await wait_for_readiness(proxy)
    assert await conversation.go_on(proxy)
    await proxy.kill()
    await conversation.assert_nothing_changed_or_lost(await start(budget=1000))
    assert "Traceback" not in proxy.log


@on_linux
async def test_a_read_only_data_folder(spawn, start, conversation, tmp_path):
    first = await spawn()
    assert await conversation.go_on(first)
    await first.kill()
    with read_only(tmp_path / "data"):
        proxy = await spawn("--budget", 1000, preexec_fn=heed_permissions)
        assert not await conversation.go_on(proxy)
        await assert_failing(proxy, "ledger", "store")
    await wait_for_readiness(proxy)
    assert await conversation.go_on(proxy)
    await proxy.kill()
    await conversation.assert_nothing_changed_or_lost(await start())


async def test_a_locked_ledger(start, proxy, conversation):
    assert await conversation.go_on(proxy)
    with locked_ledger(proxy.data):
        assert await conversation.go_on(proxy)
        await assert_failing(proxy, "ledger")
    await wait_for_readiness(proxy)
    await conversation.assert_nothing_changed_or_lost(await start(budget=1000))


async def test_a_ledger_that_is_corrupt_at_the_start(start, proxy, conversation):
    await conversation.go_on(proxy)
    [(root,)] = proxy.server.store.ledger.query("SELECT rootpage FROM sqlite_master WHERE name = 'traffic'")
    await proxy.stop()
    overwrite(proxy.data / "ledger.sqlite", (root - 1) * 4096, b"junk" * 1024)
    done = toolweir("artifacts", "verify", "--data", proxy.data)
    assert (done.returncode, "The ledger is damaged" in done.out) == (1, True)

    proxy = await start(budget=1000)
    await wait_for_readiness(proxy, warnings=["damaged_ledger"])
    await conversation.assert_nothing_changed_or_lost(proxy)
    assert await proxy.metric("toolweir_damaged_ledgers") == 1
    assert await proxy.metric("toolweir_prefix_breaks_total") == 0
    [aside] = proxy.data.glob("damaged-ledger-*")
    aside.rename(proxy.data.parent / "elsewhere")
    await wait_for_readiness(proxy)


@pytest.mark.parametrize("harm", ["overwritten", "emptied", "removed"])
async def test_a_ledger_that_is_destroyed_under_two_running_proxies(start, conversation, harm):
    proxies = [await start(), await start()]
    for proxy in proxies:
        await conversation.go_on(proxy)
    path = proxy.data / "ledger.sqlite"
    for each in proxies:
        each.server._recorder.flush()
    proxy.server.store.ledger.erase_deleted()
    if harm == "overwritten":
        overwrite(path, 0, b"junk" * (path.stat().st_size // 4))
    else:
        os.truncate(path, 0) if harm == "emptied" else path.unlink()

    assert await conversation.go_on(proxy)
    for each in proxies:
        await until(lambda each=each: each.metric("toolweir_storage_failures_total", part="ledger"))
    for each in proxies:
        await each.wait_for_metric("toolweir_storage_up", 1, part="ledger")
    await conversation.assert_nothing_changed_or_lost(await start(budget=1000))
    assert len(list(proxy.data.glob("damaged-ledger-*"))) <= 1


async def test_a_damaged_artifact_shows_until_its_original_is_resent(proxy, conversation):
    await conversation.go_on(proxy)
    damage(proxy.data)
    assert (await proxy.fetch(f"/artifacts/{id_of(BIG)}")).status == 500
    assert await readiness(proxy) == (200, [], ["damaged_artifacts"])
    assert await proxy.metric("toolweir_damaged_artifacts") == 1
    await conversation.assert_nothing_changed_or_lost(proxy)
    assert await readiness(proxy) == (200, [], [])
    assert await proxy.metric("toolweir_damaged_artifacts") == 0


async def test_damage_that_verify_finds_is_mended_by_the_running_proxy(proxy, conversation):
    await conversation.go_on(proxy)
    damage(proxy.data)
    assert toolweir("artifacts", "verify", "--data", proxy.data).returncode == 1
    assert await readiness(proxy) == (200, [], ["damaged_artifacts"])
    await conversation.assert_nothing_changed_or_lost(proxy)
    assert await readiness(proxy) == (200, [], [])


def test_verify_shows_a_bar_on_a_terminal_and_clears_a_file_that_was_put_back(store):
    data = store.ledger.path.parent
    artifact = store.artifacts.put("ann", Original(BIG.encode(), BIG.encode(), 1))
    store.catalogue.mark_corrupt(artifact)
    assert len(artifact_files(data)) == 1
    screen, terminal = pty.openpty()
    command, shown = [*TOOLWEIR, "artifacts", "verify", "--data", data], b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, cwd=ROOT, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as reading, contextlib.suppress(OSError):
            while more := reading.read(4096):
                shown += more
        assert process.stdout.read() == b"1 sound, 0 corrupt\n"
    assert (b"Verifying" in shown, b"100%" in shown) == (True, True)
    assert store.catalogue.count_corrupt() == 0


async def test_a_dead_collector(start, model, conversation, monkeypatch):
    async def accept(_request):
        return web.Response(content_type="application/x-protobuf")

    async def hang_up(request):
        request.transport.abort()
        return await responding(503, {})(request)

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", model.root)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    model.routes["/v1/traces"] = hang_up
    proxy = await start()
    assert await conversation.go_on(proxy)
    await wait_for_readiness(proxy, warnings=["collector"])
    assert await proxy.metric("toolweir_exported_spans_total", result="failed") > 0
    model.routes["/v1/traces"] = accept
    await conversation.assert_nothing_changed_or_lost(proxy)
    await wait_for_readiness(proxy)
    assert await proxy.metric("toolweir_exported_spans_total", result="ok") > 0
