"""What a store promises, on a data folder and on PostgreSQL with S3 alike."""

import contextlib
import hashlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from storage.artifacts import originals as artifacts_module
from storage.artifacts.originals import Original
from storage.artifacts.retention import Retention
from storage.backends import sqlite
from storage.backends.location import Servers
from storage.errors import (
    CorruptArtifactError,
    LedgerError,
    NewerLedgerError,
    PrunedArtifactError,
    StoreError,
    UnknownArtifactError,
)
from storage.ledger import base as ledger_module
from storage.ledger.migrations import MIGRATIONS
from storage.store import Store
from storage.tables import expiry
from storage.tables.holds import LEASE_SECONDS, Use
from storage.tables.records import WARM_UP, BatchRecord, CallRecord, CallRecords, ResultRecord
from storage.tables.turns import RevisionSet
from storage.text import to_bytes, to_text
from tests.support.stored import noise, pin, plain

DAY = 86_400


def read(store, artifact_id, caller="ann", raw=False):
    with store.artifacts.open(store.artifacts.find(caller, artifact_id), raw=raw) as text:
        return text.read()


class Clock:
    now = 1000.0 * DAY

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["embedded", pytest.param("shared", marks=pytest.mark.shared)])
def reopen(request, tmp_path, clock, monkeypatch):
    """Each store that it gives stands for another process. Keywords are the retention's."""
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 60)  # so that no race here turns on the disk's speed
    servers = request.getfixturevalue("servers") if request.param == "shared" else Servers()
    with contextlib.ExitStack() as stack:
        yield lambda **limits: stack.enter_context(
            contextlib.closing(Store(tmp_path / "data", Retention(**limits), clock, servers))
        )


@pytest.fixture
def store(reopen):
    return reopen()


def at_once(work, *each):
    """`work` for each of these, all from the same moment."""
    barrier = threading.Barrier(len(each))

    def run(one):
        barrier.wait()
        return work(one)

    with ThreadPoolExecutor(len(each)) as threads:
        return list(threads.map(run, each))


def flip_a_byte(files, name):
    with files.open(name) as (read_at, size):
        content = bytearray(read_at(0, size))
    content[40] ^= 0xFF
    files.write({name: bytes(content)})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.text(st.characters() | st.sampled_from("\ud83c\udf0a\n\r\0")))
def test_any_text_round_trips(store, text):
    artifact = store.artifacts.put("ann", Original(to_bytes(text), to_bytes(text[::-1]), 1, text, text))
    assert to_text(read(store, artifact.id, raw=True)) == text
    assert to_text(read(store, artifact.id)) == text[::-1]


def test_the_same_content_is_stored_once_under_its_hash(store):
    with ThreadPoolExecutor(8) as threads:
        ids = {
            artifact.id
            for artifact in threads.map(lambda n: store.artifacts.put(f"c{n}", noise(1)), range(16))
        }
    assert ids == {"art_" + hashlib.sha256(noise(1).raw).hexdigest()[:16]}
    assert store.catalogue.totals()[0] == 1


def test_contents_whose_short_ids_collide_get_different_ids(store, monkeypatch):
    monkeypatch.setattr(artifacts_module, "_ID_DIGITS", (0, 16))
    first, second = (store.artifacts.put("ann", noise(seed)) for seed in (1, 2))
    assert (first.id, second.id) == ("art_", "art_" + second.sha256[:16])
    assert read(store, second.id) == noise(2).raw
    assert store.artifacts.put("ann", noise(2)).id == second.id


def test_only_supplying_the_bytes_grants_an_artifact(store):
    artifact = store.artifacts.put("ann", Original(b"secret", b"secret", 1, "terminal", "env"))
    assert store.artifacts.use("bob", [artifact.id]) == set()
    with pytest.raises(UnknownArtifactError):
        store.artifacts.find("bob", artifact.id)
    assert store.catalogue.newest("bob", 10) == []

    store.artifacts.put("bob", Original(b"secret", b"secret", 1, "web"))
    assert [store.artifacts.find(name, artifact.id).tool for name in ("ann", "bob")] == ["terminal", "web"]


