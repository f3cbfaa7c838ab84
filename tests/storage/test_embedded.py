"""What only a data folder does. test_contract.py has the rest."""

import contextlib
import errno
import fcntl
import os
import re
import sqlite3
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from storage.artifacts.originals import Original
from storage.backends import sqlite
from storage.backends.folder import Folder
from storage.errors import StoreError
from storage.ledger import base as ledger_module
from storage.ledger.migrations import MIGRATIONS
from storage.recent import Recent
from storage.store import Store
from storage.tables.records import CallRecord, CallRecords
from tests.support.proxy import ROOT
from tests.support.stored import locked_ledger, noise, pin


@pytest.fixture(autouse=True)
def _short_lock_wait(monkeypatch, request):
    if "locked" in request.node.name:
        monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 0.01)


def test_a_new_ledger_is_migrated_and_in_wal_mode(store):
    assert store.ledger.query("PRAGMA user_version") == [(len(MIGRATIONS),)]
    assert store.ledger.query("PRAGMA journal_mode") == [("wal",)]


def test_a_start_waits_for_another_process_that_is_creating_the_ledger(reopen, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 60)
    (tmp_path / "data").mkdir()
    store = reopen()
    with ThreadPoolExecutor(1) as thread:
        with locked_ledger(tmp_path / "data"):
            starting = thread.submit(store.start)
            assert not wait([starting], timeout=0.2).done
        starting.result()
    assert store.problems == {}
    assert store.ledger.query("PRAGMA journal_mode") == [("wal",)]


def test_a_start_goes_on_without_a_new_ledger_that_stays_locked(reopen, tmp_path):
    (tmp_path / "data").mkdir()
    store = reopen()
    with locked_ledger(tmp_path / "data"):
        store.start()
        assert "locked" in store.problems["ledger"]
    store.recover()
    assert store.problems == {}


def test_writes_wait_in_memory_while_the_ledger_is_locked(reopen, tmp_path):
    store = reopen()
    store.start()
    with locked_ledger(tmp_path / "data"):
        artifact = store.artifacts.put("ann", Original(b"text", b"text", 1))
        assert store.pins.claim({b"key": pin(b"first")}) == {}
        assert store.pins.claim({b"key": pin(b"second")}) == {b"key": pin(b"first")}
        assert store.artifacts.find("ann", artifact.id) == artifact
        assert "locked" in store.problems["ledger"]
    store.recover()
    assert store.problems == {}
    assert reopen().pins.get([b"key"]) == {b"key": pin(b"first")}
    assert reopen().artifacts.find("ann", artifact.id) == artifact


