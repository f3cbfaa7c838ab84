"""What becomes of turns, hidden rounds and stubs: retention, forgetting, the upgrade to them, and a move."""

import contextlib
import json

import pytest

from interceptors.mcp.listing import Hint, ToolHints
from interceptors.outputs.shortener import Shortener
from interceptors.policy.outputs import OutputSettings
from interceptors.policy.ownership import Ownership, Resource
from interceptors.wire.keys import key
from storage.artifacts.retention import Retention
from storage.backends.location import Servers
from storage.ledger import base as ledger_module
from storage.ledger.migrations import MIGRATIONS
from storage.store import Store
from storage.tables import expiry
from storage.tables.pins import Receipt, UntrustedMark
from storage.tables.records import CallRecord, CallRecords
from storage.tables.upstream_facts import Owner, ToolHint
from storage.transfer import TABLES, Transfer
from tests.support.chat import WRAPPER, id_of
from tests.support.samples import notes
from tests.support.stored import pin
from tests.support.talks import LOGS, POLICY, RUNS_MAKE, SAYS_DONE, Talk, extends, reads, results_in

DAY = 86_400
NOW = 1000.0 * DAY
RECENT, LONG_AGO = NOW - 29 * DAY, NOW - 31 * DAY
SECRET_NOTES = f"the password is hunter_2\n{notes('secret', 20)}"


@pytest.fixture(params=["embedded", pytest.param("shared", marks=pytest.mark.shared)])
def reopen(request, tmp_path):
    """Each store that it gives stands for another process, and keeps what is unused for 30 days."""
    servers = request.getfixturevalue("servers") if request.param == "shared" else Servers()
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(
            contextlib.closing(Store(tmp_path / "data", Retention(seconds=30 * DAY), lambda: NOW, servers))
        )


def note_a_call(store, talk, when):
    """Retention tells by the record of calls whether a conversation has ended."""
    call = CallRecord(started=when, caller=talk.caller, conversation=talk.exchanges[-1].conversation)
    store.calls.add([CallRecords(call)])


def read_a_log(store, talk, log=LOGS[0], thought="Hm."):
    talk.say(store, "Fix it.", RUNS_MAKE)
    talk.say(store, log, reads(log, thought), SAYS_DONE)
    return talk


def conversations_in(store, table):
    return {name for (name,) in store.ledger.query(f"SELECT conversation FROM {table}")}


def assert_goes_on_unbroken(talk, store):
    last, following = talk.exchanges[-1], talk.say(store, "Go on.")
    assert following.breaks == []
    assert extends(following.prompt, last.seen)


def test_retention_prunes_ended_conversations_and_spares_all_of_a_live_one(reopen):
    store = reopen()
    ended, live = (read_a_log(store, Talk(session=name), thought=name) for name in ("ended", "live"))
    for talk, when in ((ended, LONG_AGO), (live, LONG_AGO), (live, RECENT)):
        note_a_call(store, talk, when)
    store.sweep()
    assert (
        conversations_in(store, "turns")
        == conversations_in(store, "rounds")
        == {live.exchanges[0].conversation}
    )
    assert store.ledger.query("SELECT count(*) FROM turns WHERE length(reply) > 0") == [(2,)]
    assert_goes_on_unbroken(live, reopen())


def test_retention_prunes_more_conversations_than_one_transaction_takes(reopen):
    store = reopen()
    for number in range(60):
        talk = Talk()
        talk.say(store, f"Job {number}.")
        note_a_call(store, talk, LONG_AGO)
    assert len(conversations_in(store, "turns")) == 60
    store.sweep()
    assert conversations_in(store, "turns") == set()


def test_retention_spares_the_rounds_of_a_conversation_that_went_on_under_a_new_session(reopen):
    store = reopen()
    talk = read_a_log(store, Talk(session="first"))
    note_a_call(store, talk, LONG_AGO)
    talk.session = "resumed"
    talk.say(store, "Where were we?")
    note_a_call(store, talk, RECENT)
    store.sweep()
    assert_goes_on_unbroken(talk, reopen())


def test_retention_spares_the_rounds_that_a_live_conversation_shares_with_an_ended_twin(reopen):
    store = reopen()
    live, ended = (read_a_log(store, Talk(session=name)) for name in ("live", "ended"))
    note_a_call(store, ended, LONG_AGO)
    live.say(store, "Where were we?")
    note_a_call(store, live, RECENT)
    store.sweep()
    assert_goes_on_unbroken(live, reopen())


def test_retention_leaves_no_note_of_what_pruned_rounds_quoted(reopen):
    store = reopen()
    note_a_call(store, read_a_log(store, Talk()), LONG_AGO)
    store.sweep()
    assert store.ledger.query("SELECT artifact FROM quotes") == []


