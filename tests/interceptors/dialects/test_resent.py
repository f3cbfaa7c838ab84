"""Whatever was sent before, a body must be read exactly as it would be on its own."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors import dialects
from interceptors.dialects import resent
from interceptors.dialects.resent import ResentHistories
from interceptors.wire.payload import read_payload
from tests.support.apis import APIS
from tests.support.chat import big_log, chat, tool_turn

CHAT = dialects.dialect_for("POST", "/v1/chat/completions")
TURNS = [tool_turn(big_log(seed)[:9000]) for seed in range(5)]


def body_of(turns, layout=None, **fields):
    entries = [entry for number in turns for entry in TURNS[number]]
    return json.dumps(chat(*entries, **fields), **(layout or {})).encode()


def read(histories, body, caller=""):
    found = histories.recognise(caller, CHAT, body)
    payload, history = found.read("")
    assert payload == read_payload(body)
    with contextlib.suppress(ValueError):
        request = CHAT.parse_request(payload.fields, history)
        assert request.history == CHAT.parse_request(payload.fields).history
        histories.keep(found, request.history)
    return found


def test_of_a_history_too_heavy_to_keep_only_the_end_is_parsed_again(monkeypatch):
    monkeypatch.setattr(resent, "_HEAVIEST_HISTORY", 200_000)
    histories, body = ResentHistories(), body_of([0, 1, 2, 3, 4] * 2)
    read(histories, body)
    assert all(0 < read(histories, body).unknown_bytes < len(body) / 4 for _ in range(3))


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_only_what_is_new_in_a_conversation_is_parsed(layout):
    histories = ResentHistories()
    read(histories, body_of([0], layout))
    for length in range(2, 30):
        turns = [number % 5 for number in range(length)]
        assert read(histories, body_of(turns, layout)).unknown_bytes < 11_000


def test_callers_share_nothing():
    histories, body = ResentHistories(), body_of([0, 1])
    read(histories, body, "emily")
    assert not read(histories, body, "tutor").known.entries


def test_conversations_with_one_system_prompt_do_not_displace_each_other():
    histories, bodies = ResentHistories(), [body_of([0, last, last, last]) for last in (1, 2, 3)]
    for body in bodies:
        read(histories, body)
    assert all(read(histories, body).unknown_bytes < 500 for body in bodies)


@pytest.mark.parametrize(
    "shape",
    [
        b'{"metadata": {"messages": %b}, "messages": []}',
        b'{"messages": %b, "messages": [{"role": "user"}]}',
        b'{"messages": %b, "Messages": 1}',
        b'[{"messages": %b}]',
        b'{"messages": %b',
        b'{"messages": %b, "t": NaN}',
        b'\xef\xbb\xbf{"messages": %b}',
    ],
)
def test_a_known_history_in_another_place_is_not_taken_for_the_bodys_own(shape):
    histories, body = ResentHistories(), body_of([0, 1])
    read(histories, body)
    for _ in range(2):
        read(histories, shape % read_payload(body).fields["messages"])
    read(histories, body)


@given(st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=4), st.floats(0, 1), st.binary(max_size=2))))
def test_any_run_of_edited_or_damaged_bodies_is_read_exactly(steps):
    histories = ResentHistories()
    for turns, place, inserted in steps[:5]:
        body = body_of([0, *turns])
        ends = [*range(len(body) - 400, len(body)), body.rfind(b"}, {") + 1]
        at = ends[int(place * (len(ends) - 1))]
        read(histories, body[:at] + inserted + body[at:])


@pytest.mark.parametrize("kind", APIS)
def test_each_dialect_makes_the_same_of_a_known_history(kind, model):
    api, histories = kind(model), ResentHistories()
    dialect, history = dialects.dialect_for("POST", api.path), [api.user("Go.")]
    for number in range(4):
        history += api.tool_turn(number, big_log(number))
        body = json.dumps(api.body(history)).encode()
        found = histories.recognise("", dialect, body)
        payload, resumed = found.read("")
        known, alone = (dialect.parse_request(payload.fields, each) for each in (resumed, None))
        assert (known.messages, bool(resumed)) == (alone.messages, number > 0)
        for request in (known, alone):
            for result in (result for message in request.messages for result in message.results):
                request.replace_result(result, f"digest {number // 2}")
        assert known.edited_body() == alone.edited_body()
        histories.keep(found, known.history)
