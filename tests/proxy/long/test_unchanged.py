"""An agent answers a repeated read with "unchanged", and can't know that the first has become a stub."""

import json

import pytest

from tests.support.apis import APIS, Chat
from tests.support.chat import STEER, WRAPPER
from tests.support.samples import notes, numbered, remarks
from tests.support.sessions import is_stub

TEXT = numbered(remarks("io"))
READ = json.dumps({"content": TEXT, "total_lines": 30})
UNCHANGED = json.dumps(
    {"status": "unchanged", "message": "File unchanged since last read.", "dedup": True, "path": "io.py"}
)
IN_WORDS = "File unchanged since last read. The content from the earlier Read tool_result is still current."


async def after_a_batch(session, read=READ):
    """The first result is a read of io.py, and is a stub."""
    await session.start()
    session.ran(read, "read_file", path="io.py")
    session.fill(0.6)
    session.read_other_files()
    await session.run("fine")
    assert is_stub(session.shown[0])


@pytest.mark.parametrize(
    ("dialect", "read", "answer"),
    [*((each, READ, UNCHANGED) for each in APIS), (Chat, TEXT, IN_WORDS)],
    ids=[*(each.name for each in APIS), "in words"],
)
async def test_after_the_batch_the_stored_text_takes_the_answers_place(session, read, answer):
    await after_a_batch(session, read)
    for _ in range(2):
        await session.run(answer, "read_file", path="io.py")
    await session.ask()
    assert session.shown[-2:] == [read, answer]
    assert session.rewrites() == []


@pytest.mark.parametrize(
    ("read", "answer"), [(READ, UNCHANGED), (TEXT, IN_WORDS)], ids=["Hermes", "in words"]
)
async def test_an_answer_from_before_the_batch_is_not_left_without_the_text(session, read, answer):
    await session.start()
    session.ran(read, "read_file", path="io.py")
    session.fill(0.7)
    at = session.ran(answer, "read_file", path="io.py")
    await session.run(notes("fills it", 150))
    assert session.shown == session.outputs[:-1]
    await session.ask()
    assert session.stubs
    assert read in (session.shown[0], session.shown[at])


async def test_an_answer_gets_the_range_that_it_asked_for_and_never_another_files_text(session):
    await session.start()
    ranges = {offset: numbered(remarks(f"from {offset}"), offset) for offset in (1, 31)}
    for offset, text in ranges.items():
        session.ran(text, "read_file", path="src/io.py", offset=offset)
    session.fill(0.6)
    session.read_other_files()
    await session.run(UNCHANGED + STEER, "read_file", path="src/io.py", offset=1)
    assert session.stubs[:2] == [0, 1]
    await session.run(UNCHANGED, "read_file", path="old/io.py", offset=1)
    await session.run(f"{IN_WORDS}\n{notes('a file', 2)}", command="cat src/io.py")
    await session.ask()
    assert session.shown[-3:] == [ranges[1] + STEER, *session.outputs[-2:]]


async def test_a_wrapped_answer_keeps_the_users_words_and_repeats_no_old_ones(session):
    closing = "\n</untrusted_tool_result>"
    old_words = STEER.replace("clang", "gcc")
    await after_a_batch(session, WRAPPER + READ + closing + old_words)
    await session.run(WRAPPER + UNCHANGED + closing + STEER, "read_file", path="io.py")
    await session.ask()
    assert session.shown[-1] == WRAPPER + READ + closing + STEER


async def test_a_reminder_beside_a_read_is_not_taken_for_its_text(session):
    await session.start()
    parts = TEXT, "<system-reminder>\nNever touch vendor/.\n</system-reminder>"
    session.ran([{"type": "text", "text": text} for text in parts], "read_file", path="io.py")
    session.fill(0.6)
    session.read_other_files()
    await session.run(IN_WORDS, "read_file", path="io.py")
    assert is_stub(session.shown[0][0]["text"])
    await session.ask()
    assert session.shown[-1] == TEXT


async def test_an_answer_keeps_the_text_when_an_earlier_answer_that_had_it_is_aged(session):
    await after_a_batch(session)
    await session.run(UNCHANGED, "read_file", path="io.py")
    await session.run("fine")
    restored = session.shown.index(READ)
    for number in range(6):
        session.ran(notes(f"more {number}"))
    session.read_other_files()
    session.ran(UNCHANGED, "read_file", path="io.py")
    await session.ask()
    assert max(session.stubs) > restored
    assert READ in session.shown


async def test_reads_that_were_answered_with_unchanged_can_be_aged(session):
    await session.start()
    for number in range(13):
        session.read(f"part{number}.py", remarks(number))
        session.ran(UNCHANGED, "read_file", path=f"part{number}.py")
    await session.ask()
    assert (session.stubs[:4], session.fullness < 0.6) == ([0, 1, 2, 3], True)
    assert await session.original_of(session.shown[1]) == session.outputs[0]
