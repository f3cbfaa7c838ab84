import asyncio
import json
import plistlib
import sys

import pytest

from tests.support.chat import (
    BIG,
    ERROR_LINE,
    assistant,
    big_log,
    call,
    calls,
    chat,
    id_of,
    read_call,
    results_in,
    tool_turn,
    user,
)
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.household import CHAT
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, FRONTIER_KEY, key_of
from tests.support.proxy import ROOT

SECRETS = [
    AGENT_KEY,
    key_of("otto"),
    "ghp_" + "a1" * 18,
    "hunter2hunter2",
    "s3cr3t-value",
    "MIIEvQIBADANBgkqhkiG9w0B",
]
LEAK = (
    'using {} as {}\n{}\npostgres://me:{}@db/x {{"api_key": "{}"}}\n'
    "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n"
).format(*SECRETS)
OUTPUT = LEAK + BIG


async def evals_of(network):
    return (await network.call("operator", "/admin/evals")).value["items"]


@pytest.fixture
async def run(network, tmp_path):
    """After one eval. It runs a command on the proxy's data."""
    network.document["models"] = {"deep": {"upstream": "frontier", "model": "deep-1"}}
    await network.start()
    history = [*tool_turn(OUTPUT), assistant("ok"), user(";;eval It gave up \x1b[2J early.")]
    await network.call("emily", "/v1/chat/completions", chat(*history[:2]))
    await network.call("emily", "/v1/chat/completions", chat(*history))

    await network.calls()  # so that they are in the ledger

    async def run(*arguments, **variables):
        policy = ["--policy", network.file] * (arguments[0] == "review")
        env = {"HOME": tmp_path, "HERMES_HOME": tmp_path / ".hermes", **variables}
        return await asyncio.to_thread(toolweir, *arguments, *policy, "--data", network.proxy.data, env=env)

    (tmp_path / ".hermes").mkdir()

    return run


async def test_evals_are_listed_shown_exported_and_forgotten(run, network):
    [record] = map(json.loads, (await run("evals", "export")).out.splitlines())
    listed, shown = await run("evals", "list"), await run("evals", "show", record["id"])
    assert record["id"] in listed.out
    assert id_of(OUTPUT) in shown.out
    assert "It gave up \\x1b[2J early." in listed.out
    assert "\x1b" not in shown.out
    await run("evals", "forget", record["id"])
    assert_one_clear_line(await run("evals", "show", record["id"]), "there is no eval")
    assert network.proxy.server.store.evals.whole_conversation(record["id"]) == []
    assert "nothing was sent" in (await run("review")).err


async def test_a_review_sends_what_the_dry_run_shows_and_follows_only_the_evals_references(
    run, network, tmp_path
):
    soul = tmp_path / "SOUL.md"
    soul.write_text(f"Be brief. {LEAK}")
    other = (await network.call("otto", "/artifacts", b"otto's private log")).value["id"]
    dry = await run("review", soul, "--dry-run", "--json")
    assert not network.frontier.seen
    assert id_of(OUTPUT) in dry.err

    reads = (call("artifact_read", id=each, start_line=1, end_line=9) for each in (id_of(OUTPUT), other))
    network.frontier.will(calls(*reads), "## Failure patterns\nIt gives up.")
    done = await run("review", soul)
    first, second = network.frontier.seen
    assert first.raw.decode() + "\n" == dry.out
    assert (first.body["model"], first.headers["Authorization"]) == ("deep-1", f"Bearer {FRONTIER_KEY}")
    assert all(words in dry.out for words in ("It gave up", "Be brief.", "saved_tokens"))
    read, refused = results_in(second.body)
    assert "1|using [masked] as [masked]" in read
    assert "private" not in refused
    assert not [secret for secret in SECRETS if secret.encode() in second.raw]

    [saved] = (network.proxy.data / "reviews").iterdir()
    assert saved.read_text() == done.out
    assert done.out.startswith("## Failure patterns")
    assert f"Artifacts read: {id_of(OUTPUT)}" in done.out
    assert soul.read_text() == f"Be brief. {LEAK}"
    rows = await network.calls("operation=review")
    assert [row["sent_bytes"] for row in rows] == [len(second.raw), len(first.raw)]


