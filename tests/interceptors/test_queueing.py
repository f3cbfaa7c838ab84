from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from interceptors.policy.queueing import advance
from storage.tables.tickets import Ticket

CALLERS = ("emily", "otto", "tutor")
QUEUE = 8


@given(st.integers(1, 3), st.lists(st.sampled_from(CALLERS) | st.integers(0, 2), max_size=80))
def test_slots_are_never_overfull_or_idle_and_no_caller_is_passed_over_for_long(slots, events):
    """A name is a call that arrives, and a number is the slot whose call ends."""
    line, passed_by = [], {}
    for now, event in enumerate(events):
        served = [each for each in line if each.is_served]
        if isinstance(event, str):
            given_line = [*line, Ticket(str(now), event, now)]
        else:
            given_line = [each for each in line if each not in served[event : event + 1]]
        line = advance(given_line, slots, QUEUE, is_shared_out=True)
        waiting = sorted((each for each in line if not each.is_served), key=lambda each: each.arrived)
        begun = [each for each in line if each.is_served and each not in served]

        assert len(line) - len(waiting) == min(slots, len(line))
        assert {each.id for each in given_line} - {each.id for each in line} <= {str(now)}
        assert len(waiting) <= QUEUE
        assert max(Counter(each.caller for each in waiting).values(), default=0) <= 0.75 * QUEUE
        for caller in CALLERS:
            if first := next((each for each in waiting if each.caller == caller), None):
                assert not any(each.caller == caller and each.arrived > first.arrived for each in begun)
                passed_by.setdefault(first.id, Counter()).update(each.caller for each in begun)
                assert max(passed_by[first.id].values(), default=0) <= 2 + slots
