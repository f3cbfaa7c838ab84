import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.mcp.structured import schema_after_shortening, shrunk

TEXTS = st.builds(str.__mul__, st.text('a"\n\\é漢😀', max_size=4), st.sampled_from([1, 20, 60, 150, 2000]))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=3), inner, max_size=6),
    max_leaves=25,
)


def assert_same_shape(short, whole):
    assert type(short) is type(whole)
    if isinstance(whole, dict):
        assert list(short) == list(whole)
        for name in whole:
            assert_same_shape(short[name], whole[name])
    elif isinstance(whole, list):
        assert bool(whole) <= len(short) <= len(whole)
        for pair in zip(short, whole, strict=False):
            assert_same_shape(*pair)
    elif short != whole:
        assert len(short) < len(whole), "a maxLength that held must still hold"
        assert "art_1" in short


@given(VALUES, st.booleans(), st.sampled_from([None, 2]))
def test_shrinking_keeps_the_shape_and_says_so(value, escaped, indent):
    raw = json.dumps({"value": value}, ensure_ascii=escaped, indent=indent).encode()
    short = json.loads(shrunk(raw, "A digest of art_1. " * 40, "art_1"))
    assert_same_shape(short["value"], value)
    assert "A digest of art_1" in json.dumps(short)


def test_a_closed_schema_admits_the_note():
    schema = {"type": "object", "properties": {"levels": {"type": "array"}}, "additionalProperties": False}
    short = json.loads(shrunk(json.dumps({"levels": [*range(1200)]}).encode(), "See art_1.", "art_1"))
    assert (short["levels"], "cut short" in short["toolweir"]) == ([0, 1, 2], True)
    jsonschema.validate(short, json.loads(schema_after_shortening(json.dumps(schema).encode())))


@pytest.mark.parametrize(
    ("field", "survives"),
    [
        ({"type": "string", "maxLength": 5000}, True),
        ({"type": "string", "format": "date-time"}, True),
        ({"enum": ["open", "shut"]}, True),
        ({"type": "array", "minItems": 1}, True),
        ({"type": "array", "minItems": 5}, False),
        ({"type": "string", "format": "uri"}, False),
        ({"const": "terms " * 100}, False),
        ({"anyOf": [{"enum": ["short", "terms " * 100]}]}, False),
        ({"type": "object", "required": [f"field{n}" for n in range(201)]}, False),
    ],
)
def test_a_schema_is_kept_only_if_shrinking_cannot_break_it(field, survives):
    schema = {"type": "object", "properties": {"field": field}}
    raw = json.dumps(schema).encode()
    assert schema_after_shortening(raw) == (raw if survives else None)
