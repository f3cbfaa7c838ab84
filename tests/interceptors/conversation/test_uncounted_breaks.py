"""Where a prefix could change with no break counted."""

import contextlib

import pytest

from storage.store import Store
from tests.support.stored import locked_ledger
from tests.support.talks import LOGS, RUNS_MAKE, SAYS_DONE, Talk, extends, impatient, reads, unreachable


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start_a_worker(data):
    with impatient(), contextlib.ExitStack() as stack:

        def start_a_worker():
            store = stack.enter_context(contextlib.closing(Store(data)))
            store.ledger.is_shared = True
            store.start()
            return store

        yield start_a_worker


def with_a_round(store, thought, **origin):
    talk = Talk(**origin)
    talk.say(store, "Fix it.", RUNS_MAKE)
    talk.say(store, LOGS[0], reads(LOGS[0], thought), SAYS_DONE)
    return talk


def assert_goes_on_or_counts(talk, store):
    last, following = talk.exchanges[-1], talk.say(store, "Go on.")
    assert following.breaks or extends(following.prompt, last.seen)


def test_a_worker_that_knows_of_the_outage_takes_no_rounds_from_another_session(start_a_worker, data):
    first, second = start_a_worker(), start_a_worker()
    talk = with_a_round(first, "mine", session="one")
    with unreachable(data):
        with_a_round(second, "the twin's", session="two")
        following = talk.say(second, "Go on.")
    assert "the twin's" not in str(following.prompt)
    assert "ledger_failed" in following.breaks


def test_a_retry_after_an_outage_gets_the_prompt_that_the_model_read_during_it(start_a_worker, data):
    first, second = start_a_worker(), start_a_worker()
    talk = with_a_round(first, "mine")
    with unreachable(data):
        talk.say(second, "Go on.")
    second.recover()
    dropped, retry = talk.exchanges.pop(), talk.say(first, "Go on.")
    assert (dropped.breaks, "mine" in str(dropped.prompt)) == (["ledger_failed"], False)
    assert retry.prompt == dropped.prompt


def test_a_worker_that_learns_of_the_outage_too_late_counts_the_twins_rounds(start_a_worker, data):
    first, second = start_a_worker(), start_a_worker()
    with_a_round(first, "the twin's", session="two")
    with locked_ledger(data):
        assert_goes_on_or_counts(with_a_round(first, "mine", session="one"), second)


def test_a_twin_with_no_session_is_counted_while_the_ledger_cannot_be_read(start_a_worker, data):
    first, second = start_a_worker(), start_a_worker()
    talk = with_a_round(first, "mine")
    with unreachable(data):
        with_a_round(second, "the twin's")
        assert_goes_on_or_counts(talk, second)


def test_rounds_that_come_back_in_a_retry_on_another_worker_are_counted(start_a_worker, data):
    first, second = start_a_worker(), start_a_worker()
    talk = with_a_round(first, "mine")
    with unreachable(data):
        talk.say(second, "Go on.")
        dropped, retry = talk.exchanges.pop(), talk.say(first, "Go on.")
    assert retry.breaks or retry.prompt == dropped.prompt


def test_a_twin_behind_many_that_agree_is_counted(start_a_worker):
    store = start_a_worker()
    talk = with_a_round(store, "mine")
    for _ in range(8):
        with_a_round(store, "the usual")
    assert_goes_on_or_counts(talk, store)
