from functools import partial

from interceptors.policy.queueing import advance
from storage.tables.holds import LEASE_SECONDS
from storage.tables.tickets import Ticket, Tickets

ONE_SLOT = partial(advance, slots=1, queue=9, is_shared_out=False)


def test_a_process_keeps_its_slot_while_it_lives_and_loses_it_when_it_is_killed(store):
    now = 1000
    first, second = (Tickets(store.ledger, lambda: now) for _ in range(2))

    def served(process, name):
        line = process.exchange("server", [Ticket(name, "emily", now)], ONE_SLOT)
        return [each.id for each in line if each.is_served]

    for _ in range(4):
        now += LEASE_SECONDS / 2
        assert served(first, "a") == served(second, "b") == ["a"]
    now += LEASE_SECONDS
    assert served(second, "b") == ["b"]
    assert second.exchange("server", [], ONE_SLOT) == store.ledger.query("SELECT * FROM tickets") == []
