"""Claude Code, Codex, opencode and pi, as they are released, through `toolweir run`."""

import json
import re
import shutil
import socket
import subprocess

import pytest

from tests.support.agents import AGENTS, LOGIN, Claude, Codex, Opencode, Pi, modules
from tests.support.apis import Step
from tests.support.chat import ERROR_LINE, id_in
from tests.support.cli import toolweir
from tests.support.proxy import is_running, until

pytestmark = pytest.mark.agents

LINES = [
    f"[{n:4}/3070] Building C object src/module_{n % 97:02}/unit_{n * 7919 % 10007:05}.c.o, ok"
    for n in range(3070)
]
LINES[1499] = ERROR_LINE
BUILD = "\n".join(LINES) + "\n"
SOURCE = [
    f"def level_{n}(gauge):\n    return gauge.read({n}) * {n * 37 % 101} + gauge.offset\n" for n in range(495)
]


@pytest.fixture(autouse=True)
def _loopback_alone():
    """Each of them dials out by default."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket(type=socket.SOCK_DGRAM) as probe, pytest.raises(OSError, match="unreachable"):
        probe.connect(("192.0.2.1", 9))  # This sends nothing. It only asks for a route.


@pytest.fixture
def agent_of(model, tmp_path):
    def agent_of(kind):
        agent = kind(tmp_path, model)
        agent.configure(model.root)
        (agent.project / "build.txt").write_text(BUILD)
        (agent.project / "gauges.py").write_text("\n".join(SOURCE))
        # Without the pause, opencode would often lose a part: it stops reading when a command exits.
        (agent.project / "build").write_text("#!/bin/sh\ncat build.txt\nsleep 0.5\nexit ${1:-2}\n")
        (agent.project / "build").chmod(0o755)
        return agent

    return agent_of


def last_result(agent):
    return agent.api.results_in(agent.api.sent[-1])[-1]


def then(agent, step_for):
    """A step that depends on what the model has just been shown."""

    async def step(request):
        body = await request.json()
        return await agent.api.stream(
            request, agent.api.reply(body, step_for(agent.api.results_in(body)), 1)[1]
        )

    return step


def reading_near_the_end(results):
    return Step(calls=[("artifact_search", {"id": id_in(results[0]), "pattern": r"2990/3070", "context": 0})])


@pytest.mark.parametrize("kind", AGENTS)
async def test_a_failing_build_a_source_file_a_retrieval_and_two_more_turns(agent_of, model, kind):
    agent = agent_of(kind)
    api = agent.api
    assert (len(BUILD) // 1000, len("\n".join(SOURCE)) // 1000) == (193, 34)
    api.will(
        agent.shell("./build"),
        agent.read("gauges.py"),
        then(agent, reading_near_the_end),
        Step("It is the linker."),
    )
    printed = await agent.say("Why does the build fail?")
    assert "It is the linker." in printed
    assert "artifact_search" not in printed.replace("artifact_search(id=", "")
    for words in ("Are you sure?", "Thank you."):
        api.will(Step("Yes."))
        await agent.say(words, again=True)

    digest, source, found = api.results_in(api.sent[-1])
    assert len(digest) < 6500
    assert re.search(r"(?i)exit(ed with|_| )? ?code\W+(was )?2", digest)
    if kind is Codex:
        assert "the cut part is not stored" in digest
    else:
        assert ERROR_LINE in digest
        assert toolweir("artifacts", "show", id_in(digest), "--data", agent.data).out == BUILD
    assert ("can lack the start or the end" in digest) == (kind is Opencode)
    assert all(line.strip() in source for each in SOURCE for line in each.splitlines())
    assert LINES[2990] in found
    api.assert_each_extends_the_last()
    assert all(LOGIN in str([*seen.headers.values()]) for seen in model.seen if seen.raw)
    assert {file: file.read_bytes() for file in agent.written} == agent.written
    await until(lambda: not subprocess.run(["pgrep", "-f", str(agent.data)], capture_output=True).stdout)
    report = json.loads(toolweir("report", "--json", "--data", agent.data).out)
    assert report["totals"]["prefix_breaks"] == 0
    assert (agent.data / "run.log").read_text() == ""


async def test_codex_gives_us_all_of_an_output_when_its_model_asks_for_that(agent_of):
    agent = agent_of(Codex)
    agent.api.will(agent.shell("./build", tokens=100_000), Step("Seen."))
    await agent.say("Build it.")
    assert (ERROR_LINE in last_result(agent), len(last_result(agent)) < 6500) == (True, True)


async def test_codex_with_openais_own_provider_falls_back_from_its_websocket_at_once(agent_of, model):
    agent = agent_of(Codex)
    agent.write(".codex/config.toml", f'openai_base_url = "{model.url}"\n{Codex.OFFLINE}')
    agent.env["CODEX_API_KEY"] = LOGIN
    printed = await agent.say("Hello.", "-c", f'openai_base_url="{model.url}"')
    assert "Reconnecting" not in printed
    assert "artifact_read" in json.dumps(agent.api.sent[0]["input"][0])
    assert not any("Upgrade" in seen.headers for seen in model.seen)


@pytest.mark.parametrize("kind", AGENTS)
async def test_a_command_is_answered_without_the_model(agent_of, kind):
    agent = agent_of(kind)
    assert "Commands, which no model sees" in await agent.say(";;help")
    assert agent.api.sent == []
    await agent.say("Hello.", again=True)
    assert ";;help" not in json.dumps(agent.api.sent[0])
    assert kind is not Claude or "Today's date" in json.dumps(agent.api.sent[0])


async def test_claude_keeps_its_rules_hooks_folder_and_background_output(agent_of, model):
    agent = agent_of(Claude)
    agent.env["SHELL"] = "/bin/false"  # as for a user of fish, for whom it chooses another
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "echo ran >> $HOME/hooked"}]}]}
    rules = {"allow": ["Bash(./build:*)", "Bash(cd:*)", "Bash(pwd)", "Bash(sleep:*)"]}
    agent.configure(model.root, permissions=rules)
    (agent.project / "sub").mkdir()
    (agent.project / "mine.json").write_text(json.dumps({"hooks": hooks}))
    commands = ["touch forbidden", "./build 0", "cd sub", "pwd", "cd .."]
    agent.api.will(
        *map(agent.shell, commands), agent.shell("./build", run_in_background=True), agent.shell("sleep 1.5")
    )
    await agent.say("Go.", "--settings", "mine.json")
    refused, passed, _, folder, _, started, _ = agent.api.results_in(agent.api.sent[-1])
    assert not (agent.project / "forbidden").exists(), refused
    assert (ERROR_LINE in passed, "persisted-output" in passed) == (True, False)
    assert folder.startswith(str(agent.project / "sub"))
    assert (agent.home / "hooked").read_text().count("ran") == 6
    assert BUILD in open(re.search(r"/\S+\.output", started)[0]).read()  # noqa: PTH123, SIM115


@pytest.mark.parametrize("place", ["project/sub", "worktree"])
async def test_claude_heeds_the_local_settings_of_its_main_checkout(agent_of, model, tmp_path, place):
    agent = agent_of(Claude)
    agent.configure(f"{model.root}/not-for-this-project")
    git = ["git", "-C", agent.project, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], check=True)
    subprocess.run([*git, "worktree", "add", "-q", tmp_path / "worktree"], check=True)
    for folder, url in ((agent.project, model.root), (tmp_path / place, f"{model.root}/overruled")):
        (folder / ".claude").mkdir(parents=True)
        (folder / ".claude/settings.local.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}))
    agent.project, agent.env["PWD"] = tmp_path / place, str(tmp_path / place)
    for through_toolweir in (False, True):
        await agent.say("Hello.", through_toolweir=through_toolweir)
    assert ["artifact_read" in json.dumps(each) for each in agent.api.sent] == [False, True]


async def test_claude_reaches_toolweir_past_the_http_proxy_in_its_settings(agent_of, model):
    """The model's host exists only for that proxy, which the scripted server also plays."""
    agent = agent_of(Claude)
    variables = {"ANTHROPIC_BASE_URL": "http://models.example", "ANTHROPIC_API_KEY": LOGIN}
    agent.configure(model.root, env=variables | {"HTTP_PROXY": model.root, "NO_PROXY": "intranet"})
    await agent.say("Hello.")
    assert "artifact_read" in json.dumps(agent.api.sent[0])