def test_an_artifact_keeps_the_view_that_it_was_stored_with(store):
    artifact = store.artifacts.put("ann", Original(b"raw", b"old view", 1))
    store.artifacts.put("ann", Original(b"raw", b"new view", 2))
    assert read(store, artifact.id) == b"old view"


@pytest.mark.parametrize(
    "spoil",
    [flip_a_byte, lambda files, name: files.remove(name), lambda files, name: files.write({name: b""})],
)
def test_a_spoilt_artifact_is_reported_until_its_original_comes_again(store, spoil):
    artifact = store.artifacts.put("ann", noise(1))
    spoil(store.files, artifact.raw_file)
    for _ in range(2):
        with pytest.raises(CorruptArtifactError, match=f"{artifact.id} is corrupt"):
            read(store, artifact.id)
    assert store.artifacts.use("ann", [artifact.id]) == set()
    store.artifacts.put("ann", noise(1))
    store.artifacts.verify(artifact)
    assert read(store, artifact.id) == noise(1).raw


def test_nothing_expires_by_default(reopen, clock):
    store = reopen()
    artifact = store.artifacts.put("ann", noise(1))
    clock.now += 9999 * DAY
    store.sweep()
    assert read(store, artifact.id) == noise(1).raw


def test_retention_counts_from_the_last_use(reopen, clock):
    store = reopen(seconds=10 * DAY)
    idle, cited, fetched = (store.artifacts.put("ann", noise(seed)).id for seed in range(3))
    clock.now += 9 * DAY
    store.artifacts.use("ann", [cited])
    read(store, fetched)
    clock.now += 9 * DAY
    store.sweep()
    assert store.artifacts.use("ann", [idle, cited, fetched]) == {cited, fetched}
    assert not store.files.size(store.catalogue.under_any_grant(idle).raw_file)
    with pytest.raises(PrunedArtifactError):
        read(store, idle)


def test_a_full_store_refuses_rather_than_evict_what_is_live(reopen, clock):
    store = reopen(max_bytes=25_000)
    older = store.artifacts.put("ann", noise(1)).id
    clock.now += 3600
    newer = store.artifacts.put("ann", noise(2)).id
    with pytest.raises(StoreError, match="full"):
        store.artifacts.put("ann", noise(3))
    store.recover()
    assert "full" in store.problems["store"]

    clock.now += 2 * DAY
    third = store.artifacts.put("ann", noise(3)).id
    assert store.artifacts.use("ann", [older, newer, third]) == {newer, third}
    assert store.problems == {}


def test_writes_side_by_side_all_find_room_in_a_full_store(reopen, clock):
    store = reopen()
    for seed in range(50):
        store.artifacts.put("ann", noise(seed))
    clock.now += 2 * DAY
    full = reopen(max_bytes=(limit := store.catalogue.totals()[1]))
    at_once(lambda n: [full.artifacts.put("ann", noise(f"{n} {m}")) for m in range(5)], *range(8))
    assert 0.8 * limit < store.catalogue.totals()[1] <= limit


def test_a_write_to_a_full_store_reads_few_rows_however_many_there_are(reopen, clock, monkeypatch):
    store = reopen(max_bytes=3000 * 10_000)
    rows = [(f"art_{n:016x}", f"{n:064x}") for n in range(3000)]
    store.ledger.write(
        [("INSERT INTO artifacts VALUES (?, ?, 0, 1, 1, 1, 10000, 'live', 0)", row) for row in rows]
    )
    store.ledger.write([("INSERT INTO grants SELECT 'ann', id, '', '', 0 FROM artifacts", ())])
    store.sweep()
    scans, scan = [], store.ledger.scan
    monkeypatch.setattr(store.ledger, "scan", lambda *query: scans.append(found := scan(*query)) or found)
    for seed in range(10):
        store.artifacts.put("ann", noise(seed))
    assert [len(found) for found in scans] == [8] * 10
    assert 2998 <= store.catalogue.totals()[0] < 3000


def test_a_missing_file_is_noticed_by_the_next_requests_that_refer_to_it(store):
    artifacts = [store.artifacts.put("ann", noise(seed)) for seed in range(8)]
    ids = [artifact.id for artifact in artifacts]
    store.artifacts.use("ann", ids)
    store.files.remove(artifacts[5].raw_file)
    store.artifacts.use("ann", ids)
    assert store.artifacts.use("ann", ids) == set(ids) - {ids[5]}


