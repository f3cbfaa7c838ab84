import json
import os
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interceptors import digests
from interceptors.digests import thinning
from interceptors.digests.handlers import LOG_HANDLERS, diff
from interceptors.digests.roles import LineRole
from interceptors.digests.source import Frame, Source
from interceptors.digests.vocabulary import Vocabulary
from interceptors.wire.tool_names import ToolNames
from tests.support import corpus
from tests.support.chat import BIG, ERROR_LINE, envelope
from tests.support.digest import check_excerpts, digest_of, noise
from tests.support.proxy import ROOT
from tests.support.samples import PAIRS

CORPORA = sorted(path.parent for path in (ROOT / "tests/corpus").glob("*/cases.jsonl"))


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("folder", CORPORA, ids=lambda folder: folder.name)
def test_real_output_keeps_its_evidence_within_the_budget(folder, bare):
    cases = list(corpus.load(folder))
    shown = [case.verdict(bare).shown or case.result(bare) for case in cases]
    lost = [needle for case, text in zip(cases, shown, strict=True) for needle in case.missing_from(text)]
    assert len(lost) <= 0.06 * sum(len(case.needles) for case in cases), lost
    for case, text in zip(cases, shown, strict=True):
        wrapped = case.text.startswith("<untrusted")  # a wrapper is outside the budget
        assert len(text) <= 24_000 + 600 * wrapped


def test_output_is_the_same_under_any_hash_seed():
    program = (
        "import hashlib, sys; from tests.support import corpus\n"
        "shown = [case.verdict().shown for folder in sys.argv[1:] for case in corpus.load(folder)]\n"
        "print(len(shown), hashlib.sha256(ascii(shown).encode()).hexdigest())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program, *CORPORA], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    )
    assert first == second
    assert int(first.split()[0]) > 60


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("test_raises_error_on_failure ... ok", LineRole.PASS),
        ("tests/test_x.py::test_error[ValueError: bad] PASSED   [ 10%]", LineRole.PASS),
        ("  ✓ reports an error for a bad row (3 ms)", LineRole.PASS),
        ("--- PASS: TestFatalError (0.00s)", LineRole.PASS),
        ("[pass] No such file - should fail", LineRole.PASS),
        ("# FAIL:  0", LineRole.PASS),
        ("Compiling thiserror v1.0.0", LineRole.PLAIN),
        ("gcc -Werror=format -c src/error.c", LineRole.PLAIN),
        ("Received 5776130 of 5776130", LineRole.PLAIN),
        ("INFO retry failed, trying again", LineRole.MENTION),
        ("warning: unused import: `std::error::Error`", LineRole.WARNING),
        ("WARNING: the check said error: none", LineRole.WARNING),
        ("a.c:1:2: error: warning: is quoted here", LineRole.ERROR),
        ("ValueError: math domain error", LineRole.ERROR),
        ("run.sh: line 3: 812 Killed    python train.py", LineRole.ERROR),
        ("错误：找不到文件", LineRole.ERROR),
        ("curl: (7) Couldn't connect to server", LineRole.TROUBLE),
        ("Expected: 4", LineRole.DETAIL),
        ("not ok 7 - parses dates", LineRole.FAILURE),
        ("[fail] Whitespace collapse", LineRole.FAILURE),
        ("##[error]Process completed with exit code 2.", LineRole.EXIT),
        ("=== 12 passed, 0 failed in 3s ===", LineRole.GOOD_SUMMARY),
        ("=== 12 passed, 1 failed in 3s ===", LineRole.BAD_SUMMARY),
        ("  12 |     raise ValueError('error: x')", LineRole.CODE),
        ("\tat com.example.ErrorPage.render(ErrorPage.java:7)", LineRole.FRAME),
    ],
)
def test_roles(line, role):
    assert Vocabulary().role(line) is role


PIECES = [
    *(sign for handler in LOG_HANDLERS for sign in handler.signs if "\n" not in sign),
    *[
        "error: ",
        "FAILED ",
        "warning: ",
        "  at a.b(c.java:1)",
        "Traceback (most recent call last):",
        "1 failed",
    ],
    *["##[group]Run x", "##[error]x", "Post job cleanup.", "$ make", "[Pipeline] sh", "Finished: FAILURE"],
    *[
        "#7 ERROR",
        "@@ -1,2 +1,2 @@",
        "--- a/x",
        "+",
        "-",
        "a,b,1",
        '{"a": 1}',
        '- button "x" [ref=e1]',
        "# T",
    ],
    *["    ", "\t", '"', "\\", "é", "\ud83d", "\x00", "x" * 700, "src/a.py:1:", "rt=1", "99999999 ", "12|"],
]
LINES = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
PASSAGES = st.lists(
    st.tuples(st.lists(LINES, min_size=1, max_size=5), st.integers(1, 40)), min_size=1, max_size=8
)


@settings(max_examples=300)
@given(
    PASSAGES,
    st.integers(700, 8000),
    st.sampled_from(["terminal", "web_extract", "search_files", "session_search"]),
    st.sampled_from([None, 0, 1]),
    st.sampled_from([digests.of_log, digests.of_text, digests.of_diff]),
)
def test_any_text_fits_and_every_line_is_shown_as_it_is_or_marked(passages, room, tool, exit_code, make):
    lines = [line for passage, times in passages for line in passage * times]
    source = Source("\n".join(lines) + "\n", tool, {}, "why the button error", exit_code)

    def cost(text):
        return len(json.dumps(text)) - 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(digests.log, "exception", pytest.fail)
        digest = make(source, Frame("art_0123456789abcdef", ToolNames(), room, cost)).text
    assert cost(digest) <= room
    check_excerpts(digest, lines)
    start, end = map(int, re.search(r"start_line=(\d+), end_line=(\d+)", digest).groups())
    assert 1 <= start <= end <= len(lines)