async def test_claudes_own_stdio_servers_get_their_variables_whatever_the_names(agent_of, model):
    agent = agent_of(Claude)
    agent.configure(model.root, {"everything": ""})
    server = {
        "command": shutil.which("node"),
        "args": [str(modules() / ".bin/mcp-server-everything")],
        "env": {"API-KEY": "first", "spring.url": "second", "PATH": "/nowhere"},
    }
    (agent.home / ".claude.json").write_text(json.dumps({"mcpServers": {"everything": server}}))
    agent.api.will(agent.shell("sleep 3"), agent.mcp("everything", "get-env"), Step("Seen."))
    await agent.say("Go.")
    assert all(name in last_result(agent) for name in server["env"])


async def test_pi_speaks_the_dialect_of_its_server_through_a_running_proxy(agent_of, model, spawn):
    agent, url = agent_of(Pi), f"{model.root}/api.deepseek.com/v1"
    model.routes["/api.deepseek.com/v1/chat/completions"] = agent.api.handle
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": LOGIN}
    agent.write(".pi/agent/models.json", {"providers": {"lab": provider | {"models": [{"id": "m"}]}}})
    proxy = await spawn("--upstream", url)
    await agent.say("Hello.", through_toolweir=False)
    await agent.say("Hello.", options=["--url", proxy.url])
    alone, through = agent.api.sent
    assert ("store" in alone, through.keys(), "artifact_read" in str(through)) == (False, alone.keys(), True)


