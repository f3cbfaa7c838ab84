"""Interleaved conversations on one worker, or on two that share a ledger, with a model that repeats itself.

Each hidden round has a numbered thought in it, which tells whose it is. The window is so small that a few
results fill it.
"""

import contextlib
import json
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from storage.ledger import base as ledger_module
from storage.store import Store
from tests.support.chat import id_in
from tests.support.samples import notes
from tests.support.sessions import has_pointers, is_stub
from tests.support.stored import locked_ledger
from tests.support.talks import (
    LOGS,
    RUNS_MAKE,
    SAYS_DONE,
    Exchange,
    Talk,
    extends,
    impatient,
    reads,
    results_in,
    unreachable,
)

# Rules draw these names, so that a failure prints as a short script.
TEXTS = {"log 0": LOGS[0], "log 1": LOGS[1], "fine": "fine"}
TEXTS |= {f"notes {number}": notes(number, 9) for number in range(3)}
TEXTS |= {"more notes 0": f"{notes(0, 6)}\n{notes(3, 3)}"}
MESSAGES = {"runs make": RUNS_MAKE, "says done": SAYS_DONE}
WINDOW = 850

NUMBERS = st.integers(0, 5)
WORKERS = st.sampled_from([0, 1])
WORKER_COUNTS = st.sampled_from([2, 1])
WORDS = st.sampled_from(["Fix it.", "Go on."])
RESULTS = st.sampled_from([*TEXTS])
WORK = st.permutations(["notes 0", "more notes 0", "notes 1", "notes 2", "log 1"])
REPLIES = st.sampled_from([*MESSAGES])
READS = st.sampled_from([["log 0"], [], ["log 1"], ["log 0", "log 1"]])
FAULTS = st.sampled_from([locked_ledger, unreachable])
PAUSES = st.sampled_from([60, 0])
ORIGINS = st.tuples(
    st.sampled_from(["ann", "ann", "bob"]),
    st.sampled_from(["", "one", "two"]),
    st.sampled_from(["Be careful.", "Be quick."]),
    st.just(WINDOW),
)


@dataclass
class Delivery:
    talk: Talk
    exchange: Exchange
    dialogue: list
    store: Store


