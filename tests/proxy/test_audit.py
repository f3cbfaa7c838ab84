"""`toolweir audit`, on transcripts that the tests write. tests/real has those of the real agents."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from functools import partial
from subprocess import PIPE

import pytest

from interceptors.conversation.offer import OUR_TOOLS_BYTES
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Upstream
from proxy.cli.audit import figures, files, finding, workers
from proxy.cli.audit.replay import replay
from storage.errors import StoreError
from tests.support import transcripts
from tests.support.chat import BIG, ERROR_LINE
from tests.support.cli import assert_one_clear_line
from tests.support.proxy import ROOT, TOOLWEIR
from tests.support.transcripts import Turn, audit, claude, codex, facts_of, hermes, opencode, pi, snapshot

POLICY = Policy({"local": Upstream.parse("local", "http://127.0.0.1:1")})
BUILDS = Turn("Fix the build.", calls=[("bash", {"command": "make"}, BIG)])
SHORT_TASK = [BUILDS, Turn(reply="It is the linker.")]
KEEPS_IT_OPEN = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("UPDATE messages SET content = 'Only in the log.' WHERE id = 1")
print(flush=True)
sys.stdin.read()
"""
WRITERS = {
    "claude": claude,
    "codex": codex,
    "opencode": opencode,
    "pi": pi,
    "hermes": hermes,
    "hermes in child sessions": partial(hermes, in_place=False),
}


def read(path):
    problems = []
    [source] = finding.sources_in([path], problems.append, are_named=True)
    return workers.read(source, problems.append), [problem.cause for problem in problems]


def content_of(transcript):
    return [
        (step.text, [(c.name, json.loads(c.arguments), "".join(step.results[c.id])) for c in step.calls])
        for step in transcript.steps
    ]


def expected_of(turns):
    live = (turn for turn in turns if not turn.is_taken_back)
    return [
        step for turn in live for step in [*[(turn.said, [])] * bool(turn.said), (turn.reply, turn.calls)]
    ]


def replayed(folder, turns, window=65_536):
    transcript, _ = read(pi(folder / "talk.jsonl", turns))
    return figures.build([replay(transcript, POLICY, window, folder / "store")], [], window)


def random_turns(chance):
    def words():
        return "".join(chance.choices('ab é漢\n"\\\x1b\u2028', k=chance.randrange(9))) + str(chance.random())

    turns = []
    for n in range(count := chance.randrange(1, 9)):
        calls = [
            (chance.choice(["bash", "read"]), {"path": words()}, words()) for _ in range(chance.randrange(4))
        ]
        speaks = not turns or not turns[-1].calls or turns[-1].is_taken_back or chance.random() < 0.3
        is_taken_back = speaks and 0 < n < count - 1 and chance.random() < 0.3
        is_compacted = not is_taken_back and chance.random() < 0.3
        turns.append(Turn(words() * speaks, words(), calls, is_compacted, is_taken_back))
    return turns


@pytest.mark.parametrize("agent", WRITERS)
def test_a_reader_gives_each_live_message_once_through_branches_and_compactions(agent, tmp_path):
    for seed in range(30):
        turns = random_turns(random.Random(seed))
        transcript, problems = read(WRITERS[agent](tmp_path / str(seed), turns))
        assert (content_of(transcript), problems) == (expected_of(turns), []), seed


