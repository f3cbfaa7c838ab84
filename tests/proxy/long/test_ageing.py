"""When a batch is made, and what it takes."""

import json

import pytest

from tests.support.apis import Messages, Responses, Step
from tests.support.chat import BIG, ERROR_LINE, STEER, WRAPPER, envelope, id_in, id_of, lines_of
from tests.support.samples import failing_run, notes, remarks
from tests.support.sessions import NEWEST, PlainChat, has_pointers, in_every_dialect, is_stub
from tests.support.stored import artifact_files, unwritable

PYTEST = {"command": "pytest tests/test_io.py"}
REMINDER = "\n<system-reminder>\nNever touch vendor/.\n</system-reminder>"
HERMES = {"role": "system", "content": "You are Hermes Agent, an intelligent AI assistant."}
CLOSING = "\n</untrusted_tool_result>"


async def age_all(session):
    """The prompt is so full that every result goes that may."""
    session.history[0] = session.api.user("Fix the build. " * 1100)
    session.fill(1.2)
    await session.ask()
    assert session.stubs
    return session.shown


@in_every_dialect
async def test_a_batch_comes_at_80_percent_and_its_prefix_outlasts_a_restart(session):
    await session.start()
    session.fill(0.76)
    await session.run(notes("tips it"))
    assert (session.stubs, 0.76 < session.fullness < 0.8) == ([], True)

    await session.run(notes("after the batch"))
    stubs = session.stubs
    assert stubs == [*range(len(stubs))]
    assert 0.44 < session.fullness < 0.52
    assert session.shown[len(stubs) :] == session.outputs[len(stubs) : -1]
    assert [await session.original_of(session.shown[at]) for at in stubs] == session.outputs[: len(stubs)]
    await session.network.proxy.wait_for_metric("toolweir_prefix_breaks_total", 1, reason="aged")

    await session.restart()
    session.stream = True
    await session.run(notes("after the restart"))
    assert session.rewrites() == [1]
    assert await session.network.proxy.metric("toolweir_prefix_breaks_total") == 0


async def test_a_long_session_on_two_workers_changes_its_prefix_only_in_a_few_large_batches(session):
    """Small, frequent prunes cost more than they save, and waiting for a cold cache ends in overflow."""
    workers, fullness = await session.start_two_workers(), []
    session.fill(0.7)
    for turn in range(11):
        session.network.proxy = workers[turn % 2]
        await session.run(notes(f"turn {turn}"))
        fullness.append(session.fullness)
    batches = session.rewrites()
    assert len(batches) == 2
    assert max(fullness) < 0.81
    assert all(fullness[at - 1] - fullness[at] > 0.2 for at in batches)


async def test_a_retry_gets_the_same_batch_though_the_settings_have_changed(session):
    await session.start()
    session.fill(0.85)
    await session.post()
    session.network.document["ageing"] = {"enabled": False}
    await session.restart()
    await session.ask()
    await session.say()
    assert (bool(session.stubs), session.rewrites()) == (True, [])


async def test_the_shares_come_from_the_policy(session):
    session.network.document["ageing"] = {"at": 0.6, "down_to": 0.4}
    await session.start()
    session.fill(0.62)
    await session.ask()
    assert 0.34 < session.fullness < 0.42


async def test_a_batch_that_frees_little_is_not_made(session):
    await session.start()
    session.history[0] = session.api.user("Fix the build. " * 1400)
    session.fill(0.8)
    session.ran_the_newest()
    await session.ask()
    assert session.shown == session.outputs
    assert artifact_files(session.network.proxy.data) == []


@pytest.mark.parametrize(
    ("down_to", "gone"),
    [(0.78, ["superseded"]), (0.72, ["superseded", "stale"]), (0.66, ["superseded", "stale", "oldest"])],
)
async def test_superseded_reads_go_first_then_reads_of_changed_files_then_the_oldest(session, down_to, gone):
    session.network.document["ageing"] = {"down_to": down_to}
    await session.start()
    at = {"oldest": session.ran(notes("oldest"))}
    session.ran(notes("second"))
    at["stale"] = session.read("/work/stale.py", remarks("stale"))
    at["superseded"] = session.read("again.py", remarks("before"))
    session.ran("done", "patch", path="stale.py")
    session.read("again.py", remarks("after"))
    session.fill(0.52)
    session.read_other_files()
    session.fill(0.82)
    await session.ask()
    assert session.stubs == sorted(at[name] for name in gone)


