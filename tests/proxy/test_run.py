"""`toolweir run`, with a stand-in for the agent. tests/real has the agents themselves."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click import ClickException

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Program, Upstream
from proxy.cli.run import claude, codex, http_proxies, opencode
from proxy.cli.run.launch import HOOKS, Launch
from proxy.cli.run.proxies import Finder, Proxy
from proxy.server.addresses import addresses
from tests.support.chat import BIG, ERROR_LINE, id_in
from tests.support.cli import assert_one_clear_line, toolweir
from tests.support.model import responding
from tests.support.policy import key_of
from tests.support.proxy import ROOT, TOOLWEIR, free_port, until

THERE = "http://127.0.0.1:1/to/there"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It is also the project's parent, and has the stand-ins in `bin`."""
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "CODEX_"))]:
        monkeypatch.delenv(name)
    for folder in ("bin", "project"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    monkeypatch.setenv("TOOLWEIR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("TOOLWEIR_PORT", str(free_port()))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


def write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")


def install(home, name, script):
    (home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (home / "bin" / name).chmod(0o755)


class Asked:
    """In place of a finder. It notes the URL."""

    def find(self, _agent, wanted, variables):
        [self.url], Asked.variables = wanted, variables
        return Proxy("http://127.0.0.1:1", {self.url: THERE}, digests=True, notice="")


def prepared(agent, *arguments, **variables):
    launch, asked = Launch(agent.__name__.rpartition(".")[2], [*arguments], os.environ | variables), Asked()
    agent.prepare(launch, asked)
    return asked.url, launch


async def test_the_agent_has_the_process_and_its_own_proxy_ends_with_it(home, model, http, monkeypatch):
    """The model's host exists only for the user's HTTP proxy, which the scripted server also plays."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://models.example/anthropic")
    monkeypatch.setenv("http_proxy", model.root)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    install(
        home,
        "claude",
        'trap "exit 7" TERM; echo "$$ $ANTHROPIC_BASE_URL $NO_PROXY $*"; while :; do read -r _; done',
    )
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *TOOLWEIR, "run", "claude", "--", "--url", "x", stdin=pipe, stdout=pipe, stderr=pipe, cwd=ROOT
    )
    pid, url, *rest = (await process.stdout.readline()).decode().split()
    assert (int(pid), rest) == (process.pid, ["127.0.0.1", "--url", "x"])
    model.routes["/anthropic/v1/messages"] = responding(418, {})
    async with http.post(f"{url}/v1/messages", json={}, headers={"x-api-key": "mine"}) as response:
        assert (response.status, model.seen[-1].headers["x-api-key"]) == (418, "mine")
    process.send_signal(signal.SIGTERM)  # A background job ignores SIGINT, and then no shell can trap it.
    assert b"/console" in (await process.communicate())[1]
    assert process.returncode == 7
    await until(
        lambda: not subprocess.run(["pgrep", "-f", "run claude -- --url x"], capture_output=True).stdout
    )


def test_a_missing_agent_and_a_missing_proxy_are_named(home):
    assert_one_clear_line(toolweir("run", "pi"), "there is no `pi` on PATH")
    install(home, "claude", "echo started")
    assert_one_clear_line(
        toolweir("run", "claude", "--url", f"http://127.0.0.1:{free_port()}"), "no Toolweir answers"
    )


async def test_a_running_proxy_is_used_only_for_its_own_upstreams(network, home):
    del network.document["callers"]
    url = (await network.start()).proxy.url
    find, elsewhere = Finder(url, insists=True, separate=False, data="").find, "https://api.example/v1"
    own = [network.model.root.replace("127.0.0.1", "localhost"), network.model.url, network.frontier.url]
    found = await asyncio.to_thread(find, "pi", own[:1], [*own, elsewhere, network.agent.url])
    assert found.base_urls == dict(zip(own, [url, f"{url}/v1", f"{url}/to/frontier/v1"], strict=True))
    assert (await asyncio.to_thread(find, "pi", [f"{url}/to/x"])).base_urls == {f"{url}/to/x": f"{url}/to/x"}
    with pytest.raises(ClickException, match=r"no upstream for https://api\.example"):
        await asyncio.to_thread(find, "pi", [elsewhere])


async def test_a_proxy_with_callers_is_neither_given_a_login_nor_silently_passed(network, home, monkeypatch):
    url = (await network.start()).proxy.url
    find = Finder(url, insists=False, separate=False, data="").find
    assert "TOOLWEIR_API_KEY" in (await asyncio.to_thread(find, "pi", [f"{url}/v1"])).notice
    monkeypatch.setenv("TOOLWEIR_API_KEY", key_of("emily"))
    assert (await asyncio.to_thread(find, "pi", [f"{url}/v1"])).digests
    with pytest.raises(ClickException, match="has callers"):
        await asyncio.to_thread(find, "pi", [network.model.url])
    assert key_of("emily") not in str([seen.headers for seen in network.model.seen])


@pytest.mark.parametrize(
    "base",
    [
        "https://a.example",
        "https://a.example/v1/",
        "https://a.example/v1/acme/anthropic",
        "http://a/backend/codex",
    ],
)
@pytest.mark.parametrize("path", ["/v1/messages", "/chat/completions"])
def test_a_call_ends_up_where_the_agent_would_have_sent_it(base, path):
    upstream = Upstream.parse("a", base)
    assert upstream.url_for(upstream.prefix_for(base) + path) == base.rstrip("/") + path
    assert upstream.prefix_for("https://a.example/other") is None


def test_claudes_url_comes_from_the_layer_that_it_would_heed(home, monkeypatch):
    def settings(url):
        return {"env": {"ANTHROPIC_BASE_URL": url}}

    removals = []
    monkeypatch.setattr(claude, "detach", removals.append)
    monkeypatch.setattr("tempfile.tempdir", str(home))
    assert prepared(claude)[0] == "https://api.anthropic.com"
    url, launch = prepared(claude, "-c", ANTHROPIC_BASE_URL="http://shell")
    assert (url, launch.arguments, launch.env["ANTHROPIC_BASE_URL"]) == ("http://shell", ["-c"], THERE)
    write(home / ".claude/settings.json", settings("http://user"))
    assert prepared(claude, ANTHROPIC_BASE_URL="http://shell")[0] == "http://user"

    write(home / "project/.claude/settings.json", settings("http://project"))
    with pytest.raises(ClickException, match="trust the folder"):
        prepared(claude)
    assert prepared(claude, "--setting-sources=user")[0] == "http://user"
    write(home / ".claude.json", {"projects": {str(home): {"hasTrustDialogAccepted": True}}})
    assert prepared(claude)[0] == "http://project"

    write(
        home / "mine.json",
        settings("http://given") | {"permissions": {"deny": ["Read(/keys/*)", "Read(//etc)"]}},
    )
    url, launch = prepared(claude, "--settings", str(home / "mine.json"), "hello")
    flag, file, prompt = launch.arguments
    given = json.loads(Path(file).read_text())
    assert (url, flag, prompt, given["env"]["ANTHROPIC_BASE_URL"]) == (
        "http://given",
        "--settings",
        "hello",
        THERE,
    )
    assert given["permissions"]["deny"] == [f"Read(/{home}/keys/*)", "Read(//etc)"]
    assert (Path(file).stat().st_mode & 0o777, len(removals)) == (0o600, 4)


@pytest.mark.parametrize(
    ("agent", "file", "content", "words"),
    [
        (claude, ".claude/settings.json", "{oops", "settings.json is not valid JSON"),
        (
            claude,
            ".claude/settings.json",
            {"env": {"CLAUDE_CODE_USE_BEDROCK": 1}},
            "an API that Toolweir does not read",
        ),
        (codex, ".codex/config.toml", "model = ", "config.toml can't be read"),
        (codex, ".codex/config.toml", 'model_provider = "gone"', "no model_providers.gone.base_url"),
        (codex, ".codex/config.toml", "", "run codex login"),
    ],
)
def test_an_upstream_that_cannot_be_told_is_an_error(home, agent, file, content, words):
    install(home, "codex", "exit 1")
    write(home / file, content)
    with pytest.raises(ClickException, match=words):
        prepared(agent)


@pytest.mark.parametrize(
    ("arguments", "url", "override"),
    [
        ([], "http://lab/v1", f'model_providers.lab.base_url="{THERE}"'),
        (
            ["exec", "-c", "model_providers.lab.base_url=http://flag"],
            "http://flag",
            f'model_providers.lab.base_url="{THERE}"',
        ),
        (["-p", "paid"], "https://chatgpt.com/backend-api/codex", f'openai_base_url="{THERE}"'),
        (["exec", "--profile=paid"], "https://api.openai.com/v1", f'openai_base_url="{THERE}"'),
        (["--oss", "--local-provider", "ollama"], "http://localhost:11434/v1", None),
        (["exec", "--", "-p", "paid"], "http://lab/v1", f'model_providers.lab.base_url="{THERE}"'),
    ],
)
def test_codexs_url_comes_from_its_config_its_flags_and_its_login(home, arguments, url, override):
    install(home, "codex", "echo Logged in using ChatGPT >&2")
    config = 'model_provider = "lab"\ntool_output_token_limit = 9\n[model_providers.lab]\nbase_url = "http://lab/v1"'
    write(home / ".codex/config.toml", config)
    write(home / ".codex/paid.config.toml", 'model_provider = "openai"')
    found, launch = prepared(codex, *arguments, CODEX_API_KEY="for exec alone")
    assert (found, launch.option("-c")) == (url, override)
    assert override or launch.env["CODEX_OSS_BASE_URL"] == THERE


def test_codex_keeps_a_projects_own_limit_reads_toml_1_1_and_can_log_in(home):
    install(home, "codex", "exit 1")
    assert codex.prepare(Launch("codex", ["login"], {**os.environ}), None) is None
    provider = 'model_provider = "lab"\nmodel_providers.lab = {\n  base_url = "http://lab/v1",\n}\n'
    write(home / ".codex/config.toml", provider)
    url, launch = prepared(codex)
    assert (url, launch.option("-c")) == ("http://lab/v1", "tool_output_token_limit=100000")
    write(home / "project/.codex/config.toml", "tool_output_token_limit = 200")
    assert "tool_output_token_limit" not in str(prepared(codex, "-C", "deep/down")[1].arguments)


def test_an_agents_version_needs_no_model(home):
    install(home, "codex", 'echo "codex $1"; [ "$1" = --version ]')
    done = subprocess.run([*TOOLWEIR, "run", "codex", "--", "--version"], capture_output=True, cwd=ROOT)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"codex --version\n", b"")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--settings", "strcit.json"], "names strcit.json, and there is no such file"),
        (["--bg", "hello"], "with --bg, claude works in another process"),
        (["-w", "--tmux=classic"], "with --tmux, claude works in another process"),
    ],
)
def test_claude_is_not_started_where_it_would_do_other_than_was_asked(home, arguments, words):
    with pytest.raises(ClickException, match=words):
        prepared(claude, *arguments)


def test_claude_gets_no_prefix_that_it_could_not_run(home, monkeypatch, capsys):
    monkeypatch.setattr(claude, "_OUR_PREFIX", "/opt/my -tools/claude-shell")
    assert "CLAUDE_CODE_SHELL_PREFIX" not in prepared(claude)[1].env
    assert "long output is not handed over" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [
        (["app"], "app"),
        (["--continue", "-m", "lab/m", "app"], "app"),
        (["--agent", "build", "--prompt", "web", "app"], "app"),
        (["--agent", "build"], None),
        (["web"], None),
        (["run", "app", "long " * 100], None),
        (["run", "--dir", "app", "build"], "app"),
    ],
)
def test_opencode_is_asked_in_the_folder_where_it_will_work(home, arguments, folder):
    for name in ("app", "build", "web"):
        Path(name).mkdir()
    install(home, "opencode", "echo $PWD >&2; exit 1")
    with pytest.raises(ClickException, match=f"failed: {Path(folder or '').absolute()}$"):
        opencode.prepare(Launch("opencode", arguments, os.environ | {"PWD": str(Path.cwd())}), None)


def test_the_http_proxy_is_the_one_that_the_agent_would_have_taken(home, monkeypatch):
    def via(agent, **variables):
        prepared(agent, **variables)
        return http_proxies.proxy_for(Upstream.parse("a", "https://api.example"), Asked.variables)

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(claude, "detach", lambda _work: None)
    monkeypatch.setattr("tempfile.tempdir", str(home))
    install(home, "codex", "true")
    assert via(claude, ALL_PROXY="socks5://corp:1080") is None
    assert via(codex, ALL_PROXY="corp:3128") == "http://corp:3128"
    assert via(codex, ALL_PROXY="corp:3128", NO_PROXY=".example") is None
    with pytest.raises(ClickException, match="by a socks5 proxy"):
        via(codex, ALL_PROXY="socks5://corp:1080")
    write(home / ".claude/settings.json", {"env": {"HTTPS_PROXY": "http://mine:8080"}})
    assert via(claude, HTTPS_PROXY="http://shell:8080") == "http://mine:8080"
    write(home / "project/.claude/settings.json", {"env": {"HTTPS_PROXY": "http://theirs:8080"}})
    with pytest.raises(ClickException, match="trust the folder"):
        via(claude)


def test_a_policy_is_not_silently_left_out(home, monkeypatch):
    install(home, "claude", "echo started")
    monkeypatch.setenv("TOOLWEIR_POLICY", "policy.yaml")
    assert_one_clear_line(toolweir("run", "claude"), "TOOLWEIR_POLICY is set")


async def through_the_prefix(tmp_path, url, command, ending=" && pwd -P >| /dev/null", **variables):
    """As Claude Code runs it: with one file for both streams."""
    variables |= {"TOOLWEIR_HANDOVER": url, "ANTHROPIC_BASE_URL": url, "TOOLWEIR_PYTHON": sys.executable}
    with (tmp_path / "task.output").open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            HOOKS / "claude-shell",
            f"eval '{command}' < /dev/null{ending}",
            stdout=output,
            stderr=output,
            cwd=tmp_path,
            env=os.environ | {"SHELL": "/bin/bash", "HOME": str(tmp_path)} | variables,
        )
    status, shown = await process.wait(), (tmp_path / "task.output").read_text()
    (tmp_path / "task.output").unlink()
    return status, shown


async def test_the_shell_prefix_changes_only_an_output_that_claude_would_cut(proxy, tmp_path):
    (tmp_path / "log").write_text(BIG)
    status, shown = await through_the_prefix(tmp_path, proxy.url, "tail -c 11000 log; exit 3")
    assert (status, len(shown) < 9950, "exit code was 3" in shown) == (3, True, True)
    status, shown = await through_the_prefix(tmp_path, proxy.url, "sort log >&2")
    assert (status, ERROR_LINE in shown) == (0, True)
    assert len((await proxy.fetch(f"/artifacts/{id_in(shown)}/raw")).data) == len(BIG)
    assert await through_the_prefix(tmp_path, proxy.url, "tail -c 11000 log") == (0, BIG[-11000:])
    assert await through_the_prefix(tmp_path, proxy.url, "cat log; exit 2", ending="") == (2, BIG)
    assert await through_the_prefix(tmp_path, proxy.url, "echo gone; kill -9 $$") == (137, "gone\n")
    (tmp_path / "picture").write_text(picture := "data:image/png;base64," + "iVBORw0K" * 8000)
    assert await through_the_prefix(tmp_path, proxy.url, "cat picture") == (0, picture)


async def test_without_a_toolweir_the_shell_prefix_sends_and_changes_nothing(model, tmp_path):
    (tmp_path / "log").write_text(BIG)
    for url in (model.root, f"http://127.0.0.1:{free_port()}"):
        assert await through_the_prefix(tmp_path, url, "cat log; exit 2") == (2, BIG)
    assert [seen.raw for seen in model.seen] == [b""]


async def test_the_users_own_shell_prefix_still_gets_every_command(home):
    install(home, "audit", 'echo audited; exec bash -c "$1"')
    theirs = prepared(claude, CLAUDE_CODE_SHELL_PREFIX="audit")[1].env["TOOLWEIR_SHELL_PREFIX"]
    for ending in ("", " && pwd -P >| /dev/null"):
        assert await through_the_prefix(home, THERE, "echo ran", ending, TOOLWEIR_SHELL_PREFIX=theirs) == (
            0,
            "audited\nran\n",
        )


def test_serve_prints_the_addresses_that_apply():
    files, local = (
        Upstream.running("files", Program(("npx",))),
        Upstream.parse("local", "http://127.0.0.1:8080"),
    )
    both = " ".join(addresses("http://here", Policy({"files": files, "local": local}, "local"))).split()
    assert {"http://here/v1", "http://here", "http://here/to/files", "http://here/console"} <= {*both}
    assert "/v1" not in " ".join(addresses("http://here", Policy({"files": files})))