def test_a_handler_that_fails_falls_back_to_the_general_engine(monkeypatch):
    monkeypatch.setattr(diff, "_edits", lambda _: 1 / 0)
    digest = digests.of_diff(Source(BIG), Frame("art_0123456789abcdef", ToolNames(), 6000))
    assert digest.handler == "general"
    assert ERROR_LINE in digest.text


@pytest.mark.parametrize("exit_code", [0, 2])
@pytest.mark.parametrize("odd", [3, 25])
def test_among_many_like_entries_the_few_of_another_kind_are_all_shown(odd, exit_code):
    names = [f"aws_queue.{a}_{b}" for a, b in PAIRS]
    doomed = random.Random(odd).sample(names, odd)
    lines = []
    for name in names:
        fate, sign = ("destroyed", "-") if name in doomed else ("updated in-place", "~")
        lines += [f"  # {name} will be {fate}", f'      {sign} name = "{name}"', "    }", ""]
    digest, _ = digest_of("\n".join([*lines, "Plan: 484 to change."]), exit_code)
    assert all(f"{name} will be destroyed" in digest for name in doomed)


def test_a_digest_uses_its_budget_only_when_it_has_more_to_show():
    assert len(digest_of("\n".join(noise(900)), 0)[0]) > 5000
    assert len(digest_of(BIG, 1)[0]) < 2000


def test_distinct_problems_come_before_repeats():
    repeated = [f"src/m{n}.c:{n}:1: error: 'x{n}' undeclared" for n in range(600)]
    others = ["a.c:1:1: error: stray token", "b.c:2:1: error: void value used", "c.c:3:1: error: bad cast"]
    digest, _ = digest_of("\n".join(repeated[:300] + others + repeated[300:]), 1, budget=1500)
    assert all(line in digest for line in [repeated[0], *others])
    assert re.search(r"\[59\d more like this\]", digest)


def test_a_cause_with_no_alarming_word_is_found_before_a_long_clean_up():
    clean_up = [f"removed 'stage/{name}.o'" for name in map(chr, range(0x4E00, 0x4F00))]
    digest, _ = digest_of("\n".join([*noise(400), "the tag v2 is behind main", *clean_up]), 1)
    assert "the tag v2 is behind main" in digest


def test_an_outlying_number_and_a_rare_line_are_shown():
    lines = [f"GET /item/{n} 200 took={20 + n % 7} ms" for n in range(900)]
    lines[300], lines[600] = "GET /item/300 200 took=9400 ms", "switching to the standby database"
    digest, _ = digest_of("\n".join(noise(200) + lines))
    assert lines[300] in digest
    assert lines[600] in digest


@pytest.mark.parametrize(
    ("request_text", "line"),
    [
        ("¿Qué pasó con las facturas?", "factura 81 archivada"),
        ("Что с накладными?", "накладная 81 отправлена"),
        ("请查一下发票的状态", "发票 81 已归档"),
    ],
)
def test_words_of_the_request_count_in_any_language(request_text, line):
    dice = random.Random(1)
    lines = [" ".join("".join(dice.choices("ghjklmnpq", k=6)) for _ in range(5)) for _ in range(800)]
    lines[400] = line
    assert line not in digest_of("\n".join(lines), 1)[0]
    assert line in digest_of("\n".join(lines), 1, request=request_text)[0]


def test_colours_progress_and_time_stamps_are_left_out():
    lines = [*noise(400), "10%\r50%\r\x1b[31merror:\x1b[0m disk quota reached", *noise(50)]
    digest, _ = digest_of("\n".join(f"2026-01-02T03:04:05.1234567Z {line}" for line in lines), 1)
    assert "\n401|error: disk quota reached\n" in digest
    assert "2026-01-02" not in digest


def test_where_folding_fits_everything_is_shown():
    different = [f"checked {word}" for word in ("intake", "weir", "sluice", "outfall")]
    digest, _ = digest_of("\n".join([*different[:2], *["waiting for the lock"] * 900, *different[2:]]))
    assert all(line in digest for line in different)
    assert "3|waiting for the lock\n[899 more like this]" in digest


def test_an_error_deep_in_one_line_of_2_mb_is_shown():
    digest, _ = digest_of("." * 1_500_000 + " FATAL: shard 7 is gone " + "." * 500_000, 1)
    assert "FATAL: shard 7 is gone" in digest


@pytest.mark.parametrize("seed", range(3))
def test_one_error_anywhere_in_a_huge_log_keeps_its_place_and_context(seed):
    lines = noise(4 * thinning.MAX_LINES)
    at = random.Random(seed).randrange(len(lines))
    lines[at:at] = ["KeyError: 'gauge'", '  File "app/read.py", line 3, in read']
    digest, _ = digest_of("\n".join(lines), 1)
    assert {at + 1, at + 2} <= set(check_excerpts(digest, lines))


@pytest.mark.parametrize(
    "text",
    [
        random.Random(1).randbytes(300_000).decode(errors="replace"),
        "[" * 100_000 + "]" * 100_000,
        "\n" * 99_999,
    ],
    ids=["binary", "deep", "blank"],
)
def test_junk_gets_a_digest(text):
    for result in (text, envelope(text)):
        verdict = corpus.verdict_on(result)
        assert verdict.decision == "digested"
        assert len(verdict.shown) <= 6000
