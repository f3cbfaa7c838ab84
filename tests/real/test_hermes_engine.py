"""The context engine in real Hermes. The model says how much it has read, as it would of an aged prompt."""

import contextlib
import json

import aiohttp
import pytest

from tests.support.chat import assistant, call, calls, id_in, id_of, results_in, user
from tests.support.hermes import Hermes
from tests.support.model import events_for, responding, streaming
from tests.support.proxy import free_port, until

pytestmark = pytest.mark.hermes

WINDOW = 131_072
HEADER = "X-Toolweir-Compaction"
OVERFLOW = responding(400, {"error": {"message": "the request exceeds the available context size"}})
# For scripts that run in Hermes's Python. The history is twice the window.
PRELUDE = """
from run_agent import AIAgent
from hermes_cli.config import load_config, save_config

URL = load_config()["model"]["base_url"]

def agent(model="gpt-4o", **more):
    return AIAgent(base_url=URL, api_key="none", provider="custom", model=model, quiet_mode=True, **more)

def history():
    messages = [{"role": "user", "content": "Read them."}]
    for n in range(50):
        made = {"id": f"c{n}", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
        messages += [{"role": "assistant", "content": "", "tool_calls": [made]}]
        messages += [{"role": "tool", "tool_call_id": f"c{n}", "content": f"line {n:4}\\n" * 2000}]
    return [*messages, {"role": "assistant", "content": "Done."}]
"""


@pytest.fixture
def hermes_at(model, tmp_path):
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": WINDOW}]})

    def hermes_at(url, **config):
        hermes = Hermes(tmp_path, model.url, skills={"creation_nudge_interval": 0}, **config)
        hermes.set_up(url)
        return hermes

    return hermes_at


def greet(model, ageing):
    """The model stands in for the proxy too, so that a test sees the headers that Hermes sends."""
    model.routes["/plugin"] = responding(200, {"protocol": 1, "threshold": None, "ageing": ageing})


def having_read(share, message):
    usage = share and {"prompt_tokens": int(share * WINDOW), "completion_tokens": 5}
    return streaming(*events_for(message, usage))


def reads(hermes, count):
    """Each is about a tenth of the window."""
    for part in range(count):
        lines = (f"value_{part}_{n} = compute({n}, '{'never shortened ' * 5}')\n" for n in range(450))
        (hermes.work / f"part{part}.py").write_text("".join(lines))
    return [calls(call("read_file", path=f"part{part}.py")) for part in range(count)]


def follow(model, steps):
    model.otherwise = lambda body: steps.pop(0) if body.get("tools") else "The summary."


def summaries(model):
    """For each, how many of the agent's calls came before it."""
    kinds = [bool(body.get("tools")) for body in model.chats]
    return [sum(kinds[:at]) for at, is_agents in enumerate(kinds) if not is_agents]


def headers(model):
    return {seen.headers.get(HEADER) for seen in model.seen if b'"tools"' in seen.raw}


async def test_the_summary_is_only_the_backstop_and_ids_outlive_it(spawn, model, hermes_at):
    hermes = hermes_at((await spawn()).url)
    build = calls(call("terminal", command="seq 20000; echo 'm.c:1:1: error: no depth'; exit 2"))
    *early, last, full = reads(hermes, 13)
    steps = [having_read(0.5, step) for step in (build, *early)]
    steps += [having_read(0.95, last), having_read(0.99, full)]
    steps += [having_read(0.5, calls(call("terminal", command=f"seq {n} 500"))) for n in range(3)]

    async def read_back(request):
        read = call("artifact_read", id=id_of(results_in(model.chats[2])[1]), start_line=7, end_line=7)
        return await having_read(0.3, calls(read))(request)

    # The proxy answers the first overflow itself, with a batch. Only the second reaches Hermes.
    follow(model, [*steps, OVERFLOW, OVERFLOW, read_back, "Done."])
    assert "Done." in await hermes.ask("Build it, and read every part.")

    assert summaries(model) == [14, 19]
    digest, first_read = results_in(model.chats[2])
    for body in (model.chats[15], model.chats[-1]):
        (summary,) = (m["content"] for m in body["messages"] if "- art_" in (m["content"] or ""))
        assert summary.startswith("[CONTEXT COMPACTION")
        assert summary.count(f"- {id_of(first_read)}: read of part0.py\n") == 1
        assert summary.endswith("not the summary above ---")
    assert f"- {id_in(digest)}: run of `seq 20000; " in summary
    assert "exit 2, “m.c:1:1: error: no depth”" in summary
    assert "value_0_6 = " in results_in(model.chats[-1])[-1]
    assert not any("read of part0.py" in json.dumps(body) for body in model.chats if not body.get("tools"))