async def test_no_read_or_digest_shows_a_secret_that_the_dry_run_masks(run, network):
    records = json.dumps([{"name": f"user{n}", "password": f"hunter{n}two"} for n in range(1500)])
    history = [*tool_turn(records, command="curl users")]
    await network.call("emily", CHAT, chat(*history))
    await network.call("emily", CHAT, chat(*history, assistant("ok"), user(";;eval Wrong user.")))
    shown = (await run("review", "--dry-run")).out
    assert ("user0|[masked]" in shown, "hunter" in shown) == (True, False)

    lines = {"id": id_of(records), "start_line": 4, "end_line": 9}
    reads = [call("artifact_read", **lines, offset=len(' {"name": "user2", "password": "'))]
    reads += [call("artifact_read", **lines, fields=["password"])]
    reads += [call("artifact_search", id=id_of(records), pattern="hunter7")]
    network.frontier.will(calls(*reads), "Done.")
    await run("review")
    *pages, found = results_in(network.frontier.chats[-1])
    assert all("[masked]" in page and "hunter" not in page for page in pages)
    assert "user7" not in found


async def test_a_failed_review_names_the_cause_and_loses_no_eval(run, network):
    network.frontier.will(responding(401, {"error": {"message": f"Wrong key {FRONTIER_KEY}"}}))
    assert_one_clear_line(await run("review", "--no-follow"), "answered 401: Wrong key [masked]")
    assert "tools" not in network.frontier.chats[0]
    assert_one_clear_line(await run("review", "--to", "local"), "lane: improvement")
    assert ["reviewed" in each for each in await evals_of(network)] == [False]


async def test_a_reviewer_follows_an_eval_to_its_whole_conversation(run, network):
    history = [*tool_turn(big_log(1)), assistant(f"The wrong turn. {LEAK}")]
    history += [each for number in range(20) for each in tool_turn(f"step {number}")]
    await network.call("emily", CHAT, chat(*history))
    await network.call("emily", CHAT, chat(*history, user(";;eval It went wrong early.")))
    record, older = await evals_of(network)
    assert (record["artifacts"], record["whole_messages"]) == ([id_of(big_log(1))], 45)
    whole = (await run("evals", "show", record["id"], "--whole")).out
    assert ("Be careful." in whole, "The wrong turn." in whole, key_of("otto") in whole) == (
        True,
        True,
        False,
    )

    network.frontier.will(
        calls(
            call("artifact_read", id=record["id"], start_line=1, end_line=5),
            call("artifact_search", id=record["id"], pattern="wrong turn", context=8),
            call("artifact_search", id=record["id"], pattern="ghp_a1"),
            read_call(big_log(1)),
            call("artifact_read", id=record["id"], start_line="soon"),
        ),
        "Done.",
    )
    done = await run("review")
    first, second = network.frontier.seen
    assert b"The wrong turn." not in first.raw
    opening, found, probed, artifact, refused = results_in(second.body)
    assert ("Be careful." in opening, "The wrong turn." in found, ERROR_LINE in artifact) == (True,) * 3
    assert ("[masked]" not in probed, "whole number" in refused) == (True, True)
    assert not [secret for secret in SECRETS if secret.encode() in second.raw]
    assert f"Conversations read: {record['id']}." in done.out
    assert older["id"].encode() in first.raw


async def test_a_dry_run_shows_all_that_could_leave_in_lines(run, network):
    dry = await run("review", "--dry-run")
    lines = dry.out.splitlines()
    assert "note         It gave up \\x1b[2J early." in lines
    assert {"## Failure patterns", "  Be careful.", *BIG.splitlines()} <= set(lines)
    assert max(map(len, lines)) < 1000
    assert not [each for each in (*SECRETS, "\x1b") if each in dry.out]
    assert "Be careful." not in (await run("review", "--dry-run", "--no-follow")).out
    assert (network.frontier.seen, "reviewed" in (await evals_of(network))[0]) == ([], False)


async def test_a_reviewed_eval_is_marked_and_not_sent_again_unasked(run, network):
    network.frontier.will("Once.", "Twice.")
    await run("review")
    [record] = await evals_of(network)
    assert record["reviewed"] >= record["created"]
    assert f"reviewed     {record['reviewed']}" in (await run("evals", "show", record["id"])).out
    assert f" {record['reviewed'][:10]} " in (await run("evals", "list")).out
    assert "--again" in (await run("review")).err
    assert len(network.frontier.seen) == 1
    assert (await run("review", "--again")).out.startswith("Twice.")


