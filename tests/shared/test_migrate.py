import asyncio
import contextlib
import json
import subprocess

import pytest

from storage import transfer
from storage.backends.location import Servers
from storage.errors import StoreError
from storage.store import Store
from storage.transfer import Transfer
from tests.support.chat import (
    BIG,
    assert_each_extends_the_last,
    big_log,
    calls,
    chat,
    converse,
    envelope,
    id_of,
    read_call,
    tool_turn,
    user,
)
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.reading import Reader, with_a_window
from tests.support.stored import artifact_files, noise

pytestmark = pytest.mark.shared


@pytest.fixture
def used(start, model, tmp_path):
    """Adds turns to a data folder."""

    async def use(name="data", seeds=range(3)):
        proxy, history = await start(data=tmp_path / name), []
        for seed in seeds:
            await converse(proxy, model, history, envelope(big_log(seed)))
        await proxy.send(chat(*history, user(";;eval too slow")))
        await proxy.stop()
        return history

    return use


@pytest.fixture
def flags(servers):
    return ["--ledger", servers.ledger, "--artifacts", servers.artifacts]


def contents(data, servers=Servers()):  # noqa: B008
    """Every table's rows, less the numbers that a ledger gives them."""
    with contextlib.closing(Store(data, servers=servers)) as store:
        return {
            table: sorted(
                repr(sorted((k, v) for k, v in row.items() if k != "rowid" and (table, k) != ("calls", "id")))
                for row in store.ledger.survey(f"SELECT * FROM {table}")
            )
            for table in transfer.TABLES
        }


def test_every_table_is_either_copied_or_known_to_be_left(store):
    tables = {name for (name,) in store.ledger.query("SELECT name FROM sqlite_master WHERE type = 'table'")}
    assert tables - set(transfer.TABLES) == {
        "holds",
        "spending",
        "tickets",
        "dispatches",
        "facts",
        "forgotten",
    }


async def test_a_conversation_goes_on_unchanged_after_the_move(used, start, model, servers, flags, tmp_path):
    history, data, policy = await used(), tmp_path / "data", tmp_path / "policy.yaml"
    storage = {"ledger": servers.ledger, "artifacts": servers.artifacts}
    policy.write_text(json.dumps({"version": 1, "callers": {"a": {"key": "${UNSET}"}}, "storage": storage}))
    done = toolweir("storage", "migrate", "--data", data, "--policy", policy)
    assert (done.returncode, done.err) == (0, "")
    assert "Copied and verified 3 artifacts" in done.out
    unused = {
        "receipts",
        "untrusted_marks",
        "owners",
        "handles",
        "tool_hints",
        "released_pins",
        "revisions",
        "batches",
    }
    assert {table for table, rows in contents(data).items() if not rows} <= unused
    assert contents(data, servers) == contents(data)
    assert "3 sound, 0 corrupt" in toolweir("artifacts", "verify", *flags).out
    assert toolweir("report", "--policy", policy).out == toolweir("report", "--data", data).out
    assert "too slow" in toolweir("evals", "list", *flags).out
    for command in (["artifacts", "verify"], ["serve", "--upstream", model.url, "--port", 0]):
        for wrong in ([], ["--artifacts", f"{servers.artifacts}-typo"]):
            done = toolweir(*command, "--data", tmp_path / "new", "--ledger", servers.ledger, *wrong)
            assert_one_clear_line(done, f"give --artifacts {servers.artifacts},")

    await converse(await start(data=tmp_path / "new", servers=servers, budget=2000), model, history, BIG)
    assert_each_extends_the_last(model.chats)


async def test_a_run_that_is_stopped_at_any_step_is_finished_by_the_next(
    used, servers, tmp_path, monkeypatch
):
    await used()
    monkeypatch.setattr(transfer, "_BATCH_ROWS", 2)
    data = tmp_path / "data"
    with (
        contextlib.closing(Store(data)) as source,
        contextlib.closing(Store(data, servers=servers)) as target,
    ):
        for steps in range(1000):
            left = iter(range(steps))
            with contextlib.suppress(StopIteration):
                copy = Transfer(source, target)
                copy.copy_artifacts(lambda _, left=left: next(left))
                copy.copy_rows(lambda _, left=left: next(left))
                break
    assert steps > 20
    assert contents(data, servers) == contents(data)


async def test_later_calls_and_other_stores_are_added_once(used, servers, flags, tmp_path):
    for name, seeds in (("one", [1]), ("two", [1, 2]), ("one", [3])):
        await used(name, seeds)
        for _ in range(2):
            done = await asyncio.to_thread(toolweir, "storage", "migrate", "--data", tmp_path / name, *flags)
        assert "verified 0 artifacts" in done.out
        assert "verified 0 rows" in done.out
    with contextlib.closing(Store(tmp_path, servers=servers)) as store:
        assert store.reports.traffic()[0]["calls"] == len(store.reports.calls(99, {})) == 7
        assert store.catalogue.totals()[0] == 3


