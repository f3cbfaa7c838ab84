import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.policy.lineage import Lineage, read_lineage
from interceptors.wire.errors import DenialError
from tests.support.policy import routing_block


@given(st.integers(0, 10**6), st.integers(1, 99), st.text(), st.sampled_from(["\n", "\r\n"]))
def test_a_block_reads_the_same_whatever_task_follows(hop, most, task, ending):
    text = routing_block(hop, most, task + routing_block(0)).replace("\n", ending)
    assert read_lineage(text) == Lineage("trace-1", f"edge-{hop}", "edge-0", hop, most)


def test_a_block_that_is_only_quoted_is_no_lineage():
    assert read_lineage(f"What does this mean?\n{routing_block(9)}") == Lineage()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("hop_count: 2", "hop_count: -1"),
        ("hop_count: 2", "hop_count: ２"),
        ("hop_count: 2", "hop_count: 2\nhop_count: 1"),
        ("hop_count: 2", ""),
        ("max_hops: 4", "max_hops: 1e9"),
        ("[/HERALD", "[END"),
    ],
)
def test_a_block_that_cannot_be_read_is_refused(old, new):
    with pytest.raises(DenialError):
        read_lineage(routing_block(2, 4).replace(old, new))
