"""Two real Hermes API servers behind the proxy, called as Herald and as `escalate_remote` call them."""

import asyncio
import contextlib
import json
import urllib.error
import urllib.request

import pytest
import yaml

from tests.support.chat import call, calls, results_in
from tests.support.hermes import Hermes
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, SESSION, bearer, caller, key_of, routing_block
from tests.support.proxy import free_port, until
from tests.support.wiretap import Wiretap

pytestmark = pytest.mark.hermes


def choose(body):
    asked = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if body["messages"][-1]["role"] == "tool":
        return f"The tool said: {results_in(body)[-1]}"
    if "Clean up" in asked[-1]:
        return calls(call("terminal", command="rm -rf ./precious"))
    if "Take your time" in asked[-1]:
        return calls(call("terminal", command="sleep 100"))
    return f"{body['model']} heard: {' / '.join(asked)}"


class Herald:
    """The requests of Herald's tools, by urllib as Herald sends them."""

    def __init__(self, url, name):
        self._url, self._name = url, name
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    async def open(self, path, body=None, **headers):
        headers = {**bearer(self._name), "Content-Type": "application/json", **headers}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        request = urllib.request.Request(self._url + path, data, headers)
        return await asyncio.to_thread(self._opener.open, request, timeout=120)

    async def json(self, path, body=None):
        with await self.open(path, body) as response:
            return json.loads(await asyncio.to_thread(response.read))

    async def events(self, path, body=None, **headers):
        with await self.open(path, body, **headers) as response:
            while line := await asyncio.to_thread(response.readline):
                if line.startswith(b"data: "):
                    yield "[DONE]" if b"[DONE]" in line else json.loads(line[6:])

    async def chat(self, session, text, model="hermes-agent"):
        body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": True}
        *chunks, done = [
            event async for event in self.events("/v1/chat/completions", body, **{SESSION: session})
        ]
        choices = [choice for chunk in chunks for choice in chunk.get("choices", [])]
        assert (choices[-1]["finish_reason"], done) == ("stop", "[DONE]")
        return "".join(choice["delta"].get("content") or "" for choice in choices)


@pytest.fixture
async def lab(spawn, model, tmp_path):
    """The agents' own model calls go through the proxy too. A wiretap shows all that reaches an agent."""
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 131072}]})
    model.otherwise = choose
    async with contextlib.AsyncExitStack() as stack:
        ports = {name: free_port() for name in ("tutor", "broker")}
        taps = {
            name: await stack.enter_async_context(Wiretap(port).running()) for name, port in ports.items()
        }
        upstreams = {
            name: {"kind": "agent", "url": tap.url, "api_key": AGENT_KEY} for name, tap in taps.items()
        }
        upstreams["broker"]["remote"] = True
        callers = caller("emily", {"tutor": ["chat", "dispatch"], "broker": ["chat"]}, max_hops=3)
        callers |= caller("otto", {"tutor": ["chat", "dispatch"]}) | caller("operator", {}, admin=True)
        callers |= caller("tutor", {"default": ["infer"]}) | caller("broker", {"default": ["infer"]})
        (tmp_path / "policy.yaml").write_text(
            yaml.safe_dump({"version": 1, "upstreams": upstreams, "callers": callers})
        )
        proxy = await spawn("--policy", tmp_path / "policy.yaml")
        agents = {}
        for name, port in ports.items():
            extra = {
                "host": "127.0.0.1",
                "port": port,
                "key": AGENT_KEY,
                "model_routes": {"fast": {"model": "small"}},
            }
            config = {
                "platforms": {"api_server": {"enabled": True, "extra": extra}},
                "approvals": {"mode": "manual"},
            }
            agents[name] = Hermes(tmp_path / name, f"{proxy.url}/v1", key_of(name), **config)
            await stack.enter_async_context(agents[name].gateway())
        for tap in taps.values():
            await until(tap.target_listens, 120)
        yield proxy, taps, agents


async def refused(tap, request, code):
    before = tap.received
    with pytest.raises(urllib.error.HTTPError) as refusal:
        await request
    with refusal.value as response:
        assert (response.status, json.load(response)["error"]["code"]) == (403, code)
    assert tap.received == before


