import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.corpus import verdict_on
from tests.support.digest import digest_of
from tests.support.samples import PAIRS

FINDINGS = [
    "tests/test_a.py::test_sum FAILED [ 50%]",
    "tests/test_a.py::test_later SKIPPED (no network)",
    "E       assert 3 == 4",
    "Epoch 7: 100%|████| 500/500 [00:12<00:00, 40.1it/s, loss=nan]",
    "DEBUG connecting to port 5433",
    "warning: unused variable `depth`",
    "ok so the level is 3.2 m",
    "✓ row 12 has the total 41.50",
    "Downloading the survey failed twice",
    "--- FAIL: TestSum (0.00s)",
    "0.52s call     tests/test_a.py::test_slow",
    "",
]
NOISE = [
    "tests/test_{0}.py::test_{1} PASSED                  [ 10%]",
    "test_{1} (test_{0}.Gauges.test_{1}) ... ok",
    "test {0}::tests::{1} ... ok",
    "    --- PASS: Test{0}/{1} (0.00s)",
    "   Compiling {0}-{1} v1.0.3",
    "[ 42%] Building C object src/{0}/{1}.c.o",
    "Requirement already satisfied: {0} in ./site-packages (from {1}) (1.2)",
    "Unpacking lib{0}-{1} (1.2-3) ...",
]


@given(st.sampled_from(NOISE), st.lists(st.tuples(st.integers(0, 90), st.sampled_from(FINDINGS)), max_size=8))
def test_a_run_loses_its_noise_and_nothing_else_and_the_counts_are_true(noise, findings):
    lines = ["start", *(noise.format(*pair) for pair in PAIRS[:90]), "end"]
    for at, finding in findings:
        lines.insert(at + 1, finding)
    digest, handler = digest_of("\n".join(lines), 1)
    rest = iter(lines)
    for row in digest.split("\n")[1:]:
        if mark := re.fullmatch(r"\[(\d+) lines of (?:passing tests|progress) omitted\]", row):
            assert not {next(rest) for _ in range(int(mark[1]))} & set(FINDINGS)
        else:
            assert row == next(rest)
    assert (handler, list(rest)) == ("trim", [])


def test_a_test_that_the_user_named_is_shown_to_pass():
    lines = [NOISE[0].format("all", a + "_" + b) for a, b in PAIRS[:90]]
    digest, _ = digest_of(
        "\n".join(lines), 0, request="Run tests/test_all.py. Does test_basin_kelp pass now?"
    )
    assert re.findall(r"::(\w+) PASSED", digest) == ["test_basin_kelp"]


def test_output_keeps_the_line_that_says_whose_it_is():
    lines = [
        line for a, b in PAIRS[:60] for line in (f"=== RUN   Test{a}{b}", f"--- PASS: Test{a}{b} (0.00s)")
    ]
    lines[61:62] = ["    sum_test.go:9: got 3"]
    assert f"omitted]\n{lines[60]}\n{lines[61]}\n[" in digest_of("\n".join(lines), 1)[0]


def test_ticks_are_noise_only_where_a_runner_sums_up():
    ticks = "\n".join(f"  ✓ {a} has a total of {b}" for a, b in PAIRS[:90])
    assert verdict_on(ticks).decision == "small"
    assert "[90 lines of passing tests omitted]" in digest_of(f"{ticks}\n\n  90 passing (2s)")[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"trim_from": 12_001},
        {"mode": "reference"},
        {"protected": True},
        {"arguments": {"command": "cat CI.md"}},
    ],
    ids=str,
)
def test_trimming_can_be_ruled_out(settings):
    verdict = verdict_on("\n".join(NOISE[0].format(*pair) for pair in PAIRS[:90]), **settings)
    assert (verdict.decision, verdict.artifact_id) == ("small", None)


def test_a_saving_that_would_not_pay_for_the_note_is_not_made():
    lines = [*(NOISE[0].format(*pair) for pair in PAIRS[:5]), *(f"level of {a}: {b}" for a, b in PAIRS[:150])]
    assert verdict_on("\n".join(lines)).decision == "small"


def test_a_tick_that_a_failure_quotes_is_no_passing_test():
    quoted = ["  ● renders", "    Received:", *["      ✓ Payment accepted for the order"] * 5]
    lines = [*(f"PASS src/{a}/{b}.test.ts" for a, b in PAIRS[:90]), *quoted, "Tests: 1 failed, 90 passed"]
    assert "\n".join(quoted) in digest_of("\n".join(lines), 1)[0]
