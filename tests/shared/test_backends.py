"""What only PostgreSQL and S3 do: ranged requests, wrong settings, and values that a server refuses."""

import contextlib
import os
import random
from pathlib import Path

import pytest

from storage.artifacts import originals
from storage.backends.location import Servers
from storage.ledger.base import TOTALS_LOCK
from storage.store import Store
from storage.tables.records import CallRecord, CallRecords
from tests.support.chat import BIG, big_log, chat, tool_turn
from tests.support.cli import assert_one_clear_line, toolweir
from tests.support.proxy import free_port
from tests.support.servers import ACCESS_KEY, PASSWORD, SECRET_KEY
from tests.support.stored import pin

pytestmark = pytest.mark.shared


def requests_of(proxy):
    """Fills with the method and the Range of each request to S3, and the size of its reply."""
    sent = []

    def note(model, http_response, context, **_):
        sent.append((model.name, context.get("range"), int(http_response.headers.get("Content-Length", 0))))

    events = proxy.server.store.files._client.meta.events
    events.register(
        "before-parameter-build.s3", lambda params, context, **_: context.update(range=params.get("Range"))
    )
    events.register("after-call.s3", note)
    return sent


async def test_a_range_read_fetches_only_the_index_and_its_frames(start, servers):
    dice, proxy = random.Random(1), await start(servers=servers)
    lines = [dice.randbytes(40).hex().encode() + b"\n" for _ in range(100_000)]
    path = (await proxy.fetch("/artifacts", "POST", data=b"".join(lines))).headers["Location"]
    sent = requests_of(proxy)
    assert (await proxy.fetch(f"{path}?lines=50001-50050")).data == b"".join(lines[50_000:50_050])
    assert [(name, span[:6]) for name, span, _ in sent] == [("GetObject", "bytes=")] * 2
    assert sum(size for *_, size in sent) < 90_000, "of 4 MB"
    assert not Path(proxy.data).exists()


async def test_a_replayed_history_asks_s3_for_only_four_of_its_artifacts(start, servers):
    proxy = await start(servers=servers)
    body = chat(*(message for seed in range(7) for message in tool_turn(big_log(seed))))
    await proxy.send(body)
    sent = requests_of(proxy)
    assert (await proxy.send(body)).status == 200
    assert [(name, span) for name, span, _ in sent] == [("GetObject", "bytes=-4096")] * 4


async def test_many_replays_ask_s3_no_more_than_their_ration(start, servers, monkeypatch):
    monkeypatch.setattr(originals, "_SECONDS_PER_LOOK", 3600)
    proxy, body = await start(servers=servers), chat(*tool_turn(BIG))
    await proxy.send(body)
    sent = requests_of(proxy)
    for _ in range(50):
        assert (await proxy.send(body)).status == 200
    assert 30 < len(sent) < 35


def test_a_write_that_the_server_refuses_holds_up_no_other(servers, tmp_path):
    with contextlib.closing(Store(tmp_path, servers=servers)) as store:
        store.calls.add([CallRecords(CallRecord(started=1, caller="ann", input_tokens=2**70))])
        store.pins.replace({b"key": pin(b"value")})
        assert store.ledger.query("SELECT value FROM pins") == [(b"value",)]
        assert (store.problems, store.ledger.failures) == ({}, 1)


def test_a_restart_of_postgres_between_two_calls_fails_neither(servers, postgres, tmp_path):
    with contextlib.closing(Store(tmp_path, servers=Servers(servers.ledger))) as store:
        store.pins.replace({b"key": pin(b"value")})
        with postgres.stopped():
            pass
        assert store.ledger.query("SELECT value FROM pins") == [(b"value",)]


