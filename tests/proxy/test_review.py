import asyncio
import json

import pytest

from tests.support.chat import BIG, assistant, call, calls, chat, id_of, results_in, tool_turn, user
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, FRONTIER_KEY, key_of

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


@pytest.fixture
async def run(network):
    """After one eval. It runs a command on the proxy's data."""
    network.document["models"] = {"deep": {"upstream": "frontier", "model": "deep-1"}}
    await network.start()
    history = [*tool_turn(OUTPUT), assistant("ok"), user(";;eval It gave up \x1b[2J early.")]
    await network.call("emily", "/v1/chat/completions", chat(*history[:2]))
    await network.call("emily", "/v1/chat/completions", chat(*history))

    await network.calls()  # so that they are in the ledger

    async def run(*arguments):
        policy = ["--policy", network.file] * (arguments[0] == "review")
        return await asyncio.to_thread(toolweir, *arguments, *policy, "--data", network.proxy.data)

    return run


async def test_evals_are_listed_shown_exported_and_forgotten(run):
    [record] = map(json.loads, (await run("evals", "export")).out.splitlines())
    listed, shown = await run("evals", "list"), await run("evals", "show", record["id"])
    assert record["id"] in listed.out
    assert id_of(OUTPUT) in shown.out
    assert "It gave up \\x1b[2J early." in listed.out
    assert "\x1b" not in shown.out
    await run("evals", "forget", record["id"])
    assert_one_clear_line(await run("evals", "show", record["id"]), "there is no eval")
    assert "nothing was sent" in (await run("review")).err


async def test_a_review_sends_what_the_dry_run_shows_and_follows_only_the_evals_references(
    run, network, tmp_path
):
    soul = tmp_path / "SOUL.md"
    soul.write_text(f"Be brief. {LEAK}")
    other = (await network.call("otto", "/artifacts", b"otto's private log")).value["id"]
    dry = await run("review", soul, "--dry-run")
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


async def test_a_failed_review_names_the_cause_and_loses_no_eval(run, network):
    network.frontier.will(responding(401, {"error": {"message": f"Wrong key {FRONTIER_KEY}"}}))
    assert_one_clear_line(await run("review", "--no-follow"), "answered 401: Wrong key [masked]")
    assert "tools" not in network.frontier.chats[0]
    assert_one_clear_line(await run("review", "--to", "local"), "lane: improvement")
    assert len((await network.call("operator", "/admin/evals")).value["items"]) == 1
