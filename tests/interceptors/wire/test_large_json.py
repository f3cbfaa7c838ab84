import json
from unittest import mock

import pytest

from interceptors.wire import exact_json, large_json
from storage.text import PIECE_SIZE
from tests.fuzz.outputs import small_pieces


def test_small_entries_are_read_in_batches():
    value = {f"key {n}": [n, "a,]"] for n in range(30_000)}
    raw = json.dumps(value).encode()
    with mock.patch.object(exact_json, "members", wraps=exact_json.members) as read:
        members = large_json.members(raw)
    assert list(members.items()) == list(exact_json.members(raw).items())
    assert max(len(call.args[0]) for call in read.call_args_list) <= PIECE_SIZE + 1


@pytest.mark.parametrize("raw", [b"[1,2,3,4,5,6,]", b"[1,2,3,,4,5,6]", b"[ ,1,2,3,4,5]", b"[1,2,3],[4,5,6]"])
@pytest.mark.parametrize("size", range(1, 12, 2))
def test_a_cut_does_not_hide_a_stray_comma(raw, size):
    with small_pieces(size), pytest.raises(ValueError, match=r"\w"):
        list(large_json.items(raw))


@pytest.mark.parametrize("escaped", [False, True])
def test_a_string_reads_the_same_wherever_it_is_cut(escaped):
    text = 'plain words 🦇🦇 é\\\\u0041"\n\\🦇 and 水水水 more'
    for size in range(1, 30):
        with small_pieces(size):
            assert large_json.text_of(json.dumps(text, ensure_ascii=escaped).encode()) == text
