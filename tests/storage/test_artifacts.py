import contextlib
import errno
import hashlib
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from storage import artifacts as artifacts_module
from storage.artifacts import Original
from storage.errors import CorruptArtifactError, PrunedArtifactError, StoreError, UnknownArtifactError
from storage.pins import Pin
from storage.retention import Retention
from storage.store import Store
from storage.text import to_bytes, to_text
from tests.support.stored import artifact_files, damage

DAY = 86_400


def plain(data):
    return Original(data, data, 1)


def noise(seed):
    """Takes a little over 10,000 bytes on disk."""
    return plain(random.Random(seed).randbytes(10_000))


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


@pytest.fixture
def store_with(tmp_path, clock):
    with contextlib.ExitStack() as stack:
        yield lambda **limits: stack.enter_context(
            contextlib.closing(Store(tmp_path / "data", Retention(**limits), clock))
        )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.text(st.characters() | st.sampled_from("\ud83c\udf0a\n\r\0")))
def test_any_text_round_trips(store, text):
    artifact = store.artifacts.put("ann", Original(to_bytes(text), to_bytes(text[::-1]), 1, text, text))
    assert to_text(read(store, artifact.id, raw=True)) == text
    assert to_text(read(store, artifact.id)) == text[::-1]


def test_the_same_content_is_stored_once_under_its_hash(store, tmp_path):
    with ThreadPoolExecutor(8) as threads:
        ids = {
            artifact.id
            for artifact in threads.map(lambda n: store.artifacts.put(f"c{n}", noise(1)), range(16))
        }
    assert ids == {"art_" + hashlib.sha256(noise(1).raw).hexdigest()[:16]}
    assert len(list((tmp_path / "data/artifacts").iterdir())) == 1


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


@pytest.mark.parametrize("spoil", [damage, lambda data: artifact_files(data)[0].unlink()])
def test_a_spoilt_artifact_is_reported_until_its_original_comes_again(store, tmp_path, spoil):
    artifact = store.artifacts.put("ann", noise(1))
    spoil(tmp_path / "data")
    for _ in range(2):
        with pytest.raises(CorruptArtifactError, match=f"{artifact.id} is corrupt"):
            read(store, artifact.id)
    assert store.artifacts.use("ann", [artifact.id]) == set()
    store.artifacts.put("ann", noise(1))
    store.artifacts.verify(artifact)
    assert read(store, artifact.id) == noise(1).raw


def test_nothing_expires_by_default(store_with, clock):
    store = store_with()
    artifact = store.artifacts.put("ann", noise(1))
    clock.now += 9999 * DAY
    store.sweep()
    assert read(store, artifact.id) == noise(1).raw


def test_retention_counts_from_the_last_use(store_with, clock, tmp_path):
    store = store_with(seconds=10 * DAY)
    idle, cited, fetched = (store.artifacts.put("ann", noise(seed)).id for seed in range(3))
    clock.now += 9 * DAY
    store.artifacts.use("ann", [cited])
    read(store, fetched)
    clock.now += 9 * DAY
    store.sweep()
    assert store.artifacts.use("ann", [idle, cited, fetched]) == {cited, fetched}
    assert len(artifact_files(tmp_path / "data")) == 2
    with pytest.raises(PrunedArtifactError):
        read(store, idle)


def test_a_full_store_refuses_rather_than_evict_what_is_live(store_with, clock):
    store = store_with(max_bytes=25_000)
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


def test_pruning_spares_an_artifact_that_was_used_meanwhile(store_with, clock, monkeypatch):
    store = store_with(seconds=DAY)
    artifact = store.artifacts.put("ann", noise(1))
    clock.now += 2 * DAY
    due = store.pruner.due(store.artifacts.retention)
    store.artifacts.use("ann", [artifact.id])
    monkeypatch.setattr(store.pruner, "due", lambda _retention: due)
    assert store.pruner.prune(store.artifacts.retention) == []
    assert read(store, artifact.id) == noise(1).raw


def test_forgetting_leaves_no_trace_on_disk(store, tmp_path):
    artifact = store.artifacts.put("ann", Original(b"hunter2", b"hunter2\n", 1, "terminal", "echo hunter2"))
    store.pins.claim([Pin(b"quoting", b"1|hunter2", [artifact.id]), Pin(b"other", b"kept")])
    store.pruner.forget(artifact)
    assert store.pins.get([b"quoting", b"other"]) == {b"other": b"kept"}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