@pytest.mark.parametrize(
    ("part", "right", "wrong", "cause"),
    [
        ("ledger", PASSWORD, "wrong-secret", "password authentication failed"),
        ("ledger", "/test_", "/other_", "does not exist"),
        ("ledger", "127.0.0.1:", "127.0.0.1:{free}/db?application_name=", "Connection refused"),
        ("ledger", PASSWORD, "wrong-secret%zz", "bad % escape"),
        ("ledger", PASSWORD, "wrong-secret%ff", "bad % escape"),
        ("ledger", PASSWORD, "wrong@wrong-secret", "%40"),
        ("ledger", "postgresql", "mysql", "expected postgresql://"),
        ("artifacts", "s3://toolweir", "s3://other", "no such bucket"),
        ("artifacts", "s3://", "s3://key:wrong-secret@", "expected s3://"),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY, "wrong-secret", "the secret key is wrong"),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY, "wrong-secret", "does not know the access key"),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY, "", "no credentials"),
        (
            "AWS_ENDPOINT_URL_S3",
            "127.0.0.1:",
            "u:wrong-secret@127.0.0.1:{free}/",
            "the connection to 127.0.0.1:",
        ),
    ],
)
def test_a_wrong_setting_fails_at_start_with_its_cause_and_no_secret(
    servers, tmp_path, part, right, wrong, cause
):
    given = {"ledger": servers.ledger, "artifacts": servers.artifacts, **os.environ}
    given[part] = given[part].replace(right, wrong.format(free=free_port()))
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        "version: 1\nupstreams: {local: {kind: model, url: 'http://127.0.0.1:1'}}\n"
        "storage: {ledger: '${ledger}', artifacts: '${artifacts}'}"
    )
    done = toolweir("serve", "--policy", policy, "--data", tmp_path, "--port", 0, "--workers", 2, env=given)
    assert_one_clear_line(done, cause)
    assert not any(secret in done.err for secret in ("wrong-secret", PASSWORD, SECRET_KEY, ACCESS_KEY))


async def test_no_secret_reaches_the_debug_log_or_an_admin_route(spawn, servers):
    proxy = await spawn("--ledger", servers.ledger, "--artifacts", servers.artifacts, "--log-level", "debug")
    await proxy.send(chat(*tool_turn(BIG)))
    said = [(await proxy.fetch(path)).data.decode() for path in ("/admin/live", "/admin/policy", "/metrics")]
    await proxy.kill()
    assert "ledger in postgresql://127.0.0.1" in proxy.log
    assert not any(secret in "".join([proxy.log, *said]) for secret in (PASSWORD, SECRET_KEY, ACCESS_KEY))


def test_a_replica_that_froze_with_a_lock_delays_call_records_but_no_pin(servers, tmp_path):
    frozen, store = (Store(tmp_path, servers=Servers(servers.ledger)) for _ in range(2))
    with contextlib.closing(frozen), contextlib.closing(store):
        frozen.pins.replace({b"theirs": pin(b"1")})
        with frozen.ledger.transaction(lock=TOTALS_LOCK):
            store.calls.add([CallRecords(CallRecord(started=1, caller="ann"))])
            assert "lock timeout" in store.problems["ledger"]
            store.pins.replace({b"ours": pin(b"2")})
            assert store.pins.get([b"theirs"]) | frozen.pins.get([b"ours"]) == {
                b"theirs": pin(b"1"),
                b"ours": pin(b"2"),
            }
        store.recover()
        assert (store.problems, len(frozen.reports.calls(9, {}))) == ({}, 1)


def test_a_ledger_that_a_later_release_migrates_shows_as_a_problem(servers, postgres, tmp_path):
    with contextlib.closing(Store(tmp_path, servers=Servers(servers.ledger))) as store:
        store.ledger.write([("INSERT INTO toolweir_schema VALUES (999)", ())])
        with postgres.stopped():
            pass
        store.recover()
        assert "a later release" in store.problems["ledger"]


def test_an_outage_shows_for_as_long_as_it_lasts_even_with_nothing_to_write(
    servers, postgres, minio, tmp_path
):
    with contextlib.closing(Store(tmp_path, servers=servers)) as store:
        store.start()
        with postgres.stopped(), minio.stopped():
            store.files.size("any")
            for _ in range(3):
                store.recover()
                assert set(store.problems) == {"ledger", "store"}
        store.recover()
        assert store.problems == {}