def test_forgetting_an_artifact_removes_the_rounds_of_its_conversations_and_no_others(reopen):
    store, talk, other = reopen(), Talk(), Talk(session="other")
    read_a_log(store, talk, LOGS[0], "about the first")
    read_a_log(store, talk, LOGS[1], "it may repeat the first")
    read_a_log(store, other, LOGS[1], "elsewhere")
    reopen().forgetter.forget(store.artifacts.find("ann", id_of(LOGS[0])))
    [(kept,)] = store.ledger.query("SELECT entries FROM rounds")
    assert b"elsewhere" in kept

    following = talk.say(store, "Go on.")
    assert (following.breaks, "the first" in str(following.prompt)) == (["rounds_lost"], False)
    assert_goes_on_unbroken(talk, store)
    assert_goes_on_unbroken(other, store)


def test_a_round_keeps_an_artifact_from_another_conversation_in_use(reopen):
    store, talk = reopen(), Talk(session="later")
    read_a_log(store, Talk())
    talk.say(store, "What did that log say?", reads(LOGS[0], "Hm."), SAYS_DONE)
    store.ledger.write([("UPDATE artifacts SET last_used = ?", (LONG_AGO,))])
    talk.say(store, "And then?")
    store.sweep()
    assert_goes_on_unbroken(talk, store)


def age_some_notes(store, talk):
    """The first result names a secret, and is a stub now."""
    talk.say(store, "Fix it.", RUNS_MAKE)
    for result in (SECRET_NOTES, *(notes(number, 20) for number in range(3))):
        talk.say(store, result, RUNS_MAKE)
    talk.say(store, "fine")
    assert "hunter_2" in results_in(talk.exchanges[-1].prompt)[0] != SECRET_NOTES
    return talk


def test_retention_prunes_the_stubs_of_an_ended_conversation_and_spares_a_live_twins(reopen):
    store = reopen()
    live, ended = (age_some_notes(store, Talk(session=name, window=1300)) for name in ("live", "ended"))
    note_a_call(store, ended, LONG_AGO)
    live.say(store, "Where were we?")
    note_a_call(store, live, RECENT)
    store.sweep()
    assert_goes_on_unbroken(live, reopen())
    expiry.prune_records(store.ledger, NOW + DAY)
    assert store.ledger.query("SELECT key FROM revisions UNION SELECT key FROM quotes") == []


def test_a_stubs_artifact_that_was_lost_is_stored_again_from_the_request(reopen):
    store = reopen()
    talk = age_some_notes(store, Talk(window=1300))
    store.files.remove(store.artifacts.find("ann", id_of(SECRET_NOTES)).raw_file)
    talk.say(store, "Go on.", reads(SECRET_NOTES, "Hm."), SAYS_DONE)
    assert talk.exchanges[-1].breaks == []
    assert SECRET_NOTES.split("\n")[19] in results_in(talk.exchanges[-1].seen)[-1]


def test_pruning_takes_all_that_quotes_the_artifacts_and_the_conversation_can_still_go_on(reopen):
    store = reopen()
    talk = read_a_log(store, age_some_notes(store, Talk(window=1300)))
    store.pruner.prune(Retention(seconds=-DAY))
    quoting = "pins WHERE length(value) > 0", "rounds", "revisions", "quotes", "grants WHERE arguments != ''"
    assert [store.ledger.query(f"SELECT * FROM {rows}") for rows in quoting] == [[]] * 5
    assert "rounds_lost" in talk.say(store, "Go on.").breaks
    assert store.artifacts.find("ann", id_of(LOGS[0])).arguments == '{"command": "make"}'
    assert_goes_on_unbroken(talk, store)


def test_retention_leaves_nothing_of_a_conversation_that_has_ended(reopen):
    store = reopen()
    note_a_call(store, read_a_log(store, age_some_notes(store, Talk(window=1300))), LONG_AGO)
    store.ledger.write(
        [
            (f"UPDATE {table} = ?", (LONG_AGO,))
            for table in ("pins SET created", "deliveries SET created", "artifacts SET last_used")
        ]
    )
    store.sweep()
    left = [table for table in TABLES if store.ledger.query(f"SELECT 1 FROM {table}")]
    assert left == ["artifacts", "grants", "offers"]


def test_handles_go_after_30_days_whatever_the_retention(reopen):
    store = reopen()
    store.ledger.write(
        [("INSERT INTO handles VALUES (?, 'ann', ?)", row) for row in ((b"old", LONG_AGO), (b"new", RECENT))]
    )
    store.prune(Retention())
    assert store.handles.get([b"old", b"new"]).keys() == {b"new"}


def test_forgetting_an_artifact_removes_its_stub_and_the_break_is_counted(reopen):
    store = reopen()
    talk = age_some_notes(store, Talk(window=1300))
    reopen().forgetter.forget(store.artifacts.find("ann", id_of(SECRET_NOTES)))
    assert "hunter_2" not in str(store.ledger.query("SELECT entries FROM revisions"))
    assert "artifact_lost" in talk.say(store, "Go on.").breaks
    assert_goes_on_unbroken(talk, store)


@pytest.fixture
def upgraded(reopen, monkeypatch):
    """Gives a store over a ledger that had schema 2, with these pins in it. Their forms are a30a314's."""

    def upgraded(pins, quotes=()):
        with monkeypatch.context() as patched:
            patched.setattr(ledger_module, "MIGRATIONS", MIGRATIONS[:2])
            earlier = reopen()
            with earlier.ledger.transaction() as ledger:
                for name, value in pins.items():
                    ledger.execute("INSERT INTO pins VALUES (?, ?, ?)", (name, value, RECENT))
                for quote in quotes:
                    ledger.execute("INSERT INTO pin_sources VALUES (?, ?)", quote)
            earlier.close()
        return reopen()

    return upgraded


