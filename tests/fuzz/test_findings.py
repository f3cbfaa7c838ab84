"""Inputs that once broke a target, each as the edit to a seed that makes it."""

import re

import pytest

from tests.fuzz.targets import TARGETS

DIGITS = b"9" * 5000
DEEP = b"[" * 1010 + b"]" * 1010
TEXT = rb'"[^"]*"'


@pytest.mark.parametrize(
    ("target", "field", "old", "new"),
    [
        pytest.param("requests", b"store", b"false", DIGITS, id="digits in store"),
        pytest.param("requests", b"include_usage", b"true", DIGITS, id="digits in stream options"),
        pytest.param("requests", b"tool_call_id", TEXT, DIGITS, id="digits as a result's id"),
        pytest.param("replies", b"id", TEXT, b"[]", id="a list as a call's id"),
        pytest.param("replies", b"id", TEXT, b"{}", id="an object as a call's id"),
        pytest.param("replies", b"role", TEXT, DEEP[310:-310], id="too deep to assemble"),
        pytest.param("replies", b"id", TEXT, DEEP, id="too deep to write back"),
    ],
)
def test_a_finding_stays_mended(target, field, old, new):
    seeds = TARGETS[target].seeds()
    edited = {re.sub(b'"%b": %b' % (field, old), b'"%b": %b' % (field, new), seed) for seed in seeds}
    assert edited - set(seeds)
    for data in edited:
        TARGETS[target].check(data)
