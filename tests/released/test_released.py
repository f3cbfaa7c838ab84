"""What a release stored opens whole, and its conversations go on as that release would have sent them."""

import json
import tarfile
from pathlib import Path

import pytest

from storage.artifacts.retention import Retention
from storage.backends.location import Servers
from tests.released.setting import extend
from tests.support.apis import APIS
from tests.support.chat import big_log, chat, id_of, results_in, tool_turn
from tests.support.model import responding
from tests.support.policy import SESSION

ESCAPED = str({"stdout": big_log(2), "returncode": 1})


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.shared)])
async def released(request, network, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"a30a314-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    ledger = None
    if request.param == "postgres":
        import psycopg

        ledger = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(ledger) as connection:
            connection.execute((tmp_path / "ledger.sql").read_text())
    extend(network)
    await network.start(servers=Servers(ledger))
    return json.loads((tmp_path / "expected.json").read_text())


async def test_every_conversation_goes_on_with_the_same_prompt(released, network):
    apis = {kind.path: kind(network.model) for kind in APIS}
    for each in released["conversations"] * 2:
        assert (await network.call("emily", each["path"], each["request"])).status == 200
        assert apis[each["path"]].sent[-1] == each["upstream"], each["name"]
    assert not any(call["prefix_breaks"] for call in await network.calls("limit=999"))


async def test_artifacts_calls_evals_and_owners_are_all_there(released, network):
    assert len(await network.calls("limit=999")) == released["calls"]
    assert len((await network.call("operator", "/admin/evals")).value["items"]) == 1
    for artifact in released["artifacts"]:
        got = await network.call("emily", f"/artifacts/{artifact['id']}?lines=1-3")
        assert got.data.decode() == artifact["text"]
    run, chat_path = f"/v1/runs/{released['run']}", "/to/tutor/v1/chat/completions"
    network.agent.routes[run] = responding(200, {"status": "completed"})
    session = {SESSION: released["session"]}
    assert (await network.call("emily", f"/to/tutor{run}")).status == 200
    assert (await network.call("emily", chat_path, chat(model="fast"), **session)).status == 200
    await network.denied("not_owner", "otto", f"/to/tutor{run}")
    await network.denied("not_owner", "otto", chat_path, chat(model="fast"), **session)


@pytest.mark.parametrize("pruned", [False, True])
async def test_an_artifact_keeps_the_lines_that_its_digests_count(released, network, pruned):
    """The first view left this result on one line. The second would make a thousand of it."""
    store = network.proxy.server.store
    if pruned:
        store.pruner.prune(Retention(seconds=0.001))
    await network.call("emily", "/v1/chat/completions", chat(*tool_turn(ESCAPED), task="Something new."))
    assert "start_line=1, end_line=1)" in results_in(network.model.chats[-1])[0]
    assert (await network.call("emily", f"/artifacts/{id_of(ESCAPED)}")).data.decode() == ESCAPED
