import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.artifacts import search
from storage.artifacts.search import Position
from storage.errors import PatternError
from tests.support.stored import text_of


def hits(data, pattern, context=0, limit=1000, start=None):
    return search.search(text_of(data), search.compile_pattern(pattern), context, limit, start or Position())


def pages(text, pattern, limit):
    place = Position()
    while place:
        findings = search.search(text, search.compile_pattern(pattern), 0, limit, place)
        yield from findings.hits
        place = findings.resume


@given(
    st.lists(st.text("ab é", max_size=12), min_size=1, max_size=30),
    st.sampled_from(["a", "^b", "a$", "^$", "ab+", "é", "a[^b]*b", r"a\sb"]),
    st.integers(1, 4),
)
def test_paging_finds_the_lines_that_python_finds(lines, pattern, limit):
    text = text_of("".join(line + "\n" for line in lines).encode(), frame_size=7)
    expected = [(number, line) for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert [(hit.match.line, hit.match.text) for hit in pages(text, pattern, limit)] == expected


def test_line_numbers_hold_across_blocks():
    data = b"".join(b"line %d\n" % number for number in range(1, 60_001))
    found = hits(data, r"^line \d*0000$", context=1).hits
    assert [hit.match.line for hit in found] == list(range(10_000, 60_001, 10_000))
    assert [excerpt.text for excerpt in found[0].before + found[0].after] == ["line 9999", "line 10001"]
    assert found[-1].after == []


def test_every_match_in_one_enormous_line_is_found_once_with_its_offset():
    offsets = list(range(2_000, 400_000, 1_021))
    line = bytearray(b"." * 400_500)
    for offset in offsets:
        line[offset : offset + 6] = b"needle"
    found = list(pages(text_of(b"first\n" + bytes(line) + b"\nlast needle"), "needle", limit=50))
    assert [hit.place for hit in found] == [*(Position(2, offset) for offset in offsets), Position(3, 5)]
    assert all("needle" in hit.match.text and len(hit.match.text) <= search.LINE_BYTES for hit in found)


def test_anchors_do_not_hold_where_a_long_line_is_cut_into_pieces():
    assert [hit.place for hit in hits(b"x" * 200_000, "^x").hits] == [Position(1, 0)]
    assert [hit.place for hit in hits(b"x" * 200_000, "x$").hits] == [Position(1, 199_999)]


def test_an_excerpt_never_splits_a_character():
    [hit] = hits(("🌊" * 1000 + "!needle" + "🌊" * 1000).encode(), "needle").hits
    assert set(hit.match.text) == set("🌊!needle")


@pytest.mark.parametrize(("pattern", "lines"), [("error", [1, 2]), ("ERROR", [2]), (r"\Srror", [1, 2])])
def test_a_pattern_in_lower_case_matches_either_case(pattern, lines):
    assert [hit.match.line for hit in hits(b"error\nERROR\n", pattern).hits] == lines


def test_a_pattern_that_backtracks_elsewhere_finishes():
    assert hits(b"a" * 100_000 + b"!\n", "^(a+)+$") == search.Findings([], None)


def test_the_deadline_stops_a_search_where_it_can_go_on(monkeypatch):
    monkeypatch.setattr(search, "DEADLINE_SECONDS", -1)
    data = b"hay\n" * 50_000 + b"needle\n"
    assert hits(data, "needle").resume.line > 1
    assert [hit.match.line for hit in pages(text_of(data), "needle", 10)] == [50_001]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("", "1 to 1,000"),
        ("a" * 1001, "1 to 1,000"),
        ("f(", "missing"),
        (r"(a)\1", "RE2"),
        (".{999}" * 3, "complex"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(pattern, cause):
    with pytest.raises(PatternError, match=cause):
        search.compile_pattern(pattern)


@pytest.mark.parametrize("pattern", ["error: cannot", "gauge$", "^error"])
def test_a_line_is_found_as_a_digest_shows_it(pattern):
    data = b"\x1b[32mfine\x1b[0m\r\n" * 9000 + b"\x1b[1merror\x1b[0m: cannot find gauge\r\n"
    assert [hit.match.line for hit in hits(data, pattern).hits] == [9001]