def test_pruning_spares_an_artifact_that_was_used_meanwhile(reopen, clock, monkeypatch):
    store = reopen(seconds=DAY)
    artifact = store.artifacts.put("ann", noise(1))
    clock.now += 2 * DAY
    due = [*store.pruner.due(store.artifacts.retention)]
    store.artifacts.use("ann", [artifact.id])
    monkeypatch.setattr(store.pruner, "due", lambda _retention: due)
    assert store.pruner.prune(store.artifacts.retention) == (0, 0)
    assert read(store, artifact.id) == noise(1).raw


def test_a_later_migration_keeps_what_was_stored(reopen, monkeypatch):
    reopen().pins.claim({b"key": pin(b"value")})
    monkeypatch.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, ("ALTER TABLE pins ADD note TEXT",)))
    assert reopen().ledger.query("SELECT value, note FROM pins") == [(b"value", None)]


def test_a_failed_migration_changes_nothing(reopen, monkeypatch):
    reopen().start()
    with monkeypatch.context() as patched:
        patched.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, ("DROP TABLE pins", "NOT SQL")))
        with pytest.raises(LedgerError):
            reopen().catalogue.totals()
    assert reopen().ledger.query("SELECT count(*) FROM pins") == [(0,)]


def test_the_first_writer_wins_across_processes(reopen):
    reopen().start()
    stores = [reopen() for _ in range(6)]

    def claim(number):
        value = b"%d" % number
        return stores[number].pins.claim({b"key": pin(value)}).get(b"key", pin(value))

    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(claim, range(6)))) == 1


def test_any_number_of_pins_is_read_at_once(store):
    pins = {b"%d" % number: pin(b"v") for number in range(1200)}
    assert store.pins.claim(pins) == {}
    assert len(store.pins.get([*pins])) == 1200


def test_a_ledger_from_a_later_release_is_refused(reopen, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, ()))
        reopen().start()
    with pytest.raises(NewerLedgerError, match="upgrade Toolweir"):
        reopen().start()


def test_processes_that_start_together_migrate_once(reopen):
    stores = [reopen() for _ in range(6)]
    at_once(Store.start, *stores)
    assert [store.problems for store in stores] == [{}] * 6


def test_only_one_of_several_equal_claims_wins(reopen):
    reopen().start()
    stores = [reopen() for _ in range(4)]
    for key in (b"%d" % number for number in range(10)):
        lost = at_once(lambda store, key=key: store.pins.claim({key: pin(b"")}), *stores)
        assert lost.count({}) == 1


