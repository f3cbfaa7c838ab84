import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.corpus import verdict_on
from tests.support.digest import digest_of
from tests.support.samples import PAIRS, WORDS

_OMITTED = re.compile(r"(.*) \[([\d,]+) of ([\d,]+) lines omitted\]")
_GAP = re.compile(r"\[lines? (\d+)(?:-(\d+))? omitted\]")


def restored(digest, joint):
    """The lines that a digest shows, each with its prefix again, and how many it accounts for in all."""
    rows = digest.rpartition("[In order:]\n")[2].split("\n")
    rows = [row for row in rows if not re.match(r"\[toolweir\]|\[[\d,]+ hits? in", row)]
    lines, missing, prefix = [], 0, ""
    for row, following in zip(rows, [*rows[1:], ""], strict=True):
        if gap := _GAP.fullmatch(row):
            assert int(gap[1]) == len(lines) + missing + 1
            missing += int(gap[2] or gap[1]) - int(gap[1]) + 1
        elif group := _OMITTED.fullmatch(row):
            prefix, missing = group[1], missing + int(group[2].replace(",", ""))
        elif row.startswith("  "):
            lines.append(prefix + joint + row[2:])
        elif following.startswith("  "):
            prefix = row
        else:
            lines.append(row)
    return lines, len(lines) + missing


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.integers(6, 80),
    st.sampled_from(
        ["src/deep/folder/{}.py", "C:\\Program Files\\port\\{}.cs", "./lib/a-1-b/tools/{}-2-x.js"]
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(2000, 30_000),
)
def test_hits_keep_their_files_and_numbers_and_the_counts_are_true(seed, files, pattern, ending, room):
    dice = random.Random(seed)
    hits = [
        f"{pattern.format(a + b)}:{number * 7}:{dice.choice(WORDS)} = retry(at: 12:30:{number})"
        for a, b in PAIRS[:files]
        for number in range(1, dice.randrange(12, 30))
    ]
    digest, handler = digest_of(ending.join(hits), threshold=1000, data_budget=room)
    lines, total = restored(digest, ":")
    assert (handler, total) == ("search_hits", len(hits))
    assert f"[{len(hits):,} hits in {files} files]" in digest
    assert lines == [hit for hit in hits if hit in set(lines)]
    assert lines == hits or 0.8 * room < len(digest) <= room


def test_past_the_budget_every_file_is_named_and_definitions_come_first():
    hits = [f"src/{a}/{b}.py:{n}:    total += weigh({a}, {n})" for a, b in PAIRS[:200] for n in range(1, 20)]
    hits[2010] = hits[2010].partition("    ")[0] + "def weigh(item, count):"
    digest, _ = digest_of("\n".join(hits))
    assert all(f"src/{a}/{b}.py" in digest for a, b in PAIRS[:200])
    assert "def weigh(item, count):" in digest


def test_lines_of_context_stand_under_their_file_and_are_not_counted():
    path = "src/gauges/river-2-weir/level.py"
    lines = [line for n in range(5, 500, 5) for line in (f"{path}-{n - 1}-a:1:b", f"{path}:{n}:hit", "--")]
    digest, _ = digest_of("\n".join(lines[:-1]))
    assert f"[99 hits in 1 file]\n{path}\n  4-a:1:b\n  5:hit\n  --\n" in digest


@pytest.mark.parametrize("count", [259, 2000])
def test_hits_in_one_file_name_no_file_and_use_the_room(count):
    hits = [
        f"{n * 7}:export function {a}{n}(at: Gauge, {b}: number): boolean {{"
        for n, (a, b) in enumerate((PAIRS * 5)[:count], 1)
    ]
    shown = verdict_on("\n".join(hits), arguments={"command": "grep -n function a.ts"}).shown or "\n".join(
        hits
    )
    assert "file" not in shown
    assert sum(hit in shown for hit in hits) >= min(count, 350)


@pytest.mark.parametrize("count", [100, 484])
def test_a_listing_keeps_every_line(count):
    paths = [f"/srv/survey/recordings/{a}/{b}.wav" for a, b in PAIRS[:count]]
    digest, handler = digest_of("\n".join(paths))
    assert (handler, restored(digest, "")[0]) == ("listing", paths)


@pytest.mark.parametrize(("usual", "rare"), [("\tmodified:   {}", "\tdeleted:    {}"), (" M {}", "?? {}")])
def test_the_few_entries_in_another_state_are_all_named(usual, rare):
    paths = [f"src/{a}/{b}/{word}.py" for a, b in PAIRS for word in WORDS[:10]]
    odd = paths[77::400]
    lines = [(rare if path in odd else usual).format(path) for path in paths]
    digest, _ = digest_of("\n".join(["On branch main", *lines]), 0)
    assert all(rare.format(path) in digest for path in odd)


@pytest.mark.parametrize(
    "paths", [["src/app/index.ts", "src/app/index.ts-old.bak"], ["v1.2:src/a.py", "v1.2:src/b.py"]]
)
def test_files_with_like_names_are_told_apart(paths):
    hits = [f"{path}:{n}:export {a}" for path in paths for n, (a, _) in enumerate(PAIRS[:60], 1)]
    digest, _ = digest_of("\n".join(hits))
    assert ("[120 hits in 2 files]" in digest, restored(digest, ":")[0]) == (True, hits)


def test_a_bare_name_is_never_shown_without_its_folder():
    lines = [line for a, b in PAIRS for line in (f"./{a}/{b}:", *(f"{b}_{a}{word}.c" for word in WORDS), "")]
    heading = ""
    for row in digest_of("\n".join(lines))[0].rpartition("[In order:]")[2].split("\n"):
        heading = row if row.endswith(":") else heading
        assert not row.endswith(".c") or heading.endswith(f"/{row.partition('_')[0]}:")