def compact(**fields):
    return json.dumps(fields, separators=(",", ":")).encode()


def test_the_upgrade_carries_receipts_and_untrusted_marks(upgraded):
    store = upgraded(
        {
            key("receipt", "ann", "call_1", "art_a"): compact(
                artifact_id="art_a", size=70_000, handler="log"
            ),
            key("receipt", "ann", "call_2", "art_b"): compact(artifact_id="art_b", size=13_000, handler=None),
            key("untrusted", "ann", "art_a"): WRAPPER.encode(),
        }
    )
    shortener = Shortener(store, "ann", OutputSettings())
    assert shortener.receipt_for("call_1", ["art_a"]) == Receipt("art_a", 70_000, "log")
    assert shortener.receipt_for("call_2", ["art_b"]) == Receipt("art_b", 13_000, "")
    assert [shortener.untrusted_opening(each) for each in ("art_a", "art_b")] == [WRAPPER, ""]
    assert not store.released.exists()


@pytest.mark.parametrize("caller", ["ann", "1"])
def test_the_upgrade_carries_owners_and_tool_hints(upgraded, caller):
    """A caller named 1 has the same value as the hint that a tool only reads."""
    store = upgraded(
        {
            key("owner", "tutor", "run", "run_1"): caller.encode(),
            key("owner", "tutor", "run usage", "run_1"): b"",
            key("read-only", caller, "files", "read"): b"1",
            key("read-only", caller, "files", "write"): b"",
        }
    )
    own, other = (Ownership(store, POLICY, name, "tutor") for name in (caller, "bob"))
    assert (own.owns(Resource.RUN, "run_1"), other.claim(Resource.RUN, "run_1")) == (True, False)
    assert [own.first_report_of_usage(run) for run in ("run_1", "run_2")] == [False, True]
    hints = ToolHints(store, caller, "files")
    assert [hints.has(tool, Hint.READ_ONLY) for tool in ("read", "write")] == [True, False]


def test_the_upgrade_sorts_any_number_of_pins_and_gets_past_a_damaged_one(upgraded):
    shown = {key(str(number)): f"digest {number}" for number in range(400)}
    old = {name: compact(decision="digested", artifact="art_a", shown=text) for name, text in shown.items()}
    store = upgraded(old | {key("damaged"): b'{"decision":"dig'})
    assert store.pins.get([*shown, key("damaged")]) == {
        name: pin(text.encode(), "art_a") for name, text in shown.items()
    }


def test_forgetting_an_artifact_removes_rounds_from_before_the_upgrade(upgraded):
    rounds = {b"quoting": b'[{"content":"20|secret"}]', b"other": b'[{"content":"kept"}]'}
    store = upgraded(rounds, [(id_of(LOGS[0]), b"quoting")])
    read_a_log(store, Talk())
    store.forgetter.forget(store.artifacts.find("ann", id_of(LOGS[0])))
    assert store.released.pins([*rounds]) == {b"other": rounds[b"other"]}


def test_what_was_left_of_conversations_by_the_upgrade_goes_once_all_of_it_is_old(upgraded):
    store = upgraded({b"newest": b"[]"})
    store.ledger.write([("INSERT INTO released_pins VALUES (?, ?, ?)", (b"oldest", b"[]", LONG_AGO))])
    store.sweep()
    assert store.released.pins([b"oldest", b"newest"]).keys() == {b"oldest", b"newest"}
    expiry.prune_records(store.ledger, RECENT + 1)
    assert not store.released.exists()


@pytest.mark.shared
def test_a_transfer_carries_conversations_and_every_kind_of_decision(store, servers, tmp_path):
    talk = read_a_log(store, Talk(session="one"))
    decisions = {
        "receipts": Receipt("art_a", 70_000, "log"),
        "untrusted_marks": UntrustedMark(WRAPPER.encode()),
        "owners": Owner("ann"),
        "tool_hints": ToolHint(True),
    }
    for table, row in decisions.items():
        getattr(store, table).replace({b"key": row})
    store.ledger.write([("INSERT INTO released_pins VALUES (?, ?, ?)", (b"key", b"[]", RECENT))])

    with contextlib.closing(Store(tmp_path / "elsewhere", servers=servers)) as target:
        first, again = Transfer(store, target), Transfer(store, target)
        for transfer in (first, again):
            transfer.copy_artifacts(lambda _size: None)
            transfer.copy_rows(lambda _count: None)
        assert (again.outcome.rows_copied, again.outcome.pins_that_differ) == (0, 0)
        assert {table: getattr(target, table).one(b"key") for table in decisions} == decisions
        assert target.released.pins([b"key"]) == {b"key": b"[]"}
        assert_goes_on_unbroken(talk, target)
        target.forgetter.forget(target.artifacts.find("ann", id_of(LOGS[0])))
        assert conversations_in(target, "rounds") == set()
