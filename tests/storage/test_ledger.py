import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage import ledger as ledger_module
from storage.artifacts import Original
from storage.errors import LedgerError, NewerLedgerError
from storage.migrations import MIGRATIONS
from storage.pins import Pin
from storage.recent import Recent
from storage.store import Store
from tests.support.stored import locked_ledger


@pytest.fixture
def reopen(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Store(tmp_path / "data")))


@pytest.fixture(autouse=True)
def _short_lock_wait(monkeypatch, request):
    if "locked" in request.node.name:
        monkeypatch.setattr(ledger_module, "_LOCK_WAIT_SECONDS", 0.01)


def test_a_new_ledger_is_migrated_and_in_wal_mode(store):
    assert store.ledger.query("PRAGMA user_version") == [(len(MIGRATIONS),)]
    assert store.ledger.query("PRAGMA journal_mode") == [("wal",)]


def test_a_later_migration_keeps_what_was_stored(reopen, monkeypatch):
    reopen().pins.claim([Pin(b"key", b"value")])
    monkeypatch.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, ("ALTER TABLE pins ADD note TEXT",)))
    assert reopen().ledger.query("SELECT value, note FROM pins") == [(b"value", None)]


def test_a_failed_migration_changes_nothing(reopen, monkeypatch):
    reopen().start()
    with monkeypatch.context() as patched:
        patched.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, ("DROP TABLE pins", "NOT SQL")))
        with pytest.raises(LedgerError):
            reopen().catalogue.totals()
    assert reopen().ledger.query("SELECT count(*) FROM pins") == [(0,)]


def test_a_ledger_from_a_later_release_is_refused(reopen, tmp_path):
    reopen().start()
    with contextlib.closing(sqlite3.connect(tmp_path / "data/ledger.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(NewerLedgerError, match="upgrade Toolweir"):
        reopen().start()


def test_the_first_writer_wins_across_processes(reopen):
    reopen().start()
    stores = [reopen() for _ in range(6)]

    def claim(number):
        value = b"%d" % number
        return stores[number].pins.claim([Pin(b"key", value)]).get(b"key", value)

    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(claim, range(6)))) == 1


def test_any_number_of_pins_is_read_at_once(store):
    pins = [Pin(b"%d" % number, b"v") for number in range(1200)]
    assert store.pins.claim(pins) == {}
    assert len(store.pins.get([pin.key for pin in pins])) == 1200


def test_writes_wait_in_memory_while_the_ledger_is_locked(reopen, tmp_path):
    store = reopen()
    store.start()
    with locked_ledger(tmp_path / "data"):
        artifact = store.artifacts.put("ann", Original(b"text", b"text", 1))
        assert store.pins.claim([Pin(b"key", b"first")]) == {}
        assert store.pins.claim([Pin(b"key", b"second")]) == {b"key": b"first"}
        assert store.artifacts.find("ann", artifact.id) == artifact
        assert "locked" in store.problems["ledger"]
    store.recover()
    assert store.problems == {}
    assert reopen().pins.get([b"key"]) == {b"key": b"first"}
    assert reopen().artifacts.find("ann", artifact.id) == artifact


def test_a_file_that_is_no_database_is_left_alone_until_recovery_and_memory_stands_in(reopen, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/ledger.sqlite").write_bytes(b"junk" * 2000)
    store = reopen()
    store.start()
    store.pins.replace([Pin(b"key", b"value")])
    assert store.pins.get([b"key"]) == {b"key": b"value"}
    assert not store.pins.complete
    assert (tmp_path / "data/ledger.sqlite").read_bytes() == b"junk" * 2000


def test_memory_drops_the_oldest_values_first():
    recent = Recent(5, len)
    for key, value in (("a", "xx"), ("b", "xx"), ("a", "xx"), ("c", "xx")):
        recent.put(key, value)
    assert [recent.get(key) for key in "abc"] == ["xx", None, "xx"]
