import json
import os
import pty
import subprocess

import pytest
import yaml

from proxy.cli.hermes import engines, home, plans
from proxy.cli.hermes.config import Config
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.proxy import ROOT, TOOLWEIR

URL = "http://127.0.0.1:18790"
KEY = "hunter2-0123456789"
CONFIG = f"""\
# My agent.
model:
  provider: custom   # llama.cpp
  base_url: "http://127.0.0.1:8080/v1"  # old token: {KEY}
  api_key: {KEY}
  context_length: null

# What is switched on.
plugins:
  enabled:
    - notes  # mine
display:
  compact: yes
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


def set_up(config, *flags, url=URL, yes=True):
    flags += ("--yes",) * yes
    done = toolweir("setup", "hermes", "--url", url, *flags, env=os.environ | {"HERMES_HOME": config.parent})
    assert KEY not in done.out + done.err
    return done


def files_beside(config):
    return {path: path.read_bytes() for path in config.parent.rglob("*") if path.is_file()}


def settings_of(config):
    return json.loads((config.parent / "plugins/toolweir/settings.json").read_text())


def test_it_changes_a_few_lines_and_can_be_repeated_and_undone(config):
    config.chmod(0o640)
    done = set_up(config)
    assert f'+  base_url: "{URL}/v1"' in done.out
    assert "toolweir serve --upstream http://127.0.0.1:8080/v1 --port 18790" in done.out
    lines = config.read_text().splitlines()
    assert [line.split()[0] for line in CONFIG.splitlines() if line not in lines] == ["base_url:"]
    assert "# old token" in config.read_text()
    values = yaml.safe_load(config.read_text())
    assert values["tool_output"] == {"max_bytes": "${TOOLWEIR_OUTPUT_LIMIT}"}
    assert values["plugins"]["enabled"] == ["toolweir", "notes"]
    assert values["context"] == {"engine": "toolweir"}
    assert settings_of(config) == {"url": URL, "key": KEY, "terminal_limit": 50_000}
    (backup,) = config.parent.glob("*.bak")
    assert backup.read_text() == CONFIG
    modes = [path.stat().st_mode & 0o777 for path in (config, backup, *config.parent.rglob("*.json"))]
    assert modes == [0o640, 0o600, 0o600, 0o600]

    before, again = files_beside(config), set_up(config)
    assert "already set up" in again.out
    assert "--upstream http://127.0.0.1:8080/v1" in again.out
    assert files_beside(config) == before

    assert "--upstream http://127.0.0.1:8080/v1" in set_up(config, url="http://127.0.0.1:18791/v1").out
    assert set_up(config, "--undo").returncode == 0
    assert config.read_text() == CONFIG
    assert {path.suffix for path in files_beside(config)} == {".yaml", ".bak"}
    assert "nothing to undo" in set_up(config, "--undo").out


def test_undo_keeps_later_edits(config):
    set_up(config)
    edited = config.read_text().replace("compact: yes", "compact: no")
    config.write_text(edited.replace("    - notes", "    - later\n    - notes") + "# Remember this.\n")
    set_up(config)
    set_up(config, "--undo")
    expected = CONFIG.replace("compact: yes", "compact: no").replace(
        "    - notes", "    - later\n    - notes"
    )
    assert config.read_text() == expected + "# Remember this.\n"


def test_undo_leaves_a_setting_that_the_user_has_taken_over(config):
    set_up(config)
    config.write_text(config.read_text().replace(URL, "http://127.0.0.1:9"))
    assert "model.base_url was changed after setup" in set_up(config, "--undo").out
    assert yaml.safe_load(config.read_text()) == yaml.safe_load(CONFIG.replace(":8080", ":9"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment.\n",
        "model: qwen\n",
        "context:\n  engine: compressor\n",
        "model:\nplugins:\ntool_output:\n",
        CONFIG.replace("\n", "\r\n"),
        "model:\n    default: q\nplugins:\n    disabled: [toolweir, x]\ntool_output:\n    max_bytes: 9000\n",
        json.dumps({"model": {"base_url": f"http://me:{KEY}@h/v1"}, "x": {"headers": {"A": f"is {KEY}"}}}),
    ],
)
def test_other_shapes_of_config(config, text):
    config.write_bytes(text.encode())
    assert set_up(config).returncode == 0
    values = yaml.safe_load(config.read_text())
    assert values["model"]["base_url"] == f"{URL}/v1"
    assert "toolweir" in values["plugins"]["enabled"]
    assert "toolweir" not in values["plugins"].get("disabled", [])
    assert settings_of(config)["terminal_limit"] == (9000 if "9000" in text else 50_000)
    assert all(line in config.read_text() for line in text.splitlines() if line.startswith("#"))

    with config.open("a") as file:
        file.write("# So that undo goes key by key.\n")
    assert set_up(config, "--undo").returncode == 0
    meant = {name: value for name, value in (yaml.safe_load(text) or {}).items() if value}
    assert (yaml.safe_load(config.read_text()) or {}) == meant


def test_another_vendors_engine_is_left_in_place(config):
    config.write_text(CONFIG + "context:\n  engine: lcm\n")
    said = set_up(config).out
    assert "context.engine stays lcm" in said
    assert "does not age old results" in said
    assert yaml.safe_load(config.read_text())["context"] == {"engine": "lcm"}

    config.write_text(config.read_text().replace("engine: lcm", "engine: toolweir"))
    set_up(config, "--undo")
    assert "context" not in yaml.safe_load(config.read_text())


def test_a_home_from_before_the_engine_is_upgraded_and_can_still_be_undone(config, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(engines, "is_another_vendors", lambda _config: True)
        earlier.setattr(home, "PLUGIN_FILES", ("plugin.yaml", "__init__.py"))
        plans.setting_up(
            home.Home(config.parent), Config(config), URL, None, None, allow_bypass=False
        ).carry_out()
    assert "+  engine: toolweir" in set_up(config).out
    assert home.Home(config.parent).plugin_is_current
    set_up(config, "--undo")
    assert config.read_text() == CONFIG


def test_a_named_provider_keeps_its_key(config):
    config.write_text("model: {provider: deepseek, default: d}\nfallback_model: {provider: nous, model: m}\n")
    (config.parent / ".env").write_text(f"export DEEPSEEK_API_KEY='{KEY}'\n")
    done = set_up(config, "--allow-bypass")
    assert "--upstream https://api.deepseek.com/v1" in done.out
    assert "fallback_model goes straight to the provider nous" in done.out
    model = yaml.safe_load(config.read_text())["model"]
    assert (model["provider"], model["api_key"]) == ("custom", "${DEEPSEEK_API_KEY}")


OTHERS = f"""\
fallback_providers:
  - provider: openrouter  # when the box is off
    model: big
  - {{provider: custom, model: small, base_url: "http://localhost:8080/v1"}}
