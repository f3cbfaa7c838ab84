import json

import pytest

from tests.support.chat import chat, user
from tests.support.policy import AGENT_KEY, FRONTIER_KEY, key_of
from tests.support.proxy import free_port

CHAT = "/v1/chat/completions"
TASK = {"model": "hermes", "messages": [user("Run MaxEnt on the records.")]}


async def test_only_an_admin_gets_in_and_the_attempt_is_recorded(network):
    await network.start()
    for path, body in (
        ("/admin/calls", None),
        ("/admin/topology", None),
        ("/admin/reload", b""),
        ("/admin/x", None),
    ):
        await network.denied("not_admin", "emily", path, body)
        await network.denied("no_key", None, path, body, status=401)
    assert len(await network.calls("denied=true&caller=emily")) == 4


async def test_the_ledger_shows_what_left_the_machine_and_no_task_or_key(network):
    upstreams = network.document["upstreams"]
    upstreams["tutor"]["remote"] = True
    upstreams["local"] |= {"remote": True, "url": f"http://127.0.0.1:{free_port()}"}
    await network.start()
    await network.call("emily", f"/to/tutor{CHAT}", TASK)
    await network.call("emily", f"/to/frontier{CHAT}/{key_of('emily')}", TASK)
    assert (await network.call("emily", CHAT, TASK)).status == 502
    [row] = await network.calls("left_machine=true")
    assert (row["caller"], row["upstream"], row["sent_bytes"]) == ("emily", "tutor", len(json.dumps(TASK)))
    assert row["host"] == network.agent.root.removeprefix("http://")
    await network.proxy.stop()
    stored = b"".join(path.read_bytes() for path in network.proxy.data.glob("ledger*"))
    assert not [secret for secret in ("MaxEnt", AGENT_KEY, key_of("emily")) if secret.encode() in stored]


async def test_task_text_is_kept_if_asked_for(network):
    network.document["storage"] = {"record_tasks": True}
    await network.start()
    await network.call("emily", f"/to/tutor{CHAT}", TASK)
    await network.call("emily", CHAT, TASK)
    assert [row["task"] for row in await network.calls()] == [None, "Run MaxEnt on the records."]


async def test_calls_are_filtered_and_paged_while_more_arrive(network):
    await network.start()
    for name in ("emily", "otto") * 4:
        await network.call(name, CHAT, chat())
    await network.call("emily", f"/to/frontier{CHAT}", chat())
    ids, following = [], "/admin/calls?caller=emily&status=200&since=1h&limit=3"
    while following:
        page = (await network.call("operator", following)).value
        ids, following = ids + [row["id"] for row in page["items"]], page["next"]
        await network.call("emily", CHAT, chat())
    assert ids == [7, 5, 3, 1]
    [denial] = await network.calls("denied=true")
    assert (denial["outcome"], denial["upstream"], denial["rounds"]) == ("no_route", "frontier", 0)
    assert await network.calls("until=2001-01-01") == await network.calls("caller=' OR 1=1 --") == []


@pytest.mark.parametrize("query", ["callr=emily", "denied=maybe", "limit=0", "since=yesterday", "status=ok"])
async def test_a_bad_filter_is_refused_by_name(network, query):
    await network.start()
    message = await network.denied("bad_parameter", "operator", f"/admin/calls?{query}", status=400)
    assert query.partition("=")[0] in message


async def test_the_topology_has_configured_and_observed_edges_and_no_credential(network):
    network.document["upstreams"]["frontier"]["url"] += "/path-secret?key=query-secret"
    await network.start()
    await network.call("emily", f"/to/tutor{CHAT}", TASK)
    await network.call("otto", f"/to/frontier{CHAT}", TASK)
    response = await network.call("operator", "/admin/topology")
    edges = {(edge["caller"], edge["upstream"]): edge for edge in response.value["items"]}
    assert edges["emily", "tutor"]["configured"]["capabilities"] == ["chat", "dispatch"]
    assert edges["emily", "tutor"]["observed"]["calls"] == 1
    assert edges["emily", "local"]["observed"] is None
    assert (edges["otto", "frontier"]["configured"], edges["otto", "frontier"]["observed"]["denials"]) == (
        None,
        1,
    )
    assert not [
        secret for secret in (AGENT_KEY, FRONTIER_KEY, "-key-", "-secret") if secret in response.data.decode()
    ]