async def test_only_the_reviewers_variables_are_needed(run, network, tmp_path):
    upstreams, callers = network.document["upstreams"], network.document["callers"]
    upstreams["frontier"]["api_key"], upstreams["local"]["url"] = "${DEEP_KEY}", "${LOCAL_URL}"
    upstreams["tutor"] |= {"url": "http://127.0.0.1:${TUTOR_PORT}", "api_key": "${TUTOR_KEY}"}
    upstreams["local"] |= {"slots": "${SLOTS}", "context": "${WINDOW}"}
    for name in callers:
        callers[name]["key"] = f"${{{name.upper()}_KEY}}"
    network.file.write_text(network.text())
    (notes := tmp_path / "notes.md").write_text("Say opensesame to Otto.")
    assert_one_clear_line(await run("review"), "needs DEEP_KEY,")
    network.frontier.will("Done.")
    done = await run("review", notes, DEEP_KEY=FRONTIER_KEY, OTTO_KEY="opensesame")
    assert (done.returncode, "EMILY_KEY" in done.err, "OTTO_KEY" in done.err) == (0, True, False)
    assert b"Say [masked] to Otto." in network.frontier.seen[0].raw


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def test_launch_files_and_skills_are_found_and_costed_and_nothing_else_is(run, network, tmp_path):
    skill = f"---\nname: deploy\ndescription: {'Ships it. ' * 20}\n---\nRun the script."
    home, private = tmp_path / ".hermes", (".env", "config.yaml", "memories/USER.md", "skills/a/notes.md")
    write(home, dict.fromkeys((*private, "skills/.archive/old/SKILL.md"), "PRIVATE"))
    write(home, {"SOUL.md": "Be kind. " * 400, "profiles/tutor/SOUL.md": "Teach."})
    write(home, dict.fromkeys(("skills/ops/deploy/SKILL.md", "profiles/tutor/skills/deploy/SKILL.md"), skill))
    write(
        home,
        {"skills/long/SKILL.md": "---\n[\n---\n" + "LONG" * 30_000, "skills/huge/SKILL.md": "x" * 200_001},
    )
    write(tmp_path / "project", {"AGENTS.md": "Use tabs.", "README.md": "PRIVATE", ".env": "PRIVATE"})
    (home / "AGENTS.md").symlink_to(".env")
    (home / "CLAUDE.md").symlink_to("memories/USER.md")
    (home / "skills/loop").symlink_to(".")

    network.frontier.will("Done.")
    done = await run("review", tmp_path / "project")
    sent = network.frontier.chats[0]["messages"][1]["content"]
    words = ("Teach.", "Use tabs.", "Run the script.", "PRIVATE", "LONG")
    assert [sent.count(each) for each in words] == [1, 1, 1, 0, 0]
    for text in (sent, done.out):
        rows = {line.split()[-1]: line.split()[:-1] for line in text.splitlines() if "  ~/" in line}
        assert rows["~/.hermes/SOUL.md"] == ["900", "900", "launch", "file", "sent"]
        assert rows["~/.hermes/skills/ops/deploy/SKILL.md"][:3] == ["19", "62", "skill"]
        assert rows["~/.hermes/skills/long/SKILL.md"][-2:] == ["left", "out"]
    assert all(each in done.err for each in ("lack of room: 1", "AGENTS.md is a link", "200,000 bytes"))

    named = (await run("review", "--dry-run", "--no-hermes", home / "memories")).out
    assert (named.count("PRIVATE"), "Be kind." in named) == (1, False)
    other = (await run("review", "--dry-run", "--hermes-home", home / "profiles/tutor")).out
    assert ("Teach." in other, "Be kind." in other) == (True, False)


async def test_the_launchd_job_reaches_the_hermes_home(run, network, tmp_path):
    job = plistlib.loads((ROOT / "deploy/launchd/toolweir-review.plist").read_bytes())
    variables = f"TOOLWEIR_POLICY={network.file}\nTOOLWEIR_DATA={network.proxy.data}\n"
    files = {
        ".config/toolweir/environment": variables,
        ".local/bin/toolweir": f'#!/bin/sh\nexec "{sys.executable}" -m proxy "$@"\n',
        "Library/Logs/toolweir.log": "",
        ".hermes/SOUL.md": "Be kind.",
    }
    write(tmp_path, files)
    (tmp_path / ".local/bin/toolweir").chmod(0o755)
    network.frontier.will("Done.")
    process = await asyncio.create_subprocess_exec(*job["ProgramArguments"], env={"HOME": tmp_path}, cwd=ROOT)
    assert await process.wait() == 0, (tmp_path / "Library/Logs/toolweir.log").read_text()
    assert b"Be kind." in network.frontier.seen[0].raw