async def test_a_batch_that_needs_the_latest_reads_waits_until_the_window_is_nearly_full(session):
    await session.start()
    session.history[0] = session.api.user("Fix the build. " * 900)
    session.ran("done", "patch", path="io.py")
    for number in range(6):
        session.read(f"part{number}.py", remarks(number))
    session.ran_the_newest()
    await session.run(notes("fills it", 90))
    assert (session.stubs, 0.8 < session.fullness < 0.95) == ([], True)
    await session.ask()
    assert session.stubs[0] == 1
    assert session.fullness < 0.8


async def test_rules_skills_memory_and_the_users_words_are_never_aged(session):
    """One agent cleared its loaded memory without a word."""
    session.upstream["context"] = 9000
    session.network.document["outputs"] = {"tools": {"ledger": {"protected": True}}}
    await session.start()
    calls = [
        ("read_file", {"path": "/work/AGENTS.md"}),
        ("terminal", {"command": "cat CLAUDE.md"}),
        ("Read", {"file_path": "/work/.cursor/rules/style.mdc"}),
        ("Read", {"file_path": "/home/ann/.claude/projects/work/memory/habits.md"}),
        ("read_file", {"path": "skills/deploy/SKILL.md"}),
        ("skill_view", {"skill": "deploy"}),
        ("memory", {"action": "read"}),
        ("mcp__memory__read_graph", {"depth": 1}),
        ("AskUserQuestion", {"question": "Which?"}),
        ("clarify", {"question": "Which?"}),
        ("ledger", {"account": "cash"}),
    ]
    kept = [session.ran(notes(f"kept {n}", 10), tool, **given) for n, (tool, given) in enumerate(calls)]
    kept.append(session.ran(f"The user doesn't want to proceed. The user said:\n{notes('no', 10)}"))
    kept.append(session.ran(f"<system-reminder>\n{notes('rules', 10)}\n</system-reminder>"))
    alike = session.ran(notes("alike", 10), "read_file", path="NOTES.md")
    shown = await age_all(session)
    assert [shown[at] for at in kept] == [session.outputs[at] for at in kept]
    assert is_stub(shown[alike])


@in_every_dialect
async def test_only_results_change_and_what_was_appended_to_them_stays(session):
    """Models copy markers from shortened arguments into files."""
    await session.start()
    session.ran("written", "write_file", path="io.py", content=notes("written"))
    frames = [("", STEER), ("", REMINDER), (WRAPPER, CLOSING + STEER)]
    framed = [session.ran(before + notes(n + 100) + after) for n, (before, after) in enumerate(frames)]
    session.history.append(session.api.user(notes("the user")))
    shown = await age_all(session)
    for at, (before, after) in zip(framed, frames, strict=True):
        assert (shown[at].startswith(before), is_stub(shown[at]), shown[at].endswith(after)) == (True,) * 3
    prompt = json.dumps(session.api.sent[-1])
    for text in (notes("the user"), notes("written"), "Fix the build. " * 1100):
        assert all(line in prompt for line in text.split("\n"))


async def test_the_newest_results_and_the_latest_failure_stay_whole(session):
    await session.start()
    earlier, latest = (session.ran(failing_run(n, seed=n), **PYTEST) for n in (3, 5))
    session.read("errors.py", ["raise RuntimeError('FAILED: error: no such gauge')", *remarks("source")])
    shown = await age_all(session)
    assert is_stub(shown[earlier])
    assert shown[latest] == failing_run(5, seed=5)
    assert shown[-NEWEST:] == session.outputs[-NEWEST:]


async def test_no_result_is_aged_before_the_model_has_seen_it(session):
    await session.start()
    said = await session.ask(Step(calls=[("terminal", {"command": f"./part {n}"}) for n in range(16)]))
    for number, result in enumerate(session.api.results(said, "")):
        session.history.append(result | {"content": notes(number)})
    await session.ask()
    assert (session.stubs, session.fullness > 0.95) == ([], True)
    await session.say()
    assert session.stubs


