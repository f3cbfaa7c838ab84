import re

import pytest

from tests.support import corpus
from tests.support.digest import digest_of, noise
from tests.support.proxy import ROOT
from tests.support.samples import prose

CASES = {
    case.id: case
    for name in ("tools", "runs-1", "runs-2")
    for case in corpus.load(ROOT / "tests/corpus" / name)
}
PASSING = [f"tests/test_{n}.py::test_error_{n}_fails_cleanly PASSED [ 10%]" for n in range(400)]


def step(command, *output):
    return [f"##[group]Run {command}", command, "shell: /usr/bin/bash -e {0}", "##[endgroup]", *output]


def github(*lines):
    return "\n".join(f"build\tTest\t2026-01-02T03:04:05.1234567Z {line}" for line in lines)


@pytest.mark.parametrize(
    ("case", "handler"),
    [
        ("o01_make_gcc", "compiler"),
        ("o03_cargo_build_ansi", "rustc"),
        ("o04_pytest_verbose", "pytest"),
        ("o06_pip_install", "pip"),
        ("o08_jest_ansi", "jest"),
        ("o09_ruff", "linter"),
        ("o10_git_diff", "diff"),
        ("o11_grep", "search_hits"),
        ("o13_r_glm_warning", "r"),
        ("o15_java_traces", "jvm_trace"),
        ("o16_npm_install", "npm"),
        ("o18_slurm", "slurm"),
        ("o19_gbif_minified", "data"),
        ("o20_csv_crlf", "data"),
        ("o21_snapshot_form", "browser_snapshot"),
        ("o23_web_spanish", "web_page"),
        ("o24_session_search", "session_search"),
        ("o25_jsonl_service", "general"),
        ("o26_search_files", "data"),
        ("d05_unittest", "unittest"),
        ("d06_mocha_azure", "numbered_failures"),
        ("h01", "go_test"),
        ("h03", "junit"),
        ("h09", "buildkit"),
        ("h11", "jest"),
    ],
)
def test_real_output_goes_to_its_handler_and_keeps_its_evidence(case, handler):
    verdict = CASES[case].verdict(data_budget=12_000)
    assert verdict.handler == handler
    assert not CASES[case].missing_from(verdict.shown)
    assert CASES[case].verdict(mode="reference").handler == "general"


def test_a_fetched_ci_log_shows_the_failed_step_though_the_command_exited_with_0():
    log = github(
        *step("pip install .", "WARNING: could not find a cache", *noise(700)),
        *step(
            "make check", "error: docs/api.md is out of date", "##[error]Process completed with exit code 2."
        ),
        "Post job cleanup.",
        "warning: unable to remove the key",
        *noise(200),
    )
    digest, _ = digest_of(log, 0)
    assert "the command's exit code was 0" in digest
    assert "[The log shows a step that failed, at lines 706-711.]\n[Job: build. Step: Test.]" in digest
    assert "710|error: docs/api.md is out of date" in digest
    assert "could not find a cache" not in digest
    assert "unable to remove" not in digest
    assert int(re.search(r"end_line=(\d+)", digest)[1]) <= 711


def test_the_cause_may_be_in_a_step_that_was_allowed_to_fail_or_that_prints_a_log():
    log = github(
        *step("pytest || true", "FAILED tests/test_a.py::test_sum - assert 3 == 4", "1 failed in 2s"),
        *step("./upload", *noise(300)),
        *step("test -e passed", "##[error]Process completed with exit code 1."),
        *step("cat server.log", *noise(100), "FATAL: role ci does not exist", *noise(100)),
    )
    digest, _ = digest_of(log, 0)
    assert "assert 3 == 4" in digest
    assert "role ci does not exist" in digest


@pytest.mark.parametrize("in_ci", [False, True])
def test_a_clean_run_reads_as_clean(in_ci):
    lines = ["= test session starts =", *PASSING, "===== 400 passed in 2.10s ====="]
    text = github(*step("pytest", *lines), "Post job cleanup.", *noise(99)) if in_ci else "\n".join(lines)
    digest, _ = digest_of(text, 0)
    assert "400 passed in 2.10s" in digest
    assert not re.search(r"(?i)error|fail", re.sub(r".*PASSED.*", "", digest))
    assert digest.count("PASSED") <= 4
    assert len(digest) < 1500


def test_no_outcome_is_stated_that_the_output_does_not_show():
    digest, _ = digest_of(github(*step("make", *noise(400))), 0)
    ours = [line for line in digest.split("\n") if line.startswith("[")]
    assert not re.search(r"(?i)succe|pass|fail|clean|\bok\b", "\n".join(ours))


def test_gradle_and_testthat_failures_keep_their_reasons():
    gradle = [f"> Task :module{name}:compileJava" for name in noise(300)]
    gradle[150:150] = [
        "LedgerTest > sums() FAILED",
        "    org.opentest4j.AssertionFailedError at LedgerTest.java:21",
    ]
    digest, _ = digest_of("\n".join([*gradle, "BUILD FAILED in 9s"]), 1)
    assert "sums() FAILED\n152|    org.opentest4j.AssertionFailedError at LedgerTest.java:21" in digest

    failure = ["── Failure ('test-a.R:3:3'): adds ──", "`x` not equal to 4.", "[ FAIL 1 | WARN 0 | PASS 80 ]"]
    digest, handler = digest_of("\n".join([*noise(200), *failure, *noise(200)]), 1)
    assert handler == "testthat"
    assert all(line in digest for line in failure)


def test_a_deep_traceback_shows_the_projects_frame_and_not_the_librarys():
    frames = [
        f'  File "/lib/python3/site-packages/{name[15:19]}.py", line 9, in go\n    go()' for name in noise(60)
    ]
    own = '  File "app/load.py", line 12, in load\n    rows = fetch()'
    trace = ["Traceback (most recent call last):", own, *frames, "pool.Exhausted: no free slot"]
    digest, _ = digest_of("\n".join([*noise(200), *trace, *noise(200)]), 1)
    assert "pool.Exhausted: no free slot" in digest
    assert "app/load.py" in digest
    assert digest.count("site-packages") <= 3


def test_a_line_of_links_that_ends_in_a_word_does_not_hang_a_pages_digest():
    lines = [prose(200), "[]()." * 300 + " otters"]
    digest, handler = digest_of("\n".join(lines), tool="web_extract", request="Where are the otters?")
    assert handler == "web_page"
    assert "otters" in digest


def test_a_passage_far_into_a_page_of_one_line_is_shown():
    page = "Nothing to see in this part. " * 30_000 + "The otters live upstream. " + "Nor here. " * 500
    digest, _ = digest_of(page, tool="web_extract", request="Where are the otters?")
    assert "The otters live upstream." in digest