class Conversations(RuleBasedStateMachine):
    def __init__(self, happened):
        super().__init__()
        self.happened = happened
        self.cleanup, self.outage = contextlib.ExitStack(), contextlib.ExitStack()
        self.data = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.now, self.fault, self.has_failed = 0, None, False
        self.cleanup.enter_context(
            patch.object(ledger_module, "time", SimpleNamespace(monotonic=lambda: self.now))
        )
        self.cleanup.enter_context(impatient())
        self.talks, self.deliveries = [], []

    def teardown(self):
        self.outage.close()
        self.cleanup.close()

    @initialize(workers=WORKER_COUNTS, origin=ORIGINS, twins_origin=ORIGINS, worker=WORKERS, read=READS)
    def begin_with_a_hidden_round_and_a_twin(self, workers, origin, twins_origin, worker, read):
        self.workers = workers
        self.stores = [self.start_a_worker() for _ in range(workers)]
        self.begin(origin, "Fix it.", 0, [], "runs make")
        self.go_on(0, "", "log 0", 0, ["log 0"], "says done")
        self.repeat_as_a_twin(0, twins_origin, worker, read)

    @rule(origin=ORIGINS, words=WORDS, worker=WORKERS, read=READS, reply=REPLIES)
    def begin(self, origin, words, worker, read, reply):
        self.talks.append(Talk(*origin))
        self.ask(self.talks[-1], words, worker, read, MESSAGES[reply])

    @rule(which=NUMBERS, origin=ORIGINS, worker=WORKERS, read=READS)
    def repeat_as_a_twin(self, which, origin, worker, read):
        original = self.talk(which)
        self.talks.append(Talk(*origin))
        for exchange in original.exchanges:
            self.ask(self.talks[-1], exchange.said, worker, read, exchange.reply)

    @rule(which=NUMBERS, words=WORDS, result=RESULTS, worker=WORKERS, read=READS, reply=REPLIES)
    def go_on(self, which, words, result, worker, read, reply):
        talk = self.talk(which)
        said = TEXTS[result] if talk.exchanges[-1].reply == RUNS_MAKE else words
        self.ask(talk, said, worker, read, MESSAGES[reply])

    @rule(words=WORDS, result=RESULTS, worker=WORKERS, read=READS, reply=REPLIES)
    def go_on_in_step(self, **choices):
        """This keeps twins alike for longer than chance would."""
        for which in range(len(self.talks))[-3:]:
            self.go_on(which, **choices)

    @rule(which=NUMBERS, results=WORK, worker=WORKERS)
    def work_for_a_while(self, which, results, worker):
        """This repeats results and fills the window, with the workers taking turns."""
        for turn, result in enumerate(results):
            self.go_on(which, "Go on.", result, worker + turn, [], "runs make")

    @rule(which=NUMBERS, worker=WORKERS, read=READS, reply=REPLIES)
    def regenerate(self, which, worker, read, reply):
        talk = self.talk(which)
        dropped = talk.exchanges.pop()
        self.ask(talk, dropped.said, worker, read, MESSAGES[reply], dropped)

    @rule(which=NUMBERS, place=NUMBERS, worker=WORKERS, read=READS, reply=REPLIES)
    def edit_and_go_on_from_there(self, which, place, worker, read, reply):
        talk = self.talk(which)
        del talk.exchanges[user_message(talk, place) :]
        self.ask(talk, f"No, try way {len(self.deliveries)}.", worker, read, MESSAGES[reply])

    @rule(which=NUMBERS, place=NUMBERS, worker=WORKERS, read=READS)
    def edit_and_keep_the_rest(self, which, place, worker, read):
        """The model has seen nothing after the edit. The talk is a copy, and ends with this request."""
        original = self.talk(which)
        talk, edited = replace(original, exchanges=[*original.exchanges]), user_message(original, place)
        talk.exchanges[edited] = replace(talk.exchanges[edited], said=f"No, try way {len(self.deliveries)}.")
        said = "fine" if talk.exchanges[-1].reply == RUNS_MAKE else "Go on."
        self.ask(talk, said, worker, read, SAYS_DONE, unchanged=edited)

    @rule(worker=WORKERS)
    def restart(self, worker):
        worker %= self.workers
        # Writes that still wait would be lost, which only the log can tell: see docs/conversations.md.
        if not self.stores[worker].ledger.behind:
            self.stores[worker].close()
            self.stores[worker] = self.start_a_worker()

    @rule(fault=FAULTS, seconds=PAUSES)
    def fail_or_mend_the_ledger(self, fault, seconds):
        if self.fault:
            self.outage.close()
            for store in self.stores:
                store.recover()
            self.fault, self.now = None, self.now + seconds
        else:
            self.outage.enter_context(fault(self.data))
            self.fault, self.has_failed = fault, True

    @rule(
        which=NUMBERS, fault=FAULTS, seconds=PAUSES, workers=st.tuples(WORKERS, WORKERS, WORKERS), read=READS
    )
    def go_on_through_an_outage(self, which, fault, seconds, workers, read):
        """Two turns in it and one after, which the other rules seldom line up."""
        *during, after = workers
        if not self.fault:
            self.fail_or_mend_the_ledger(fault, seconds)
        for worker in during:
            self.go_on(which, "Go on.", "log 1", worker, read, "runs make")
        self.fail_or_mend_the_ledger(fault, seconds)
        self.go_on(which, "Go on.", "fine", after, [], "says done")

    def start_a_worker(self):
        store = self.cleanup.enter_context(contextlib.closing(Store(self.data)))
        store.ledger.is_shared = self.workers > 1
        store.start()
        return store

    def talk(self, which):
        return self.talks[which % len(self.talks)]

    def ask(self, talk, said, worker, read, reply, dropped=None, unchanged=None):
        """`dropped` is the exchange that this one replaces. `unchanged` is how many come before an edit."""
        store, past = self.stores[worker % self.workers], talk.exchanges[:unchanged]
        known = dropped.prompt if dropped else past[-1].seen if past else []
        is_ambiguous = any(is_same_origin(each.talk, talk) for each in self.look_alikes(talk, past))
        # In an outage a process that is alone has every turn in memory, unless it has restarted.
        is_remembered = not store.ledger.is_shared and unchanged is None
        is_remembered = is_remembered and all(self.writer_of(each) is store for each in past)
        may_break = is_ambiguous or (self.has_failed and not is_remembered)

        rounds = [reads(TEXTS[log], f"thought {len(self.deliveries)}") for log in read]
        exchange = talk.say(store, said, *rounds, reply)
        self.deliveries.append(Delivery(talk, exchange, dialogue_of(talk.exchanges), store))

        assert exchange.reply == reply
        assert ("aged" in exchange.breaks) == bool(exchange.batches)
        breaks = [each for each in exchange.breaks if each != "aged"]
        assert may_break or not breaks  # or counting every turn would pass
        if not breaks:
            assert thoughts_in(exchange.prompt) == thoughts_in(known)
            assert extends(without_results(exchange.prompt), without_results(known))
            assert exchange.batches or extends(exchange.prompt, known)
        self.assert_nothing_is_another_callers(talk.caller, exchange)
        self.assert_what_is_left_out_is_stored(talk.caller, exchange, store)

    def assert_what_is_left_out_is_stored(self, caller, exchange, store):
        stubs, folded = ([*filter(kind, results_in(exchange.prompt))] for kind in (is_stub, has_pointers))
        named = {id_in(each) for each in stubs + folded}
        assert set(store.artifacts.use(caller, [*named])) == named
        self.happened.update(
            batch=bool(exchange.batches),
            turn_after_a_batch=bool(stubs and not exchange.breaks),
            batch_in_an_outage=bool(exchange.batches and self.fault),
            pointer=bool(folded),
        )

    def assert_nothing_is_another_callers(self, caller, exchange):
        own = [each.exchange for each in self.deliveries if each.talk.caller == caller]
        others = [each.exchange for each in self.deliveries if each.talk.caller != caller]
        assert {self.deliveries[number].talk.caller for number in thoughts_in(exchange.prompt)} <= {caller}
        assert exchange.conversation not in {each.conversation for each in others}
        for number, log in enumerate(LOGS):  # The model asks for either, whoever has sent it.
            assert any(each.said == log for each in own) or f"part_{number}_" not in json.dumps(exchange.seen)

    def look_alikes(self, talk, past):
        """Other deliveries of the last of these replies, to the same caller after the same dialogue."""
        return [
            each
            for each in self.deliveries
            if (each.talk.caller, each.dialogue) == (talk.caller, dialogue_of(past))
            and each.exchange is not past[-1]
        ]

    def writer_of(self, exchange):
        return next(each.store for each in self.deliveries if each.exchange is exchange)


def user_message(talk, place):
    places = [number for number, each in enumerate(talk.exchanges) if each.said not in TEXTS.values()]
    return places[place % len(places)]


def dialogue_of(exchanges):
    return [(each.said, each.reply) for each in exchanges]


def without_results(prompt):
    return [each | {"content": ""} if "tool_call_id" in each else each for each in prompt]


def is_same_origin(one, other):
    return (one.session, one.system) == (other.session, other.system)


def thoughts_in(prompt):
    return [int(number) for number in re.findall(r"thought (\d+)", json.dumps(prompt))]


def test_conversations():
    happened = Counter()
    # Shrinking takes minutes here, and a failure is short enough as it is.
    chosen = settings(max_examples=16, stateful_step_count=15, phases=[Phase.generate])
    machine = seed(15)(
        lambda: Conversations(happened)
    )  # or each edit of this file would change what is tried
    run_state_machine_as_test(machine, settings=chosen)
    assert all(happened.values()), happened