async def chat_keeps_its_session(emily, otto, tap):
    assert (await emily.json("/v1/health"))["status"] == "ok"
    assert "fast" in [entry["id"] for entry in (await emily.json("/v1/models"))["data"]]
    session = (await emily.json("/api/sessions", {"title": "Herald: tutor"}))["session"]["id"]
    assert await emily.chat(session, "Explain decorators.") == "gpt-4o heard: Explain decorators."
    assert await emily.chat(session, "Shorter.", "fast") == "small heard: Explain decorators. / Shorter."
    await refused(tap, otto.chat(session, "What was said?"), "not_owner")
    chats = tap.received.count(b"POST")
    with pytest.raises(urllib.error.HTTPError, match="403"):
        await emily.chat(session, "Again.", "fsat")
    assert tap.received.count(b"POST") == chats

    derived = set()
    for herald in (emily, otto):
        with await herald.open(
            "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}
        ) as reply:
            derived.add(reply.headers[SESSION])
    assert len(derived) == 2


async def a_dangerous_command_can_only_be_denied(emily, tap, agent):
    (agent.work / "precious").mkdir()
    run = "/v1/runs/" + (await emily.json("/v1/runs", {"input": routing_block(1, 6, "Clean up.")}))["run_id"]
    seen = []
    async for event in emily.events(f"{run}/events"):
        seen.append(event["event"])
        if event["event"] == "approval.request":
            await refused(tap, emily.json(f"{run}/approval", {"choice": "approve"}), "approval")
            await emily.json(f"{run}/approval", {"choice": "deny", "all": False})
    assert {"tool.started", "approval.request", "run.completed"} <= set(seen)
    assert (await emily.json(run))["status"] == "completed"
    assert (agent.work / "precious").exists()


async def a_run_is_stopped_by_its_caller_alone(emily, otto, tap):
    run = "/v1/runs/" + (await emily.json("/v1/runs", {"input": "Take your time."}))["run_id"]
    seen = []
    async for event in emily.events(f"{run}/events"):
        seen.append(event["event"])
        if event["event"] == "tool.started":
            await refused(tap, otto.json(f"{run}/stop", b""), "not_owner")
            await refused(tap, otto.json(run), "not_owner")
            assert (await emily.json(f"{run}/stop", b""))["status"] == "stopping"
    assert seen[-1] == "run.cancelled"


async def test_herald_and_an_escalation_work_through_the_proxy(lab):
    proxy, taps, agents = lab
    emily, otto = (Herald(f"{proxy.url}/to/tutor", name) for name in ("emily", "otto"))
    await chat_keeps_its_session(emily, otto, taps["tutor"])
    await a_dangerous_command_can_only_be_denied(emily, taps["tutor"], agents["tutor"])
    await a_run_is_stopped_by_its_caller_alone(emily, otto, taps["tutor"])
    await refused(taps["tutor"], emily.json("/v1/runs", {"input": routing_block(4, 6)}), "hops")

    broker = f"{proxy.url}/to/broker"
    messages = [{"role": "system", "content": "Use the cluster."}, {"role": "user", "content": "Run MaxEnt."}]
    escalation = {"model": "hermes", "messages": messages}
    await refused(taps["broker"], Herald(broker, "otto").json("/v1/chat/completions", escalation), "no_route")
    await refused(taps["broker"], Herald(broker, "emily").json("/v1/runs", {"input": "x"}), "capability")
    reply = await Herald(broker, "emily").json("/v1/chat/completions", escalation)
    assert reply["choices"][0]["message"]["content"] == "gpt-4o heard: Run MaxEnt."

    [left] = json.loads(
        (await proxy.fetch("/admin/calls?left_machine=true", headers=bearer("operator"))).data
    )["items"]
    assert (left["caller"], left["upstream"], left["sent_bytes"]) == (
        "emily",
        "broker",
        len(json.dumps(escalation)),
    )
    everything = json.loads((await proxy.fetch("/admin/calls?limit=500", headers=bearer("operator"))).data)
    traces = {
        operation: {
            each["trace_id"]
            for each in everything["items"]
            if each["operation"] == operation and each["rounds"] and each["category"] == "ok"
        }
        for operation in ("infer", "chat", "start_run")
    }
    assert traces["start_run"]
    assert traces["chat"] | traces["start_run"] <= traces["infer"]
    assert not any(key_of("emily").encode() in tap.received for tap in taps.values())
    assert await proxy.metric("toolweir_policy_denials_total", caller="tutor") == 0
    assert await proxy.metric("toolweir_policy_denials_total", caller="none") == 0