async def test_a_second_run_brings_a_conversation_that_went_on_up_to_date(
    used, start, model, servers, flags, tmp_path
):
    history, data = await used(), tmp_path / "data"
    assert toolweir("storage", "migrate", "--data", data, *flags).returncode == 0
    proxy = await start()
    await converse(proxy, model, history, big_log(7))
    await proxy.stop()
    assert toolweir("storage", "migrate", "--data", data, *flags).returncode == 0
    assert contents(data, servers) == contents(data)


async def test_a_second_run_repeats_what_was_forgotten_since_the_first(used, flags, tmp_path):
    await used()
    secret, data = id_of(envelope(big_log(1))), tmp_path / "data"
    for command in (
        ["storage", "migrate", *flags],
        ["artifacts", "forget", secret],
        ["storage", "migrate", *flags],
    ):
        assert toolweir(*command, "--data", data).returncode == 0
    assert_one_clear_line(toolweir("artifacts", "show", secret, *flags), "no artifact")


async def test_batches_and_their_warm_ups_are_carried(network, servers, flags):
    await Reader(await with_a_window(network, warm=True).start()).end_a_turn_near_a_batch()
    await network.proxy.wait_for_metric("toolweir_warm_ups_total", 1)
    await network.proxy.stop()
    data = network.proxy.data
    assert toolweir("storage", "migrate", "--data", data, *flags).returncode == 0
    assert contents(data, servers) == contents(data)
    assert "\nHidden " in toolweir("report", *flags).out


async def test_a_damaged_artifact_is_named_and_the_rest_is_copied(used, flags, tmp_path):
    await used()
    artifact_files(tmp_path / "data")[0].write_bytes(b"junk")
    done = toolweir("storage", "migrate", "--data", tmp_path / "data", *flags)
    assert (done.returncode, done.out.count("Not copied: Artifact art_")) == (1, 1)
    assert "2 sound, 1 corrupt" in toolweir("artifacts", "verify", *flags).out


def test_a_copy_that_reads_back_wrong_stops_it(store, servers, tmp_path, monkeypatch):
    store.artifacts.put("ann", noise(1))
    with contextlib.closing(Store(tmp_path, servers=servers)) as target:
        write = target.files.write
        monkeypatch.setattr(target.files, "write", lambda files: write(dict.fromkeys(files, b"other")))
        with pytest.raises(StoreError, match="did not read back"):
            Transfer(store, target).copy_artifacts(print)
        assert target.catalogue.totals() == (0, 0)


@pytest.mark.parametrize("part", ["ledger", "artifacts"])
async def test_one_part_can_move_alone(used, start, servers, tmp_path, part):
    await used()
    url = getattr(servers, part)
    assert toolweir("storage", "migrate", "--data", tmp_path / "data", f"--{part}", url).returncode == 0
    for path in (
        artifact_files(tmp_path / "data") if part == "artifacts" else (tmp_path / "data").glob("ledger*")
    ):
        path.unlink()
    proxy = await start(servers=Servers(**{part: url}))
    assert (await proxy.fetch(f"/artifacts/{id_of(envelope(BIG))}")).data == BIG.encode()


async def test_the_documented_backup_restores_a_conversation(start, model, servers, postgres, tmp_path):
    history, dump, restored = [], tmp_path / "ledger.dump", postgres.new_database()
    await converse(await start(servers=servers), model, history, BIG)
    subprocess.run(
        [postgres.programs / "pg_dump", "--format=custom", f"--file={dump}", servers.ledger], check=True
    )
    subprocess.run([postgres.programs / "pg_restore", "--no-owner", f"--dbname={restored}", dump], check=True)
    proxy = await start(servers=Servers(restored, servers.artifacts), budget=2000)
    await converse(proxy, model, history, big_log(1))
    assert_each_extends_the_last(model.chats)
    assert (await proxy.fetch("/admin/calls")).status == (await proxy.fetch("/readyz")).status == 200


async def test_a_pin_that_was_replaced_between_two_runs_is_taken_from_the_side_that_served(
    start, model, servers, flags, tmp_path
):
    history = tool_turn(BIG)

    async def regenerate(line, **place):
        proxy = await start(**place)
        model.will(calls(read_call(BIG, line, line)), "The same words.")
        reply = await proxy.reply(chat(*history))
        await proxy.stop()
        return reply

    for line, place in ((1, {}), (2, {}), (3, {"servers": servers})):
        reply = await regenerate(line, **place)
        assert toolweir("storage", "migrate", "--data", tmp_path / "data", *flags).returncode == 0
        await (await start(servers=servers)).send(chat(*history, reply, user("Go on.")))
        assert_each_extends_the_last(model.chats[-2:])


async def test_the_ledger_can_follow_the_artifacts_later(used, start, model, servers, flags, tmp_path):
    await used()
    assert toolweir("storage", "migrate", "--data", tmp_path / "data", *flags[2:]).returncode == 0
    await converse(await start(servers=Servers(artifacts=servers.artifacts)), model, [], big_log(9))
    assert toolweir("storage", "migrate", "--data", tmp_path / "data", *flags).returncode == 0
    assert "4 sound, 0 corrupt" in toolweir("artifacts", "verify", *flags).out
