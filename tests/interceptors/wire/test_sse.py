import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.wire import sse
from interceptors.wire.errors import ProxyError


def split(pieces, limit=10_000):
    splitter = sse.Splitter(limit)
    return [event for piece in pieces for event in splitter.feed(piece)], splitter.rest()


@given(
    st.lists(st.lists(st.text("ab: é\u2028", max_size=6), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 200)),
)
def test_events_are_the_same_wherever_the_stream_is_cut(events, line_end, cuts):
    raws = ["".join(f"data: {line}{line_end}" for line in lines) + line_end for lines in events]
    stream = "".join(raws).encode()
    points = [0, *sorted(cuts), len(stream) + 200]
    found, rest = split(stream[start:end] for start, end in itertools.pairwise(points))
    assert [event.raw.decode() for event in found] == raws
    assert [event.data.decode() for event in found] == ["\n".join(lines) for lines in events]
    assert rest.raw == b""


@given(st.lists(st.sampled_from([b"\r", b"\n", b"x", b"data:"])))
def test_no_byte_is_lost_whatever_arrives(pieces):
    found, rest = split(pieces)
    assert b"".join(event.raw for event in [*found, rest]) == b"".join(pieces)


def test_a_comment_has_no_data():
    assert sse.Event(b": ping\n\n").data is None


def test_new_data_keeps_the_other_fields():
    assert sse.Event(b"id: 7\r\ndata:a\r\ndata:b\r\n\r\n").with_data(b"c") == b"id: 7\ndata: c\n\n"


def test_an_endless_event_is_refused():
    with pytest.raises(ProxyError, match="more than 100 bytes"):
        split([b"data: ", *[b"x" * 10] * 11], limit=100)


@given(st.lists(st.integers(0, 120), max_size=6), st.booleans())
def test_keepalives_are_no_activity_wherever_they_are_cut(cuts, with_news):
    stream = b": data: not news, however long this comment runs\r\n\r\n"
    stream += b'event: ping\ndata: {"type": "ping"}\n\ndata:\n\n'
    stream += b'data: {"a": 1}\n\n' * with_news
    places, activity = [0, *sorted(cuts), len(stream)], sse.Activity()
    assert sum(activity.shows_in(stream[start:end]) for start, end in itertools.pairwise(places)) == with_news