@pytest.mark.parametrize("write", [claude, codex, pi])
def test_a_value_of_the_wrong_type_never_stops_a_reader(write, tmp_path):
    def slots(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [slot for key in keys for slot in [(value, key), *slots(value[key])]]

    for seed in range(100):
        chance = random.Random(seed)
        rows, _ = files.json_lines(path := write(tmp_path / "talk.jsonl", random_turns(chance)))
        for holder, key in chance.sample(slots(rows), 3):
            holder[key] = chance.choice([None, 7, "x", [], [None], {}, {"type": []}])
        transcript, problems = read(transcripts.write_lines(path, rows))
        assert problems or all(step.entries for step in transcript.steps), seed


@pytest.mark.parametrize("write", [claude, codex, pi])
def test_damage_loses_only_its_own_line(write, tmp_path):
    turns = [Turn(f"Question {n}", f"Answer {n}", [("bash", {}, f"Result {n}")]) for n in range(3)]
    lines = (path := write(tmp_path / "talk.jsonl", turns)).read_bytes().splitlines()
    broken = next(n for n, line in enumerate(lines) if b"Question 1" in line)
    lines[broken] = lines[broken][:30]
    whole = b"\r\n".join([*lines, lines[-1][:20]]).replace(b"Result 2", b"Result \xff")
    path.write_bytes(b"\xef\xbb\xbf" + whole)

    transcript, problems = read(path)
    turns[1].said, turns[2].calls = "", [("bash", {}, "Result \ufffd")]
    assert content_of(transcript) == expected_of(turns)
    assert problems == [f"left out 2 lines of broken JSON, starting at line {broken + 1}"]


@pytest.mark.parametrize("left", ["running", "killed", "without its index"])
def test_what_is_only_in_a_databases_log_is_read_and_no_file_changes(left, tmp_path):
    path = hermes(tmp_path / "a #1?" / "state.db", SHORT_TASK)
    # Connections in one process share the log's index, so the agent needs a process of its own.
    with subprocess.Popen([sys.executable, "-Sc", KEEPS_IT_OPEN, path], stdin=PIPE, stdout=PIPE) as agent:
        agent.stdout.readline()
        folder = path.parent if left == "running" else shutil.copytree(path.parent, tmp_path / "copy")
        if left == "without its index":
            (folder / "state.db-shm").unlink()
        before = snapshot(folder)
        assert read(folder)[0].steps[0].text == "Only in the log."
        assert snapshot(folder) == before


def test_a_name_counts_as_hidden_only_if_a_result_alone_had_it_and_the_prompt_lacks_it(tmp_path):
    assert "gauge_read" in ERROR_LINE
    assert all(f"build/{n}.o" in BIG for n in (333, 444, 555))
    turns = [
        Turn("Fix build/444.o.", calls=[("bash", {"command": "make"}, BIG)]),
        Turn(calls=[("grep", {"pattern": "gauge_read", "in": "build/444.o", "or": "made_up.c"}, "None.")]),
        Turn(calls=[("rm", {"path": "build/333.o"}, "Gone.")]),
        Turn(reply="I left build/555.o.", calls=[("rm", {"path": "build/333.o"}, "Gone.")]),
    ]
    facts = replayed(tmp_path, turns)
    # The path and its last part are a name each.
    assert facts["names"] == {
        "used": 3,
        "hidden_by_digests": 2,
        "hidden_by_batches": 0,
        "compacted_anyway": 0,
        "using_replies": 2,
        "hindered_replies": 1,
    }
    assert [tool["tool"] for tool in facts["tools"] if tool["used"]] == ["bash"]


def test_without_batches_or_compactions_the_saving_is_the_difference_between_the_prompts(tmp_path):
    facts = replayed(tmp_path, [*SHORT_TASK, Turn("Sure?", "Yes.")])
    [tool], saved = facts["tools"], facts["avoided_prefill"]
    assert tool["tokens"] == round(len(BIG) / 4) > 10 * tool["shown_tokens"]
    assert saved["tokens"] == pytest.approx(
        tool["tokens"] - tool["shown_tokens"] - OUR_TOOLS_BYTES / 4, abs=2
    )
    prefill, prompts = facts["prefill_tokens"], facts["prompt_tokens"]
    assert prefill["without"] == facts["conversation_tokens"]["p100"]
    assert prefill["without"] - prefill["with"] == pytest.approx(saved["tokens"], abs=3)
    assert prompts["without"] - prompts["with"] == pytest.approx(
        2 * saved["kept_out"] - 3 * saved["tools"], abs=5
    )


def long_task():
    def page(n):
        return "".join(f"the gauge at station_{n}_{k} reads a little low\n" for k in range(120))

    reads = [Turn(calls=[("fetch", {"page": n}, page(n))]) for n in range(30)]
    reads[0].said = "Read them all."
    # These are too many for a stub to list.
    names = [f"valve_{k}" for k in range(170)]
    reads[3].calls = [("list", {}, " ".join(names))]
    return [*reads, Turn(calls=[("mend", {"names": names}, "Done.")])]


def test_batches_spare_compactions_and_their_cost_and_what_they_hide_are_counted(tmp_path):
    facts = replayed(tmp_path, long_task(), window=40_000)
    saved, names = facts["avoided_prefill"], facts["names"]
    assert (facts["compactions"], facts["results"]) == ({"without": 1, "with": 0}, 30)
    assert saved["tokens"] == -saved["tools"] - saved["batches"] < -saved["tools"]
    assert "Batches cost prefill" in saved["explanation"][0]
    assert (names["used"], names["hidden_by_digests"]) == (170, 0)
    assert 0 < names["hidden_by_batches"] == names["compacted_anyway"]


def test_signed_thinking_rules_out_batches_so_both_arms_compact(tmp_path):
    path = claude(tmp_path / "talk.jsonl", long_task())
    rows, _ = files.json_lines(path)
    rows[2]["message"]["content"].append({"type": "thinking", "thinking": "Hm.", "signature": "sealed"})
    transcript, _ = read(transcripts.write_lines(path, rows))
    facts = figures.build([replay(transcript, POLICY, 48_000, tmp_path / "store")], [], 48_000)
    assert (facts["batches"], facts["signed_conversations"]) == (0, 1)
    assert facts["compactions"] == {"without": 1, "with": 1}


def test_a_store_that_fails_is_not_taken_for_nothing_to_save(tmp_path):
    (tmp_path / "store").write_text("in the way")
    with pytest.raises(StoreError):
        replayed(tmp_path, SHORT_TASK)


def test_it_finds_every_agent_names_what_it_cannot_read_and_leaves_no_trace(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    scratch.mkdir()
    hermes(home / ".hermes/state.db", SHORT_TASK)
    hermes(home / ".hermes/profiles/work/state.db", SHORT_TASK)
    claude(home / ".claude/projects/p/s.jsonl", SHORT_TASK)
    codex(home / ".codex/sessions/2026/01/02/rollout-1.jsonl", SHORT_TASK)
    opencode(home / ".local/share/opencode/opencode.db", SHORT_TASK)
    sessions = home / ".pi/agent/sessions"
    pi(sessions / "p/s.jsonl", [Turn("Go.", calls=[("[red]\x1b[2Jtool", {}, "ok")]), Turn(reply="Done.")])
    (sessions / "gone.jsonl").symlink_to("nowhere")
    (sessions / "noise\x1b[2J.jsonl").write_bytes(b"\x00\x01")
    (sessions / "torn.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 200)
    (home / ".hermes/profiles/work/state.db-wal").touch()  # as in a backup
    os.mkfifo(sessions / "pipe.jsonl")
    before = snapshot(tmp_path)

    done = audit(home, TMPDIR=str(scratch))
    assert done.returncode == 0
    assert "6 conversations (Hermes 2, Claude Code 1, Codex 1, opencode 1, pi 1)" in done.out
    assert "Prefill avoided" in done.out
    assert "[red]\\x1b[2Jtool" in done.out
    assert "\x1b" not in done.out + done.err
    assert [line.removeprefix(f"toolweir: {sessions}/") for line in done.err.splitlines()] == [
        "gone.jsonl: it can't be read: no such file or directory",
        "pipe.jsonl: it can't be read: not a regular file",
        "torn.db: it can't be read: file is not a database",
        f"noise\\x1b[2J.jsonl: {finding.NO_TRANSCRIPT}",
    ]
    assert snapshot(tmp_path) == before


def test_a_signal_leaves_no_copy_of_a_result_behind(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    for n in range(40):
        pi(tmp_path / f"talks/{n}.jsonl", SHORT_TASK)
    command, env = [*TOOLWEIR, "audit", tmp_path / "talks"], {"HOME": str(tmp_path), "TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=PIPE, stderr=PIPE) as process:
        while process.poll() is None and not any(names for _, _, names in [*os.walk(scratch)][1:]):
            time.sleep(0.005)
        process.terminate()
        assert (process.communicate(timeout=60), process.returncode) == ((b"", b"\n"), 130)
    assert [*scratch.iterdir()] == []


def test_finding_nothing_says_where_it_looked(tmp_path):
    variables = "HERMES_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "XDG_DATA_HOME"
    done = audit(tmp_path, **{name: str(tmp_path / name) for name in variables})
    for name in variables:
        assert_one_clear_line(done, f"{tmp_path / name}/")


def test_an_option_beats_the_policy_which_beats_the_default(tmp_path):
    path, policy = codex(tmp_path / "any name", SHORT_TASK), tmp_path / "policy.yaml"
    callers = "callers: {emily: {key: '${NOT_SET_FOR_AN_AUDIT}'}}"
    policy.write_text(f"version: 1\n{callers}\noutputs: {{mode: telemetry, budget: 1000}}")
    facts = facts_of(tmp_path, path, path, "--policy", policy, "--mode", "reference")
    assert (facts["conversations"], facts["shortened"]) == ({"Codex": 1}, 1)
    assert facts["tools"][0]["shown_tokens"] <= 1000 / 4
