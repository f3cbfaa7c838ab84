"""After `artifacts forget`, no byte of the data folder holds the secret, and no process serves it."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest
import zstandard
from click.testing import CliRunner

from proxy.cli.artifacts import forget as forget_command
from storage.artifacts.originals import Original
from storage.backends import sqlite
from storage.store import Store
from storage.tables.records import CallRecord, CallRecords
from tests.support import forked
from tests.support.chat import BIG, big_log, calls, chat, converse, id_of, read_call, tool_turn, user
from tests.support.model import events_for, streaming
from tests.support.proxy import ROOT
from tests.support.stored import artifact_files, noise

SECRET = "hunter-2-Zq81"
LEAK = f"{BIG}ERROR: bad token {SECRET}\n"


def holders(data):
    """Another process reads the ledger, since closing a file drops the locks that SQLite has on it here."""
    found = subprocess.run(["grep", "-rlaF", SECRET, data], capture_output=True, check=False).stdout.split()
    unpacked = (zstandard.open(path).read() for path in artifact_files(data))
    return found + [text for text in unpacked if SECRET.encode() in text]


def forget(data):
    with contextlib.closing(Store(data)) as store:
        store.forgetter.forget(store.artifacts.find(None, id_of(LEAK)))


async def test_nothing_that_the_model_repeated_it_in_stays(proxy, model):
    history = tool_turn(LEAK)
    await proxy.send(chat(*history))
    history += tool_turn(big_log(1), command=f"curl -u me:{SECRET} build")
    model.will(calls(read_call(big_log(1))), f"The token {SECRET} is bad.")
    history.append(await proxy.reply(chat(*history)))
    await proxy.send(chat(*history, user(f";;eval the build printed {SECRET}!")))
    await converse(proxy, model, other := [user("Something else.")], big_log(2))
    store, data = proxy.server.store, proxy.data
    store.calls.add([CallRecords(CallRecord(started=2**32, caller="ann", task=f"Log in with {SECRET}."))])
    for path in (data / "reviews/week.md", data / "damaged-ledger-1/ledger.sqlite"):
        path.parent.mkdir()
        path.write_text(f"It printed `{SECRET}` in {id_of(LEAK)}.")

    done = await asyncio.to_thread(forked.toolweir, "artifacts", "forget", id_of(LEAK), "--data", data)
    assert (done.returncode, done.err, holders(data)) == (0, "", [])
    assert [each["note"] for each in store.evals.newest()] == ["the build printed [forgotten]!"]
    assert (data / "reviews/week.md").read_text() == f"It printed `[forgotten]` in {id_of(LEAK)}."
    assert all(what in done.out for what in ("eval_", "week.md", "damaged-ledger-1"))
    await proxy.send(chat(*other))
    assert "artifact_read" in str(model.chats[-1]["messages"][-4])

    (data / "ledger.sqlite").unlink()  # The proxy makes a new one from all that it remembers.
    assert (await proxy.fetch(f"/artifacts/{id_of(LEAK)}")).status in (404, 503)
    await asyncio.to_thread(store.recover)
    assert holders(data) == []


async def test_a_reply_that_was_under_way_does_not_bring_it_back(proxy, model):
    async def forget_meanwhile(_request):
        await asyncio.to_thread(forget, proxy.data)

    model.will(
        calls(read_call(LEAK, 1001, 1001)), streaming(forget_meanwhile, *events_for({"content": "Bad."}))
    )
    await proxy.reply(chat(*tool_turn(LEAK)), stream=True)
    assert SECRET in str(model.chats[-1]["messages"][-1])
    assert proxy.server.store.ledger.query("SELECT * FROM rounds") == []


def test_it_fails_while_a_reader_keeps_the_old_pages_and_a_second_run_finishes(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_ERASING_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(sys.modules["proxy.cli.artifacts"], "_NOTICE_SECONDS", 0)
    data = tmp_path / "data"
    store.artifacts.put("ann", Original(LEAK.encode(), LEAK.encode(), 1, "sh", SECRET))
    with contextlib.closing(sqlite3.connect(data / "ledger.sqlite", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM grants").fetchall()
        refused = CliRunner().invoke(forget_command, [id_of(LEAK), "--data", data])
    assert ("another program is reading" in str(refused.exception), refused.output) == (True, "")
    assert holders(data)
    assert CliRunner().invoke(forget_command, [id_of(LEAK), "--data", data]).exit_code == 0
    assert holders(data) == []


async def test_pruning_leaves_an_eval_its_note_and_dialogue_but_not_its_excerpt(proxy):
    await proxy.send(chat(*(history := tool_turn(f"ERROR: {SECRET}\n{BIG}"))))
    history += tool_turn(f"1|ERROR: {SECRET}", "mcp_artifact_read", id=id_of(history[1]["content"]))
    await proxy.send(chat(*history, user(";;eval too slow")))
    await proxy.stop()
    assert SECRET in forked.toolweir("evals", "export", "--data", proxy.data).out
    assert forked.toolweir("artifacts", "prune", "--retention", "0", "--data", proxy.data).returncode == 0
    kept = forked.toolweir("evals", "export", "--data", proxy.data).out
    assert ("too slow" in kept, "Fix the build." in kept, holders(proxy.data)) == (True, True, [])
    with contextlib.closing(Store(proxy.data)) as store:
        assert store.reports.calls(9, {}) == []


_ON_A_FULL_DISK = """
mount -t tmpfs -o size=4m tmpfs "$1" && cp -a "$2" "$1/data" || exit 99
cat /dev/zero >"$1/filler" 2>/dev/null
"$3" -m proxy artifacts prune --retention 0 --data "$1/data" && ls "$1/data/artifacts"
"""


def test_pruning_works_on_a_full_disk(store, tmp_path):
    for seed in range(20):
        store.artifacts.put("ann", noise(seed))
    store.close()
    (disk := tmp_path / "disk").mkdir()
    if sys.platform != "linux" or os.system("unshare -rm true"):
        pytest.skip("a small disk takes a mount namespace")
    command = ["unshare", "-rm", "sh", "-c", _ON_A_FULL_DISK, "sh", disk, tmp_path / "data", sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert (done.returncode, done.stderr, done.stdout.split(",")[0]) == (0, "", "Pruned 20 artifacts")
    assert ".zst" not in done.stdout
