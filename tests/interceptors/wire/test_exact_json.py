import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.wire import exact_json

STRINGS = st.text(st.characters(codec="utf-8") | st.sampled_from('\ud83c"\\,:]}'), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(STRINGS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(STRINGS, VALUES, max_size=4), st.sampled_from([None, 2]))
def test_an_object_splits_and_joins_to_the_same_value_in_the_same_order(value, indent):
    joined = exact_json.join_members(exact_json.members(json.dumps(value, indent=indent).encode()))
    assert json.dumps(json.loads(joined)) == json.dumps(value)


@given(st.lists(VALUES, max_size=4))
def test_items_keep_their_bytes(values):
    assert exact_json.items(json.dumps(values).encode()) == [json.dumps(value).encode() for value in values]


@given(VALUES.filter(lambda value: "Infinity" not in json.dumps(value)))
def test_values_round_trip(value):
    assert exact_json.load(exact_json.dump(value)) == value
    assert exact_json.load(json.dumps(value).encode()) == value


@pytest.mark.parametrize("number", [b"1.10", b"1e2", b"1e999", b"NaN", b"-0", b"9" * 5000])
def test_numbers_keep_their_spelling(number):
    assert exact_json.members(b'{"n": %b}' % number) == {"n": number}


@pytest.mark.parametrize(
    "raw", [b"", b"{", b"[]", b'{"a"}', b'{"a":}', b'{"a":1,}', b"{1:2}", b'{"a":1}}', b'{"a",1}', b'{"a":{}']
)
def test_malformed_objects_are_refused(raw):
    with pytest.raises(ValueError):  # noqa: PT011
        exact_json.members(raw)


def test_endless_nesting_is_refused():
    with pytest.raises(ValueError, match="deeply"):
        exact_json.items(b"[" * 100_000 + b"]" * 100_000)


@pytest.mark.parametrize("length", [500, 20_000])
def test_dumped_json_takes_about_its_length_in_memory(length):
    value = {"content": "x" * length}
    tracemalloc.start()
    try:
        kept = [exact_json.dump(value) for _ in range(200)]
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken < 2 * sum(map(len, kept))
