import json

import pytest

from tests.support.apis import Step
from tests.support.chat import STEER, WRAPPER, envelope, id_of
from tests.support.samples import failing_run, notes, numbered, remarks
from tests.support.sessions import has_pointers, in_every_dialect
from tests.support.stored import unwritable

PYTEST = {"command": "pytest tests/test_io.py"}
FILE = remarks("file", 40)
REMINDER = "\n<system-reminder>\nNever touch vendor/.\n</system-reminder>"


async def run_twice(session, first, second, tool="terminal", **arguments):
    """Returns what the model is shown of the second."""
    for output in (first, second):
        session.ran(output, tool, **arguments or PYTEST)
    await session.ask()
    assert session.shown[-2] == first
    return session.shown[-1]


@in_every_dialect
async def test_a_second_run_shows_what_changed_and_keeps_that_form(session):
    await session.start()
    await session.run(failing_run(3), **PYTEST)
    await session.run(failing_run(5), **PYTEST)
    await session.ask()
    first, second = session.shown
    lines = failing_run(5).split("\n")
    assert first == failing_run(3)
    assert second.split("\n") == [
        lines[0],
        "[toolweir: then the same 23 lines as in the last run of `pytest tests/test_io.py`; "
        f"all in {id_of(failing_run(5))}]",
        *lines[24:],
    ]
    assert await session.original_of(second) == failing_run(5)

    session.network.document["outputs"] = {"repeats": False}
    await session.restart()
    session.stream = True
    await session.say("Go on.", Step(calls=[("artifact_read", {"id": id_of(failing_run(5))})]))
    assert all(line in session.shown[-1] for line in lines)
    assert session.rewrites() == []


async def test_a_result_that_the_model_has_seen_whole_is_never_folded_later(session):
    session.network.document["outputs"] = {"repeats": False}
    assert await run_twice(await session.start(), failing_run(3), failing_run(5)) == failing_run(5)
    del session.network.document["outputs"]
    await session.network.reload()
    await session.say()
    assert session.shown == session.outputs


async def test_a_protected_tools_results_stay_whole(session):
    session.network.document["outputs"] = {"tools": {"check*": {"protected": True}}}
    await session.start()
    assert await run_twice(session, failing_run(3), failing_run(5), "checker") == failing_run(5)


@pytest.mark.parametrize("mode", ["telemetry", "reference"])
async def test_only_the_handlers_mode_folds(session, mode):
    await session.start(mode=mode)
    assert await run_twice(session, failing_run(3), failing_run(5)) == failing_run(5)


async def test_a_result_that_cannot_be_stored_stays_whole(session):
    await session.start()
    with unwritable(session.network.proxy.data):
        assert await run_twice(session, failing_run(3), failing_run(5)) == failing_run(5)
    await session.say()
    assert session.shown == session.outputs


async def test_a_read_names_its_lines_also_after_an_edit_has_shifted_them(session):
    await session.start()
    edited = [*FILE[:20], "a new line", "and another", *FILE[20:]]
    shown = await run_twice(session, numbered(FILE), numbered(edited), "read_file", path="src/io.py")
    assert shown.split("\n") == [
        numbered(FILE[:1]),
        f"[toolweir: lines 2-20 are the same as in the last read of io.py; all in {id_of(numbered(edited))}]",
        *numbered(edited[20:23], 21).split("\n"),
        "[toolweir: lines 24-42 are the same as 22-40 in that output]",
    ]


@pytest.mark.parametrize(
    ("tool", "arguments", "is_folded"),
    [
        ("read_file", {"path": "/work/src/io.py"}, True),
        ("terminal", {"command": "cat -n src/io.py"}, True),
        ("read_file", {"path": "src/other.py"}, False),
        ("read_file", {"path": "old/io.py"}, False),
        ("terminal", {"command": "./generate"}, False),
    ],
)
async def test_a_read_is_folded_only_against_a_read_of_that_file(session, tool, arguments, is_folded):
    await session.start()
    session.ran(numbered(FILE), tool, **arguments)
    session.read("src/io.py", FILE)
    await session.ask()
    assert [*map(has_pointers, session.shown)] == [False, is_folded]


async def test_a_pointer_counts_the_runs_when_it_does_not_mean_the_last(session):
    await session.start()
    for output in (notes(1), notes(2), "fine"):
        session.ran(output, command="./report")
    session.ran(notes(2), command="./report")
    await session.ask()
    assert "as in the 2nd run of `./report`" in session.shown[-1]


async def test_what_the_client_wrote_around_a_result_stays(session):
    await session.start()
    frames = [
        ("Exit code 1\n", REMINDER),
        ("", "\nCommand exited with code 1"),
        ("", "\n[Full output saved to /tmp/run-7.log]"),
        ("", STEER),
        (WRAPPER, "\n</untrusted_tool_result>" + STEER),
    ]
    for seed, (before, after) in enumerate(frames):
        shown = await run_twice(session, *[before + notes(seed) + after] * 2)
        assert (shown.startswith(before), has_pointers(shown), shown.endswith(after)) == (True, True, True)


async def test_hermess_json_stays_valid(session):
    await session.start()
    shown = await run_twice(session, envelope(failing_run(3)), envelope(failing_run(5)) + STEER)
    run = json.loads(shown.removesuffix(STEER))
    assert (run["exit_code"], run["error"], has_pointers(run["output"])) == (1, None, True)
    assert "assert 5 == 7" in run["output"]

    content = "\n".join(f'{number}|say("{line}")' for number, line in enumerate(FILE, 1))
    read = json.dumps({"content": content, "total_lines": 40, "truncated": False})
    shown = json.loads(await run_twice(session, read, read, "read_file", path="io.py"))
    assert "lines 2-40 are the same as in the last read of io.py" in shown.pop("content")
    assert shown == {"total_lines": 40, "truncated": False}

    records = json.dumps([{"note": line} for line in remarks("records", 15)], indent=2)
    assert await run_twice(session, records, records) == records


async def test_a_read_that_ends_in_a_newline_names_its_lines_too(session):
    text = numbered(FILE, 101) + "\n"
    shown = await run_twice(await session.start(), text, text, command="nl -ba io.py | sed -n 101,140p")
    assert "\n[toolweir: lines 102-140 are the same as in the last read of io.py; " in shown


async def test_what_the_model_asks_to_retrieve_is_not_folded(session):
    """Hermes's plugin declares the tool itself, so the answer comes as a result."""
    await session.start()
    session.ran(notes(1))
    lines = (f"{number}|{line}" for number, line in enumerate(remarks(1), 1))
    page = "\n".join([f"[toolweir] Lines 1-30 of 30 in {id_of(notes(1))}:", *lines])
    session.ran(page, "artifact_read", id=id_of(notes(1)))
    await session.ask()
    assert session.shown[-1] == page