delegation: {{model: m, base_url: "http://10.0.0.2:1/v1", api_key: own-{KEY}}}
auxiliary:
  vision:
    provider: auto
    fallback_chain:
      - {{provider: openrouter, model: eyes}}
"""
POLICY = {
    "version": 1,
    "upstreams": {
        "cloud": {"kind": "model", "url": "https://openrouter.ai/api/v1", "api_key": "${UNSET}"},
        "shed": {"kind": "model", "url": "http://10.0.0.2:1"},
    },
}


def test_fallbacks_side_tasks_and_subagents_go_through_toolweir_too(config):
    def routes(url):
        values = yaml.safe_load(config.read_text())
        vision = values["auxiliary"]["vision"]
        assert vision["provider"] == values["auxiliary"]["compression"]["provider"] == "main"
        entries = [*values["fallback_providers"], values["delegation"], *vision["fallback_chain"]]
        assert {entry["provider"] for entry in entries} == {"custom"}
        return [(entry["base_url"].removeprefix(url), entry["api_key"]) for entry in entries]

    config.write_text(CONFIG + OTHERS)
    (config.parent / ".env").write_text("OPENROUTER_API_KEY=abc\n")
    (policy := config.with_name("policy.json")).write_text(json.dumps(POLICY))
    assert f"toolweir serve --policy {policy}" in set_up(config, "--policy", policy).out
    expected = [("/to/cloud/v1", KEY), ("/v1", KEY), ("/to/shed/v1", f"own-{KEY}"), ("/to/cloud/v1", KEY)]
    assert routes(URL) == expected
    assert "# when the box is off" in config.read_text()

    set_up(config, "--key-env", "NEW", url="http://127.0.0.1:9")
    assert routes("http://127.0.0.1:9") == [(path, "${NEW}" if key == KEY else key) for path, key in expected]
    config.write_text(config.read_text() + "# So that undo goes key by key.\n")
    set_up(config, "--undo")
    assert yaml.safe_load(config.read_text()) == yaml.safe_load(CONFIG + OTHERS)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (OTHERS, "fallback_providers[0] goes straight to openrouter.ai, and Toolweir needs an upstream"),
        ("fallback_model: {provider: nous, model: m}", "only Hermes knows that provider's address"),
        ("delegation: {base_url: 'http://localhost:8080', api_mode: anthropic_messages}", "Chat Completions"),
    ],
    ids=["no upstream", "no address", "another API"],
)
def test_it_stops_and_says_why_where_one_cannot_go_through(config, text, why):
    config.write_text(CONFIG + text)
    assert_one_clear_line(set_up(config), why)
    assert files_beside(config) == {config: (CONFIG + text).encode()}


def test_without_a_terminal_nothing_changes_unasked(config):
    assert_one_clear_line(set_up(config, yes=False), "add --yes")
    assert files_beside(config) == {config: CONFIG.encode()}


def test_a_callers_key_and_a_chosen_upstream(config):
    config.write_text(CONFIG.replace("http://127.0.0.1:8080", f"{URL}/to/local"))
    set_up(config, "--key-env", "EMILY_KEY")
    model = yaml.safe_load(config.read_text())["model"]
    assert (model["base_url"], model["api_key"]) == (f"{URL}/to/local/v1", "${EMILY_KEY}")
    assert settings_of(config)["key"] == "${EMILY_KEY}"
    assert_one_clear_line(set_up(config, "--key-env", KEY), "not the key itself")


def test_a_linked_config_stays_a_link(config):
    config.symlink_to(config.rename(config.with_name("dotfiles.yaml")))
    set_up(config)
    assert config.is_symlink()
    assert URL in config.read_text()


@pytest.mark.parametrize(
    "data",
    [
        f"model: {{api_key: {KEY}\n".encode(),
        b"\xff\xfe",
        b"- a\n",
        b"plugins: {enabled: x}\n",
        b"context: lcm\n",
        b"a: 1\na: 2\n",
    ],
)
def test_an_unreadable_config_is_left_alone(config, data):
    config.write_bytes(data)
    assert_one_clear_line(set_up(config), "Nothing is changed")
    assert files_beside(config) == {config: data}


def test_a_token_that_only_a_comment_holds_is_masked_by_its_look(config):
    token = "ghp_" + "a1" * 18
    config.write_text(f"model:\n  base_url: http://127.0.0.1:8080/v1  # was {token}\n")
    shown = set_up(config, "--dry-run").out
    assert "# was ****" in shown
    assert token not in shown


def test_no_home(tmp_path):
    assert_one_clear_line(set_up(tmp_path / "absent" / "config.yaml"), "no Hermes home")


def test_a_dry_run_writes_nothing(config):
    assert "+tool_output:" in set_up(config, "--dry-run").out
    assert files_beside(config) == {config: CONFIG.encode()}


@pytest.mark.parametrize(("answer", "status"), [(b"\n", 1), (b"y\n", 0)])
def test_a_terminal_is_asked(config, answer, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [*TOOLWEIR, "setup", "hermes", "--hermes-home", config.parent, "--url", URL]
    done = subprocess.run(command, stdin=terminal, capture_output=True, cwd=ROOT, timeout=100, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == status
    assert (config.read_text() == CONFIG) == bool(status)
