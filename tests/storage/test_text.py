from hypothesis import given
from hypothesis import strategies as st

from storage.text import to_bytes, to_text

ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud83d\ude00"))


@given(ANY_TEXT, ANY_TEXT)
def test_a_stray_byte_spoils_nothing_but_itself(before, after):
    assert to_text(to_bytes(before) + b"\xff" + to_bytes(after)) == f"{before}\ufffd{after}"