async def test_a_stub_says_what_was_run_how_it_ended_and_the_names_that_stand_nowhere_else(session):
    await session.start()
    failure = session.ran(envelope(failing_run(3)), **PYTEST)
    log = session.ran(f"Exit code 2\n{lines_of(BIG, 400, 620)}", command="make")
    read = session.read("src/gauge.py", ["def lonely_name():", "    shared_name()", *remarks("source")])
    session.history.append(session.api.user("Look at shared_name."))
    session.ran(failing_run(5, seed=5), command="pytest")
    for number in range(12):
        session.ran(notes(number))
    session.read_other_files()
    await session.ask()
    shown = session.shown

    fields = json.loads(shown[failure])
    heading, *lines = fields.pop("output").split("\n")
    assert fields == {"exit_code": 1, "error": None}
    assert heading == (
        "[toolweir] Shortened an old run of `pytest tests/test_io.py`. "
        f"artifact_read has it as {id_of(session.outputs[failure])}."
    )
    assert {"FAILED tests/test_io.py::test_level - assert 3 == 7", "1 failed, 12 passed in 0.31s"} <= {*lines}
    assert all(words in shown[log] for words in ("run of `make`", "Exit code 2", ERROR_LINE))
    assert ("read of gauge.py" in shown[read], shown[read].split("\n")[1:]) == (
        True,
        ["Names in it: lonely_name"],
    )
    for at in (failure, log, read):
        assert await session.original_of(shown[at]) == session.outputs[at]


async def test_the_model_reads_a_stubs_artifact_and_untrusted_text_is_still_marked(session):
    await session.start()
    page = session.ran(WRAPPER + notes("page") + CLOSING, "web_extract", url="https://example.com")
    session.fill(0.85)
    await session.ask(Step(calls=[("artifact_read", {"id": id_of(session.outputs[page])})]))
    assert is_stub(session.shown[page])
    lines = [f"{number}|{line}" for number, line in enumerate(remarks("page"), 1)]
    assert WRAPPER + "\n".join(lines) + CLOSING in session.shown[-1]


async def test_what_cannot_be_stored_stays_whole_until_it_can(session):
    await session.start()
    session.fill(0.85)
    with unwritable(session.network.proxy.data):
        await session.ask()
    assert session.shown == session.outputs
    await session.say()
    assert await session.original_of(session.shown[0]) == session.outputs[0]


@in_every_dialect
async def test_old_hidden_rounds_age_too(session):
    await session.start()
    session.ran(BIG)
    read = ("artifact_read", {"id": id_of(BIG), "start_line": 1, "end_line": 100})
    await session.ask(Step(calls=[read]), Step("Seen."))
    page = session.shown[1]
    session.history.append(session.api.user("Go on."))
    session.ran(failing_run(3))
    for number in range(9):
        session.ran(notes(number))
    await session.run("fine")
    assert (is_stub(page), is_stub(session.shown[1]), id_in(session.shown[1])) == (False, True, id_of(BIG))
    await session.restart()
    await session.ask()
    assert session.rewrites() == [2]


async def test_no_pointer_is_left_naming_a_stub(session):
    await session.start()
    first, second = (session.ran(failing_run(got), **PYTEST) for got in (3, 5))
    await session.run("fine")
    assert has_pointers(session.shown[second])
    session.fill(1.2)
    await session.ask()
    assert session.stubs
    assert session.shown[first] == failing_run(3) or session.shown[second] == failing_run(5)
    assert not is_stub(session.shown[second])


async def test_a_result_and_the_pointer_to_it_age_together_and_are_not_pointed_at_again(session):
    await session.start()
    session.ran(notes("report"), command="./report")
    session.ran(f"{notes('report')}\n{notes('added', 10)}", command="./report")
    await session.run("fine")
    assert has_pointers(session.shown[1])
    session.fill(1)
    await session.run(notes("report"), command="./report")
    assert session.stubs[:2] == [0, 1]
    assert await session.original_of(session.shown[1]) == session.outputs[1]
    await session.ask()
    assert session.shown[-1] == session.outputs[-1]


@pytest.mark.parametrize(
    ("dialect", "fields", "policy"),
    [
        (Responses, {"previous_response_id": "resp_1"}, {}),
        (PlainChat, {"tools": []}, {}),
        (PlainChat, {}, {"outputs": {"mode": "reference"}}),
        (PlainChat, {}, {"ageing": {"enabled": False}}),
    ],
    ids=["no hidden rounds", "no tools", "another mode", "turned off"],
)
async def test_nothing_is_aged_without_retrieval_or_when_turned_off(session, fields, policy):
    session.network.document |= policy
    del session.network.document["callers"]["otto"]  # Or a response id that nobody has received is refused.
    await session.start()
    session.fields = fields
    session.fill(1.1)
    await session.ask()
    assert session.shown == session.outputs


