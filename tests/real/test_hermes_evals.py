""";;eval in a chat with a real Hermes API server, as Herald's `dispatch_chat` sends it."""

import asyncio
import json

import pytest
import yaml

from tests.real.test_hermes_network import Herald
from tests.support.chat import call, calls
from tests.support.cli import toolweir
from tests.support.hermes import Hermes
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, caller, key_of
from tests.support.proxy import free_port, until
from tests.support.wiretap import Wiretap

pytestmark = pytest.mark.hermes


def choose(body):
    if body["messages"][-1]["role"] == "tool" or not body.get("tools"):
        return "It counts."
    return calls(call("terminal", command="seq 1 6000"))


async def test_the_eval_has_the_sessions_turns_and_the_agents_artifact(spawn, model, tmp_path):
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 131072}]})
    model.otherwise = choose
    port, policy = free_port(), tmp_path / "policy.yaml"
    upstreams = {"tutor": {"kind": "agent", "url": f"http://127.0.0.1:{port}", "api_key": AGENT_KEY}}
    callers = caller("emily", {"tutor": ["chat"]}) | caller("tutor", {"default": ["infer"]})
    policy.write_text(yaml.safe_dump({"version": 1, "upstreams": upstreams, "callers": callers}))
    proxy = await spawn("--policy", policy)
    server = {"enabled": True, "extra": {"host": "127.0.0.1", "port": port, "key": AGENT_KEY}}
    tutor = Hermes(tmp_path / "tutor", f"{proxy.url}/v1", key_of("tutor"), platforms={"api_server": server})
    async with tutor.gateway():
        await until(Wiretap(port).target_listens, 120)
        emily = Herald(f"{proxy.url}/to/tutor", "emily")
        session = (await emily.json("/api/sessions", {"title": "Herald: tutor"}))["session"]["id"]
        await emily.chat(session, "Count for me.")
        answer = await emily.chat(session, ";;eval It said too little.")
    record = json.loads((await asyncio.to_thread(toolweir, "evals", "export", "--data", proxy.data)).out)
    assert (record["id"] in answer, "lacks" in answer) == (True, False)
    asked, called, result, said = record["turns"]
    assert (asked["text"], called["calls"][0]["tool"], said["text"]) == (
        "Count for me.",
        "terminal",
        "It counts.",
    )
    assert len(record["artifacts"]) == 1
    assert result["results"][0]["artifacts"] == record["artifacts"]
