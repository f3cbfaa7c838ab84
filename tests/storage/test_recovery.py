import contextlib
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage.artifacts.originals import Original
from storage.backends import sqlite_recovery
from tests.support.stored import overwrite, pin

PAGE = 4096
PINS = {b"key %d" % number: pin(b"<value %d>" % number * 20) for number in range(2000)}


@pytest.fixture
def ledger(reopen):
    """The file of a closed ledger that holds PINS."""
    store = reopen()
    store.pins.replace(PINS)
    store.close()
    return store.ledger.path


def wipe_page_with(ledger, pinned):
    """Returns the keys of the pins that were on it."""
    content = ledger.read_bytes()
    start = content.index(pinned.value) // PAGE * PAGE
    overwrite(ledger, start, b"\xff" * PAGE)
    return {key for key, value in PINS.items() if value.value in content[start : start + PAGE]}


def recovered(store):
    store.pins.get(list(PINS))
    assert "ledger" in store.problems
    store.recover()
    assert (store.problems, store.ledger.damage()) == ({}, None)
    return store


def test_only_the_rows_of_a_damaged_page_are_lost_and_the_file_is_kept(reopen, ledger):
    lost = wipe_page_with(ledger, PINS[b"key 700"]) | wipe_page_with(ledger, PINS[b"key 1999"])
    damaged = ledger.read_bytes()
    store = recovered(reopen())
    assert reopen().pins.get(list(PINS)) == {key: PINS[key] for key in PINS.keys() - lost}
    [aside] = store.ledger.set_aside
    assert (aside / "ledger.sqlite").read_bytes() == damaged
    assert (ledger.stat().st_mode & 0o777, aside.stat().st_mode & 0o777) == (0o600, 0o700)
    assert (store.ledger.problem, store.ledger.has_gaps) == (None, True)


def test_a_file_that_was_cut_short_gives_up_its_first_rows(reopen, ledger):
    content = ledger.read_bytes()
    in_order = sorted(PINS.items())  # as they were written
    ledger.write_bytes(content[: content.index(in_order[1500][1].value) // PAGE * PAGE])
    assert recovered(reopen()).pins.get(list(PINS)).items() >= set(in_order[:1400])


@pytest.mark.parametrize("seed", range(8))
def test_damage_anywhere_leaves_a_sound_ledger(reopen, ledger, seed):
    chance, content = random.Random(seed), bytearray(ledger.read_bytes())
    for page in chance.sample(range(len(content) // PAGE), 30):
        start = page * PAGE + chance.choice([0, 8, 2000])
        content[start : start + 1000] = chance.randbytes(1000)
    ledger.write_bytes(content)
    store = recovered(reopen())
    assert store.pins.claim({b"new": pin(b"value")}) == {}
    assert reopen().pins.get([b"new"]) == {b"new": pin(b"value")}


def test_those_who_notice_together_make_one_new_ledger_with_all_their_writes(reopen, ledger):
    wipe_page_with(ledger, PINS[b"key 700"])
    stores, together = [reopen() for _ in range(4)], threading.Barrier(4)

    def notice(number):
        stores[number].pins.get([b"key 700"])
        stores[number].pins.claim({b"%d" % number: pin(b"value")})
        together.wait()
        stores[number].ledger.repair()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(notice, range(4)))
    for store in stores:
        store.recover()
    assert [(store.problems, len(store.ledger.set_aside)) for store in stores] == [({}, 1)] * 4
    assert len(reopen().pins.get([b"0", b"1", b"2", b"3"])) == 4


def test_one_who_noticed_nothing_moves_to_the_new_ledger_and_fills_its_gaps(reopen, ledger):
    bystander = reopen()
    bystander.pins.get([b"key 700"])
    bystander.pins.replace({b"before": pin(b"value")})
    wipe_page_with(ledger, PINS[b"key 700"])
    recovered(reopen()).pins.replace({b"meanwhile": pin(b"value")})
    bystander.pins.replace({b"after": pin(b"value")})
    assert bystander.pins.get([b"meanwhile"]) == {b"meanwhile": pin(b"value")}
    bystander.recover()
    bystander.close()
    assert len(reopen().pins.get([b"before", b"meanwhile", b"after", b"key 700"])) == 4


def test_a_removed_ledger_is_made_again_from_memory_less_what_was_forgotten(reopen, ledger):
    store = reopen()
    kept, forgotten = (store.artifacts.put("ann", Original(text, text, 1)) for text in (b"a", b"b"))
    store.pins.replace({b"digest": pin(f"see {kept.id}".encode(), kept.id)})
    store.forgetter.forget(forgotten)
    ledger.unlink()
    store.recover()
    assert (store.problems, reopen().catalogue.newest("ann", 10)) == ({}, [kept])
    assert reopen().pins.digests_of(kept.id) == [pin(f"see {kept.id}".encode(), kept.id)]


@pytest.mark.parametrize("asked_for", ["pin", "grant"])
def test_memory_answers_the_very_read_that_finds_a_new_ledger(reopen, ledger, asked_for):
    store = reopen()
    artifact = store.artifacts.put("ann", Original(b"a", b"a", 1))
    store.pins.replace({b"key": pin(b"value")})
    ledger.unlink()
    reopen().start()
    if asked_for == "pin":
        assert store.pins.get([b"key"]) == {b"key": pin(b"value")}
    else:
        assert store.catalogue.granted("ann", [artifact.id]) == {artifact.id: artifact}


def test_a_new_ledger_is_filled_even_if_it_gets_the_removed_ones_inode(reopen, ledger):
    store = reopen()
    store.pins.replace({b"key": pin(b"value")})
    store.close()
    away = ledger.rename(ledger.with_name("away"))
    assert store.pins.get([b"key"]) == {b"key": pin(b"value")}
    away.write_bytes(b"")
    away.rename(ledger)
    reopen().start()
    store.recover()
    assert reopen().pins.get([b"key"]) == {b"key": pin(b"value")}


def test_a_rebuild_that_fails_changes_nothing_and_says_why(reopen, ledger, monkeypatch):
    def no_space(_path):
        raise OSError(28, "No space left on device")

    wipe_page_with(ledger, PINS[b"key 700"])
    damaged, store = ledger.read_bytes(), reopen()
    monkeypatch.setattr(sqlite_recovery, "sync", no_space)
    store.pins.get([b"key 700"])
    store.recover()
    assert "No space left" in store.problems["ledger"]
    assert (ledger.read_bytes(), list(ledger.parent.glob("*unfinished*"))) == (damaged, [])
    assert store.pins.get([b"key 1"]) == {b"key 1": PINS[b"key 1"]}


def test_a_later_releases_ledger_is_not_rebuilt(reopen, ledger):
    store = reopen()
    store.start()
    with contextlib.closing(sqlite3.connect(ledger)) as connection:
        connection.execute("PRAGMA user_version = 999")
    wipe_page_with(ledger, PINS[b"key 700"])
    store.pins.get([b"key 700"])
    store.recover()
    assert "later release" in store.problems["ledger"]
    assert sqlite_recovery.set_aside(ledger) == []
