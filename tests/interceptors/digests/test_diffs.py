import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chat import envelope
from tests.support.corpus import verdict_on
from tests.support.digest import digest_of
from tests.support.samples import PAIRS, WORDS, diff_of

LINES = [f"{a} = {b}_{a}({b}, {n})" for n, (a, b) in enumerate(PAIRS * 2)]


@pytest.mark.parametrize("start", [0, 3000], ids=["whole", "its end"])
def test_a_diff_within_the_data_budget_goes_whole(start):
    diff = "\n".join(diff_of(f"app/{n}.py", LINES[n : n + 6], LINES[n + 9 : n + 16]) for n in range(40))
    assert verdict_on(envelope(diff[start:], 0), arguments={"command": "git diff"}).decision == "protected"


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(120, 480))
def test_a_larger_diff_names_every_file_with_true_counts_and_uses_its_room(seed, count):
    dice = random.Random(seed)
    sizes = {f"app/{a}/{b}.py": (dice.randrange(3, 9), dice.randrange(3, 9)) for a, b in PAIRS[:count]}
    lines = [*LINES, "-- a/comment", "++ b/comment"]
    parts = [
        diff_of(path, dice.sample(lines, old), dice.sample(lines, new)) for path, (old, new) in sizes.items()
    ]
    digest, _ = digest_of("\n".join(parts))
    removed, added = map(sum, zip(*sizes.values(), strict=True))
    assert f"[A diff that changes {count} files, +{added:,} -{removed:,}: " in digest
    assert all(f"{path} +{new} -{old}" in digest for path, (old, new) in sizes.items())
    assert 22_000 < len(digest) <= 24_000


def test_files_with_no_changed_line_are_named_too():
    others = [
        "diff --git a/old name.py b/new name.py\nsimilarity index 100%",
        "rename from old name.py\nrename to new name.py",
        "diff --git a/logo.png b/logo.png\ndeleted file mode 100644",
        "Binary files a/logo.png and /dev/null differ",
    ]
    digest, _ = digest_of("\n".join([diff_of("a.py", LINES, LINES[::-1]), *others]))
    assert "new name.py +0 -0 (renamed from old name.py); logo.png +0 -0 (deleted) (binary)]" in digest


def test_thousands_of_files_are_named_by_folder():
    paths = [f"packages/survey/{a}/{b}{n}.py" for a, b in PAIRS for n in range(3)]
    digest, _ = digest_of("\n".join(diff_of(path, ["a"], ["b"]) for path in paths))
    assert all(f"packages/survey/{word}/{{anchor0.py, anchor1.py" in digest for word in WORDS)


@pytest.mark.parametrize(
    ("end", "said"), [("\r", "the line ending, LF to CRLF"), ("  ", "trailing white space")]
)
def test_a_change_at_the_ends_of_lines_is_told(end, said):
    digest, _ = digest_of(diff_of("rates.py", LINES, [*(line + end for line in LINES[:-1]), "other"]))
    assert f"(967 of the lines change only in {said})" in digest


def test_a_repeated_edit_is_shown_once_and_the_odd_edit_with_its_file():
    edits = [diff_of(f"{a}{b}.py", ["import oldname"], ["import newname"]) for a, b in PAIRS]
    edits[99] = diff_of("auth.py", ["verify = True"], ["verify = False"])
    digest, _ = digest_of("\n".join([*edits, "484 files would be reformatted"]))
    assert re.search(r"\+\+\+ b/auth.py\n.*\n.*-verify = True\n.*\+verify = False", digest)
    assert digest.count("+import newname") <= 2
    assert "484 files would be reformatted" in digest


def test_a_diff_with_a_test_run_after_it_goes_whole():
    run = "\n".join(f"tests/test_{a}.py::test_{b} PASSED" for a, b in PAIRS[:200])
    assert verdict_on(f"{diff_of('a.py', LINES[:150], LINES[150:300])}\n{run}").decision == "protected"


@pytest.mark.parametrize("line", ["\x1b[1m{}\x1b[m", "| {}"], ids=["coloured", "in a graph"])
def test_a_decorated_diff_names_its_files(line):
    diff = "\n".join(diff_of(f"app/{a}/{b}.py", [a], [b]) for a, b in PAIRS)
    digest, _ = digest_of("\n".join(map(line.format, diff.split("\n"))))
    assert "A diff that changes 484 files, +484 -484" in digest