def test_a_file_that_is_no_database_is_left_alone_until_recovery_and_memory_stands_in(reopen, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/ledger.sqlite").write_bytes(b"junk" * 2000)
    store = reopen()
    store.start()
    store.pins.replace({b"key": pin(b"value")})
    assert store.pins.get([b"key"]) == {b"key": pin(b"value")}
    assert store.ledger.has_gaps
    assert (tmp_path / "data/ledger.sqlite").read_bytes() == b"junk" * 2000


def test_memory_drops_the_oldest_values_first():
    recent = Recent(5, len)
    for key, value in (("a", "xx"), ("b", "xx"), ("a", "xx"), ("c", "xx")):
        recent.put(key, value)
    assert [recent.get(key) for key in "abc"] == ["xx", None, "xx"]


def test_everything_is_private(store, tmp_path):
    store.artifacts.put("ann", noise(1))
    paths = [tmp_path / "data", *(tmp_path / "data").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_a_failed_write_leaves_nothing_and_the_store_recovers(store, tmp_path, monkeypatch):
    store.start()

    def disk_full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", disk_full)
        with pytest.raises(StoreError, match="No space left"):
            store.artifacts.put("ann", noise(1))
    assert list((tmp_path / "data/artifacts").iterdir()) == []
    assert store.catalogue.totals() == (0, 0)
    assert "store" in store.problems
    store.recover()
    assert store.problems == {}


def test_forgetting_leaves_no_trace_on_disk(store, tmp_path):
    artifact = store.artifacts.put("ann", Original(b"hunter2", b"hunter2\n", 1, "terminal", "echo hunter2"))
    store.pins.claim({b"quoting": pin(b"1|hunter2", artifact.id), b"other": pin(b"kept")})
    store.forgetter.forget(artifact)
    assert [*store.forgetter.erase_remains([artifact.id])] == []
    assert store.pins.get([b"quoting", b"other"]) == {b"other": pin(b"kept")}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_ledger_with_the_first_schema_opens_whole(reopen, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(ledger_module, "MIGRATIONS", MIGRATIONS[:1])
        earlier = reopen()
        artifact = earlier.artifacts.put("ann", noise(1))
        earlier.ledger.write([("INSERT INTO pins VALUES (?, ?, 0)", (b"key", b'{"decision":"small"}'))])
    store = reopen()
    assert (store.artifacts.find("ann", artifact.id), store.pins.get([b"key"])) == (
        artifact,
        {b"key": ("small", "", "", b"")},
    )
    store.check_where_files_are()


def test_a_locked_ledgers_flood_of_call_records_pushes_no_pin_out(reopen, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(ledger_module, "_RECORDS_BYTES", 100_000)
    store = reopen()
    store.start()
    with locked_ledger(tmp_path / "data"):
        store.pins.replace({b"key": pin(b"value")})
        for number in range(100):
            store.calls.add([CallRecords(CallRecord(started=number, caller="ann"))])
    store.recover()
    kept = [call["started"] for call in reopen().reports.calls(100, {})]
    assert (kept[0], 5 < len(kept) < 50, store.ledger.has_gaps) == (99, True, False)
    assert reopen().pins.get([b"key"]) == {b"key": pin(b"value")}
    assert caplog.text.count("call records wait for the ledger") == 1


@pytest.mark.parametrize(
    "column", ["session", "run", "conversation", "lineage_trace", "parent_edge", "trace_id"]
)
def test_calls_are_found_by_any_of_their_ids_without_a_scan(store, monkeypatch, column):
    survey = store.ledger.survey
    monkeypatch.setattr(
        store.ledger,
        "survey",
        lambda sql, values: plan.extend(survey(f"EXPLAIN QUERY PLAN {sql}", values)) or [],
    )
    plan = []
    store.reports.calls(10, {column: "x"})
    assert any(f"({column}=?" in step["detail"] for step in plan), plan


def test_where_a_sync_stops_at_the_disks_cache_that_is_flushed_too(store, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _descriptor, command: asked.append(command))
    store.artifacts.put("ann", noise(1))
    assert (set(asked), store.ledger.query("PRAGMA fullfsync")) == ({51}, [(1,)])


def test_the_documented_backup_ends_while_calls_are_recorded(store, reopen, tmp_path):
    [sql] = re.findall(r'sqlite3 DATA/ledger.sqlite "([^"]+)"', (ROOT / "docs/scaling.md").read_text())
    store.pins.replace({b"%d" % number: pin(bytes(1000)) for number in range(1000)})
    with contextlib.closing(sqlite3.connect(tmp_path / "data/ledger.sqlite")) as reader:
        reader.set_progress_handler(
            lambda: store.calls.add([CallRecords(CallRecord(started=1, caller="ann"))]), 500
        )
        reader.execute(sql.replace("BACKUP", str(tmp_path)))
    with contextlib.closing(Store(tmp_path)) as copy:
        assert copy.ledger.query("SELECT count(*) FROM pins") == [(1000,)]
        assert len(store.reports.calls(99, {})) > len(copy.reports.calls(99, {}))


def test_clearing_away_old_unfinished_files_does_not_hold_the_other_names_in_memory(tmp_path):
    for name in (*(f"{number}.zst" for number in range(3000)), ".unfinished-new", ".unfinished-old"):
        (tmp_path / name).touch()
    for name in ("0.zst", ".unfinished-old"):
        os.utime(tmp_path / name, (1, 1))
    tracemalloc.start()
    try:
        Folder(tmp_path).remove_unfinished(before=2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100_000
    assert [path.name for path in tmp_path.glob(".*")] == [".unfinished-new"]
    assert (tmp_path / "0.zst").exists()