def test_any_range_of_a_large_artifact_is_exact(store):
    dice = random.Random(1)
    data = b"".join(dice.randbytes(40).hex().encode() + b"\n" for _ in range(80_000))
    with store.artifacts.open(store.artifacts.put("ann", plain(data))) as text:
        assert text.read() == data
        for start in dice.sample(range(len(data)), 20):
            end = start + dice.choice([1, 5000, 700_000])
            assert text.read(start, end) == data[start:end]
            assert text.line_start(start // 81 + 1) == start // 81 * 81


def test_pruning_beside_writes_never_loses_what_was_just_stored(reopen, clock):
    writer, *pruners = (reopen(seconds=DAY) for _ in range(3))
    ids = [writer.artifacts.put("ann", noise(seed)).id for seed in range(4)]
    for round_ in range(8):
        clock.now += 2 * DAY
        seeds = random.Random(round_).sample(range(4), 4)
        at_once(
            lambda store, seeds=seeds: (
                [store.artifacts.put("ann", noise(seed)) for seed in seeds]
                if store is writer
                else store.sweep()
            ),
            writer,
            *pruners,
        )
        assert [read(writer, id_) for id_ in ids] == [noise(seed).raw for seed in range(4)]


def test_a_pruner_with_an_old_list_spares_what_is_being_stored_again(reopen, clock, monkeypatch):
    writer, pruner = reopen(seconds=DAY), reopen(seconds=DAY)
    artifact = writer.artifacts.put("ann", noise(1))
    flip_a_byte(writer.files, artifact.raw_file)
    clock.now += 2 * DAY
    due, write = [*pruner.pruner.due(pruner.artifacts.retention)], writer.files.write
    monkeypatch.setattr(pruner.pruner, "due", lambda _retention: due)
    monkeypatch.setattr(writer.files, "write", lambda contents: (write(contents), pruner.sweep()))
    writer.artifacts.put("ann", noise(1))
    assert read(pruner, artifact.id) == noise(1).raw


def test_forgetting_reaches_every_process(reopen):
    store, other = reopen(), reopen()
    artifact = store.artifacts.put("ann", noise(1))
    store.pins.claim({b"quoting": pin(b"1|text", artifact.id), b"other": pin(b"kept")})
    assert other.pins.digests_of(artifact.id) == [pin(b"1|text", artifact.id)]
    other.forgetter.forget(artifact)
    assert store.pins.get([b"quoting", b"other"]) == {b"other": pin(b"kept")}
    assert (store.catalogue.newest(None, 9), store.files.size(artifact.raw_file)) == ([], 0)


def entry(started, caller="ann", tokens=10, **fields):
    call = CallRecord(
        started=started,
        caller=caller,
        upstream="local",
        outcome="ok",
        conversation=f"conv_{caller}",
        charged_tokens=tokens,
        context_tokens=tokens,
        **fields,
    )
    sizes = {"size": tokens, "shown_size": 1, "tokens": 1, "shown_tokens": 1}
    results = [
        ResultRecord(started=started, conversation=call.conversation, tool=tool, decision="small", **sizes)
        for tool in ("web", "Terminal")
    ]
    return CallRecords(call, results, {"web": 5, "unused": 7})


def test_totals_add_up_across_processes_whatever_their_order(reopen, clock):
    reopen().start()
    stores = [reopen() for _ in range(3)]

    def record(number):
        for _ in range(5):
            stores[number].calls.add([entry(clock.now, name) for name in "abcabc"[number : number + 3]])

    at_once(record, 0, 1, 2)
    for store in stores:
        store.recover()
    totals = [(row["caller"], row["calls"], row["charged_tokens"]) for row in reopen().reports.traffic()]
    assert totals == [(name, 15, 150) for name in "abc"]


def test_the_record_of_calls_reads_back(store, clock):
    odd = "\0\ud83c 100% ? $1 '"
    store.calls.add([entry(clock.now - 5 * DAY, tokens=30), entry(clock.now, model=odd, left_machine=True)])
    store.calls.add([entry(clock.now + 1, "Bob", 20, denied=True, status=403)])
    history = store.reports

    def callers(equal, **times):
        return [call["caller"] for call in history.calls(9, equal, **times)]

    assert callers({}) == ["Bob", "ann", "ann"]
    assert (
        callers({"denied": True}) == callers({"status": 403}) == callers({}, since=clock.now + 1) == ["Bob"]
    )
    assert (
        callers({"model": odd}) == callers({"left_machine": True}) == callers({}, until=clock.now) == ["ann"]
    )
    assert [(row["caller"], row["charged_tokens"]) for row in history.traffic()] == [("Bob", 20), ("ann", 40)]
    assert type(history.traffic()[0]["calls"]) is int
    assert [(row["tool"], row["largest"]) for row in history.tools(0, None, 9)] == [
        ("Terminal", 30),
        ("web", 30),
    ]
    assert history.unused_tools(0, "ann", 9) == [{"caller": "ann", "tool": "unused", "size": 7}]
    assert history.uses_of_offered_tools(0, None) == {"web": 3}
    assert [row["id"] for row in history.conversations(9)] == ["conv_Bob", "conv_ann"]
    assert [row["tool"] for row in history.conversation("conv_ann", 3)["results"]] == [
        "Terminal",
        "web",
        "Terminal",
    ]
    assert history.conversation_sizes(0, None, [50, 99])["tokens"] == {"p50": 20, "p99": 30}

    expiry.prune_records(store.ledger, clock.now - DAY)
    assert (callers({}), history.traffic(caller="ann")[0]["calls"]) == (["Bob", "ann"], 1)
    assert store.problems == {}


def batch_made(started, name):
    call = CallRecord(started=started, caller="ann", outcome="ok", conversation="conv", batches=1, rereads=2)
    batch = BatchRecord(id=name, created=started, occasion="idle", results=3, freed_tokens=40)
    return CallRecords(call, batches=[batch])


def warm_up(started, name, outcome, **tokens):
    fields = {
        "caller": "ann",
        "conversation": "conv",
        "operation": WARM_UP,
        "category": WARM_UP,
        "outcome": outcome,
    }
    return CallRecords(CallRecord(started=started, seconds=1.5, **fields, **tokens), warmed=[name])


def test_a_batch_and_its_warm_ups_add_up_whatever_their_order(reopen, clock):
    stores = [reopen() for _ in range(3)]
    for name, order in zip("abcdef", itertools.permutations(range(3)), strict=True):
        records = [
            batch_made(clock.now, name),
            warm_up(clock.now + 1, name, "cancelled"),
            warm_up(clock.now + 2, name, "ok", input_tokens=100, cached_tokens=30),
        ]
        for number in order:
            stores[number].calls.add([records[number]])
    stores[0].calls.add([warm_up(clock.now, "whose call goes on", "upstream_error")])

    reports = reopen().reports
    batches = [row | {"id": ""} for row in reports.batches("conv", 9)]
    assert batches == [batches[0] | {"started": clock.now, "hiding": "hidden", "warm_ups": 2}] * 6
    sums = {
        "results": 18,
        "freed_tokens": 240,
        "prefill_tokens": 0,
        "warm_up_seconds": 18,
        "warm_up_tokens": 420,
    }
    assert reports.batch_totals(0, "ann") == [{"hiding": "hidden", "batches": 6, **sums}]
    [day], conversation = reports.traffic(), reports.conversation("conv", 99)
    assert [day[name] for name in ("calls", "errors", "warm_ups", "rereads")] == [6, 0, 13, 12]
    assert [conversation[name] for name in ("calls", "batches", "rereads")] == [6, 6, 12]


def test_batches_are_pruned_with_their_days_totals(store, clock):
    store.calls.add([batch_made(clock.now - 1, "old"), batch_made(clock.now + 1, "kept")])
    store.calls.add([warm_up(clock.now - 1, "whose call was lost", "ok")])
    expiry.prune_records(store.ledger, clock.now + 2)
    assert store.ledger.query("SELECT id FROM batches") == [("kept",)]
    assert store.reports.traffic()[0]["batches"] == 1


def test_the_revisions_that_name_an_artifact_are_found(store, clock):
    artifact, entries = "art_" + "a" * 16, b'{"place":["stub","see art_aaaaaaaaaaaaaaaa"]}'
    store.revisions.replace({b"1": RevisionSet("conv", entries), b"2": RevisionSet("conv", b"{}")})
    store.calls.add([batch_made(clock.now, "a")])
    found = [store.reports.revisions_naming(artifact, caller, 9) for caller in (None, "ann", "Bob")]
    assert found == [[entries], [entries], []]


def test_evals_are_kept_exactly(store):
    record = {"id": "eval_1", "created": 5.0, "caller": "ann", "note": "\0\ud83c"}
    store.evals.add(record)
    store.evals.add(record | {"note": "again"})
    assert store.evals.newest() == store.evals.newest(caller="ann") == [store.evals.get("eval_1")] == [record]
    assert store.evals.get("\0") is None
    store.evals.forget("eval_1")
    assert store.evals.newest() == []


def test_holds_count_in_every_process_until_they_end_or_their_lease_does(reopen, clock):
    one, other, edge, began = reopen(), reopen(), ("ann", "local"), clock.now

    def use():
        def refuse(found, _now):
            raise LookupError(found)

        with pytest.raises(LookupError) as refusal:
            other.holds.take("never", edge, 1, refuse)
        return refusal.value.args[0]

    for hold, calls in (("ended", 1), ("renewed", 2), ("killed", 4)):
        one.holds.take(hold, edge, calls, lambda *_: None)
    one.holds.end("ended", edge, 30, keep_start=True)
    assert use() == Use(6, [began] * 7, 30)
    one.calls.add([entry(clock.now, tokens=30)])
    clock.now += LEASE_SECONDS - 1
    one.holds.renew(["renewed", "ended"])
    clock.now += 2
    assert use() == Use(2, [began] * 7, 30)
    clock.now += DAY
    assert use() == Use(0, [], 0)
