import pytest

from interceptors.policy.brakes import Brakes
from interceptors.policy.model import RouteLimits
from interceptors.wire.errors import DenialError
from storage.tables.records import DAY

EDGE = ("emily", "broker")


def wait_at(brakes, limits):
    try:
        with brakes.hold(EDGE, limits):
            return 0
    except DenialError as error:
        return int(error.headers["Retry-After"])


def test_the_minute_slides_and_a_refused_call_does_not_count():
    now = [0]
    brakes, waits = Brakes(lambda: now[0]), []
    for now[0] in (0, 20, 30, 59, 60, 61, 80):
        waits.append(wait_at(brakes, RouteLimits(calls_per_minute=2)))
    assert waits == [0, 0, 30, 1, 0, 19, 0]


def test_the_days_tokens_come_back_at_midnight_utc():
    now = [DAY - 100]
    brakes, limits = Brakes(lambda: now[0]), RouteLimits(tokens_per_day=10)
    brakes.spend(EDGE, 10)
    assert wait_at(brakes, limits) == 100
    now[0] = DAY
    assert wait_at(brakes, limits) == 0


def test_a_call_that_fails_gives_its_place_back():
    brakes, limits = Brakes(), RouteLimits(concurrent_calls=1)
    with pytest.raises(ConnectionError), brakes.hold(EDGE, limits):
        raise ConnectionError
    assert wait_at(brakes, limits) == 0