async def test_a_resumed_session_a_subagent_and_a_server_without_usage(model, hermes_at):
    greet(model, True)
    hermes = hermes_at(model.root)
    steps = [*reads(hermes, 11), {"content": "Done."}]
    parent, child = [*steps, calls(call("delegate_task", goal="Read."))], steps

    async def after_the_child(request):
        await until(lambda: not child)
        return await having_read(None, {"content": "Done."})(request)

    def choose(body):
        left = child if "Read." in json.dumps(body["messages"][1:2]) else parent
        return having_read(None, left.pop(0)) if left else after_the_child

    model.otherwise = choose
    await hermes.run("chat", "-Q", "-q", "Read every part.")
    await hermes.run("chat", "-Q", "--continue", "-q", "Have another read them.")
    assert len(model.seen[-1].raw) // 4 > WINDOW
    assert len({seen.headers.get("X-Hermes-Session-Id") for seen in model.seen} - {None}) == 2
    assert (summaries(model), headers(model)) == ([], {"usage"})


async def test_a_gateway_remembers_usage_from_one_turns_agent_to_the_next(model, hermes_at, http):
    greet(model, True)
    server = {"host": "127.0.0.1", "port": free_port(), "key": "k" * 20}
    hermes = hermes_at(model.root, platforms={"api_server": {"enabled": True, "extra": server}})
    url = f"http://127.0.0.1:{server['port']}/v1"
    talk = [say(f"word{n} " * 500) for n in range(20) for say in (user, assistant)]
    follow(model, [having_read(share, {"content": "Yes."}) for share in (0.9, 0.99, 0.3)])

    async def answers():
        with contextlib.suppress(aiohttp.ClientConnectionError):
            body, key = {"messages": [*talk, user("Go on.")]}, {"Authorization": f"Bearer {server['key']}"}
            async with http.post(f"{url}/chat/completions", json=body, headers=key) as response:
                return "Yes." in await response.text()

    async with hermes.gateway():
        for _ in range(3):
            await until(answers, 90)
    assert (summaries(model), headers(model)) == ([2], {"usage"})


async def test_where_the_proxy_does_not_age_hermes_compacts_when_it_would_alone(model, hermes_at):
    greet(model, False)
    hermes, when = hermes_at(model.root, compression={"threshold": 0.85}), {}
    config = hermes.home / "config.yaml"
    for enabled in ("toolweir", "none"):  # The engine is still selected when its plugin is off.
        config.write_text(config.read_text().replace("[toolweir]", f"[{enabled}]"))
        model.seen.clear()
        follow(model, [*(having_read(0.1, step) for step in reads(hermes, 9)), "Done."])
        assert "Done." in await hermes.ask("Read every part.")
        when[headers(model).pop()] = summaries(model)
    assert when == {"usage": [8], None: [8]}