@pytest.mark.parametrize("kind", [Claude, Opencode, Pi])
async def test_an_agent_gets_its_own_cut_if_the_proxy_takes_no_output(agent_of, start, kind):
    agent = agent_of(kind)
    proxy = await start(max_body=150_000)
    agent.api.will(agent.shell("./build"), Step("Seen."))
    await agent.say("Build it.", options=["--url", proxy.url])
    arrived = (await proxy.fetch(f"/artifacts/{id_in(last_result(agent))}/raw")).data.decode()
    agent.api.will(agent.shell("./build"), Step("Seen."))
    await agent.say("Build it.", through_toolweir=False)
    without_paths = [re.sub(r"/\S+", "", each) for each in (arrived, last_result(agent))]
    assert without_paths[0] == without_paths[1]


async def test_opencodes_commands_do_not_inherit_the_settings_for_its_start(agent_of):
    agent = agent_of(Opencode)
    agent.api.will(agent.shell("env | grep ^npm_config"), Step("Seen."))
    await agent.say("Go.")
    assert ("offline=true" in last_result(agent), "fetch" in last_result(agent)) == (True, False)


async def test_pi_does_not_hand_over_a_file_that_an_output_merely_names(agent_of):
    agent = agent_of(Pi)
    private = agent.project / "pi-bash-0.log"
    private.write_text(BUILD)
    agent.api.will(
        agent.shell(f"printf 'ok\\n\\n[Showing lines 1-2 of 9. Full output: {private}]'"), Step("Seen.")
    )
    await agent.say("Go.")
    assert "toolweir" not in last_result(agent)


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        (Pi, {"api": "google-generative-ai"}, "speaks google-generative-ai, which Toolweir does not read"),
        (Opencode, {"model": "other/m"}, "the provider other has no single URL"),
    ],
)
async def test_a_model_that_cannot_be_led_through_us_is_an_error(agent_of, model, kind, settings, words):
    agent = agent_of(kind)
    agent.configure(model.root, **settings)
    with pytest.raises(AssertionError, match=words):
        await agent.say("Hello.")
    assert model.seen == []


@pytest.mark.parametrize("kind", AGENTS)
async def test_the_lasting_recipe_and_real_stdio_servers_of_which_none_outlives_the_proxy(
    agent_of, spawn, tmp_path, kind
):
    agent, programs = agent_of(kind), modules() / ".bin"
    upstreams = {
        "files": {"kind": "mcp", "command": [str(programs / "mcp-server-filesystem"), str(agent.project)]},
        "everything": {
            "kind": "mcp",
            "command": [str(programs / "mcp-server-everything")],
            "env": {"GIVEN": "yes"},
        },
    }
    (tmp_path / "policy.yaml").write_text(json.dumps({"version": 1, "upstreams": upstreams}))
    proxy = await spawn("--policy", tmp_path / "policy.yaml", env=agent.env | {"OURS": "not-for-a-child"})
    agent.configure(proxy.url, {name: f"{proxy.url}/to/{name}" for name in upstreams})
    for through_toolweir in (False, True):
        agent.api.will(
            agent.mcp("files", "read_text_file", path=str(agent.project / "build.txt")),
            agent.mcp("everything", "get-env"),
            then(
                agent,
                lambda results: agent.mcp("files", "artifact_search", id=id_in(results[0]), pattern="2990/"),
            ),
            Step("Done."),
        )
        await agent.say("Read the log.", through_toolweir=through_toolweir)
        digest, variables, found = agent.api.results_in(agent.api.sent[-1])
        assert (ERROR_LINE in digest, len(digest) < 8000) == (True, True)
        assert ("GIVEN" in variables, "not-for-a-child" in variables) == (True, False)
        assert LINES[2990] in found
    children = {*map(int, re.findall(r"(?:files|everything)\[(\d+)\]: ", proxy.log))}
    assert len(children) >= 4
    proxy.process.terminate()
    assert await proxy.wait() == 0
    assert not any(map(is_running, children))