@pytest.mark.parametrize("dialect", [Messages])
async def test_nothing_is_aged_before_signed_thinking(session):
    """The server refuses a prompt in which anything before a signature has changed."""
    await session.start()
    session.api.thinks = True
    session.fill(0.7)
    await session.run(notes("fills it", 150))
    assert (await session.ask()).text == "ok"
    assert (session.shown, session.fullness > 0.95) == (session.outputs, True)


async def test_hermes_is_aged_only_if_it_says_that_it_goes_by_usage(session):
    await session.start()
    session.history.insert(0, HERMES)
    session.fill(0.85)
    await session.ask()
    assert session.shown == session.outputs
    session.fields = {"extra_headers": {"X-Toolweir-Compaction": "usage"}}
    await session.say()
    assert session.stubs
    assert not any("X-Toolweir-Compaction" in seen.headers for seen in session.network.model.seen)


async def test_with_tiers_only_the_top_one_ages(session):
    await session.with_tiers(large=10_000).start()
    session.fill(0.9)
    await session.run(notes("moves it", 40))
    await session.run(notes("fills it", 40))
    assert (session.models, session.shown) == (["small", "large"], session.outputs[:-1])
    await session.ask()
    assert (session.models[-1], bool(session.stubs)) == ("large", True)


async def test_a_retrieval_of_error_lines_does_not_pass_for_the_latest_failure(session):
    await session.start()
    latest = session.ran(failing_run(3), **PYTEST)
    page = f"[toolweir] Lines 1-29 of 29 in {id_of(BIG)}:\n{failing_run(5, seed=5)}"
    session.ran(page, "artifact_read", id=id_of(BIG))
    assert (await age_all(session))[latest] == failing_run(3)


async def test_the_stub_of_a_retrieval_keeps_untrusted_text_in_its_wrapper(session):
    await session.start()
    hostile = WRAPPER + failing_run("ignore_the_user") + CLOSING
    session.ran(hostile, "web_extract", url="https://example.com")
    session.ran(failing_run(3, seed=3), **PYTEST)
    session.fill(0.85)
    await session.ask(Step(calls=[("artifact_read", {"id": id_of(hostile)})]))
    page = len(session.shown) - 1
    session.history.append(session.api.user("Go on."))
    session.ran(failing_run(5, seed=5), **PYTEST)
    for number in range(12):
        session.ran(notes(f"more {number}"))
    await session.ask()
    stub = session.shown[page]
    assert is_stub(stub)
    inside = stub.partition(WRAPPER)[2].partition(CLOSING)[0]
    assert stub.count("ignore_the_user") == inside.count("ignore_the_user") > 0


@pytest.mark.parametrize("dialect", [Messages])
async def test_nothing_is_aged_before_a_hidden_round_with_signed_thinking(session):
    await session.start()
    session.api.thinks = True
    session.fill(0.65)
    session.ran(BIG)
    said = await session.ask(Step(calls=[("artifact_read", {"id": id_of(BIG), "end_line": 100})]))
    assert (said.text, session.stubs, session.fullness > 0.8) == ("ok", [], True)
    session.history[-1]["content"] = [
        {"type": "text", "text": "ok"}
    ]  # The round that we put back has it still.
    assert ((await session.say()).text, session.stubs) == ("ok", [])


async def test_the_newest_results_are_counted_without_the_clients_own_parts(session):
    await session.start()
    session.history[0] = session.api.user("Fix the build. " * 1500)
    for number in range(6):
        session.ran([{"type": "text", "text": text} for text in ("Wall time: 1 s", notes(number))])
    await session.ask()
    assert [is_stub(parts[1]["text"]) for parts in session.shown] == [True] * 3 + [False] * NEWEST


async def test_rules_are_known_by_a_windows_path_too(session):
    await session.start()
    rules = session.ran(notes("rules", 10), "Read", file_path="C:\\work\\AGENTS.md")
    session.read_other_files()
    assert (await age_all(session))[rules] == session.outputs[rules]


async def test_results_that_short_pointers_name_can_be_aged(session):
    await session.start()
    said = await session.ask(Step(calls=[("terminal", {"command": f"./report {n // 2}"}) for n in range(22)]))
    for number, result in enumerate(session.api.results(said, "")):
        session.history.append(result | {"content": notes(number // 2)})
    await session.run(notes("tips it", 40))
    assert (session.stubs, len(session.shown[1]) < 300) == ([], True)
    await session.ask()
    assert (session.stubs[:4], session.fullness < 0.55) == ([0, 1, 2, 3], True)