async def test_with_the_proxy_down_every_setting_and_decision_is_hermess_own(hermes_at):
    settings = {"threshold": 0.8, "target_ratio": 0.3, "protect_first_n": 1, "protect_last_n": 7}
    model = {"default": "gpt-4o", "api_key": "none", "max_tokens": 8192, "context_length": WINDOW}
    compression = settings | {"abort_on_summary_failure": True}
    hermes = hermes_at(f"http://127.0.0.1:{free_port()}", compression=compression, model=model)
    script = """
def state(model):
    engine = agent(model, session_id="s").context_compressor
    said = [engine.name, dict(vars(engine))]
    for window in (engine.context_length, 65536, 10**6):
        engine.update_model("other", window, base_url=URL)
        engine.update_from_response({"prompt_tokens": 1000})
        for tokens in (engine.threshold_tokens - 1, engine.threshold_tokens):
            defers = engine.should_defer_preflight_to_real_usage(tokens)
            said += [tokens, defers, engine.should_compress(tokens)]
    return said

models = ("gpt-4o", "trinity-large-thinking")
ours = list(map(state, models))
save_config(load_config() | {"context": {"engine": "compressor"}})
stock = list(map(state, models))
found = [[[a[0], {name: a[1][name] for name in b[1]}, *a[2:]], b] for a, b in zip(ours, stock)]
"""
    usual, special = await hermes.evaluate(PRELUDE + script)
    for ours, stock in (usual, special):
        assert (ours[0], stock[0]) == ("toolweir", "compressor")
        assert ours[1:] == stock[1:]
    assert (usual[0][1]["threshold_tokens"], special[0][1]["threshold_percent"]) == (98_304, 0.75)


async def test_switches_commands_and_a_gateways_check_between_turns(model, hermes_at):
    greet(model, True)
    model.otherwise = lambda _body: "The summary."
    script = """
def shrinks(agent, **options):
    return len(agent._compress_context(history(), "", approx_tokens=120_000, **options)[0]) < 100

def hygiene():
    made = agent(session_id="chat")
    made.context_compressor.bind_session_state(None, "chat")
    return shrinks(made)

engine = agent(session_id="chat").context_compressor
engine.update_from_response({"prompt_tokens": 120_000})
found = {"hygiene at 92%": hygiene(), "ours": engine.should_compress(300_000)}
engine.update_model("gpt-4o", 65_536, base_url=URL)
found["a smaller window"] = engine.should_compress(300_000)
engine.update_model("gpt-4o", 131_072, base_url="http://127.0.0.1:9/v1")
found["past the proxy"] = engine.should_compress(100_000)
engine.update_model("gpt-4o", 131_072, base_url=URL)
engine.update_from_response({"prompt_tokens": 128_000})
found["hygiene at 98%"] = hygiene()
found["/compress"] = shrinks(agent(), force=True)
found["/compress in the TUI"] = shrinks(agent())
save_config(load_config() | {"compression": {"hygiene_hard_message_limit": 100}})
found["hygiene at its limit"] = hygiene()

talk = [{"role": role, "content": f"word{n} " * 2000} for n in range(25) for role in ("user", "assistant")]
left = agent().run_conversation("Go on.", conversation_history=talk)["messages"]
found["talk that can't age"] = len(left) < 50
"""
    found = await hermes_at(model.root).evaluate(PRELUDE + script)
    waits = [case for case, compacts in found.items() if not compacts]
    assert waits == ["hygiene at 92%", "ours", "a smaller window"]


@pytest.mark.parametrize("engine", ["toolweir", "zed"])
async def test_a_broken_engine_or_another_vendors_leaves_the_rest_working(model, hermes_at, engine):
    greet(model, True)
    plugins = {"enabled": ["zed"] if engine == "zed" else []}
    hermes = hermes_at(model.root, context={"engine": engine}, plugins=plugins)
    if engine == "toolweir":
        (hermes.home / "plugins/toolweir/engine.py").write_text("from agent import what_has_gone")
    (zed := hermes.home / "plugins/zed").mkdir()  # It loads after ours.
    (zed / "plugin.yaml").write_text("name: zed")
    (zed / "__init__.py").write_text(
        "from agent.context_compressor import ContextCompressor\n"
        "class Zed(ContextCompressor): name = 'zed'\n"
        "def register(ctx): ctx.register_context_engine(Zed('m', config_context_length=65536))"
    )
    script = "made = agent(); made.run_conversation('Hello.'); found = made.context_compressor.name"
    assert await hermes.evaluate(PRELUDE + script) == engine.replace("toolweir", "compressor")
    assert headers(model) == {None}
    assert "X-Hermes-Session-Id" in model.seen[-1].headers
