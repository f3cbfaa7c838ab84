import json
import os
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from interceptors.policy.ageing import AgeingSettings
from proxy.config.findings import PolicyError
from proxy.config.loading import load
from proxy.config.settings import PolicyOptions
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.proxy import ROOT

SECRET = "sk-Zq81hT0pLm44vXc9"
GOOD = """\
version: 1
upstreams:
  local: {kind: model, url: "http://127.0.0.1:8080/v1"}
  tutor: {kind: agent, url: "http://127.0.0.1:8652", api_key: "${TUTOR_KEY}"}
models:
  qwen: {upstream: local, model: 3.10}  # à Zoë
callers:
  emily:
    key: ${EMILY_KEY}
    max_hops: 4
    routes:
      local: {capabilities: [infer], models: ["qwen*"]}
      tutor:
        capabilities: [chat]
"""
VARIABLES = {"TUTOR_KEY": "tutor-0123456789abcdef", "EMILY_KEY": SECRET, "EMPTY": ""}
EXAMPLES = sorted((ROOT / "deploy/policies").glob("*.yaml"))


def loaded(text, variables=VARIABLES.get):
    return load("p.yaml", text.encode() if isinstance(text, str) else text, PolicyOptions(), variables)


def any_variable(name):
    return f"{name}-0123456789abcdef"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_usual_encoding_loads_the_same(encoding, ending):
    result = loaded(GOOD.replace("\n", ending).encode(encoding))
    assert result.policy.caller_with(SECRET).max_hops == 4
    assert (result.policy.aliases["qwen"].model, result.policy.default_upstream) == ("3.10", "local")
    assert result.document.line(("callers", "emily", "max_hops")) == 10
    assert not result.warnings
    assert SECRET not in repr(result.policy) + repr(result.policy.upstreams)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("max_hops: 4", "max_hop: 4", 10, "callers.emily.max_hop: unknown key; did you mean max_hops?"),
        ("max_hops: 4", f"key: {SECRET}", 10, "callers.emily.key: it is also on line 9"),
        ("    max_hops", "\tmax_hops", 10, "tab"),
        ("max_hops: 4", f"max_hops: {SECRET}", 10, "callers.emily.max_hops: expected a whole number"),
        ("max_hops: 4", "max_hops: 0", 10, "greater than or equal to 1"),
        ("max_hops: 4", f"{SECRET}: 4", 10, "unknown key"),
        ("max_hops: 4", "admin: perhaps", 10, "expected true or false"),
        ("${EMILY_KEY}", "${UNSET}", 9, "callers.emily.key: the variable UNSET is not set"),
        ("${EMILY_KEY}", "${EMPTY}", 9, "the variable EMPTY is empty"),
        ("${EMILY_KEY}", "$EMILY_KEY", 9, "with braces"),
        ("${EMILY_KEY}", "${EMILY_KEY:-" + SECRET + "}", 9, "write a variable as ${NAME}"),
        ("${EMILY_KEY}", "", 9, "it has no value"),
        ("${EMILY_KEY}", f"*{SECRET}", 9, "must be in quotes"),
        ("${EMILY_KEY}", f"!{SECRET} x", 9, "must be in quotes"),
        ("${EMILY_KEY}", f"“{SECRET}”", 9, "curly quote"),
        ("${EMILY_KEY}", f"{SECRET} x", 9, "no spaces"),
        ("${EMILY_KEY}", f"{SECRET}: x", 9, "not valid YAML"),
        ('"${TUTOR_KEY}"', "${TUTOR_KEY}", 4, "a variable needs quotes"),
        ('api_key: "${TUTOR_KEY}"', f"api_key:{SECRET}", 4, "it has no value"),
        ("127.0.0.1:8652", f"u:{SECRET}@h", 4, "upstreams.tutor.url: the URL must not hold a user name"),
        ("kind: agent", "kind: robot", 4, "'model', 'agent' or 'mcp'"),
        ("kind: agent, ", "", 4, "upstreams.tutor.kind: this key is required"),
        ("      tutor:", "      tuter:", 13, "there is no upstream tuter; did you mean tutor?"),
        ("upstream: local", 'upstream: "${EMILY_KEY}"', 6, "models.qwen.upstream: there is no upstream"),
        ("model: 3.10", "promote_to: qwen", 6, "lead back"),
        ("model: 3.10", "promote_to: large", 6, "there is no alias large"),
        ("[chat]", "[chat, dispach]", 14, "capabilities[1]"),
        ("[chat]", "chat", 14, "expected a list"),
        ('models: ["qwen*"]', "models: ", 12, "it has no value"),
        ("version: 1", "version: 2", 1, "version 1"),
        ("models:\n", "ageing:\n  at: 80\nmodels:\n", 6, "ageing.at: expected a share of the window"),
        ("models:\n", "ageing:\n  at: .nan\nmodels:\n", 6, "between 0 and 1"),
        ("models:\n", "ageing:\n  down_to: 0\nmodels:\n", 6, "ageing.down_to: expected a share"),
        ("models:\n", "ageing:\n  at: 0.4\nmodels:\n", 6, "ageing.at: down_to (0.5) must be less than at"),
        ("models:\n", "ageing:\n  at: 0.7\n  down_to: 0.7\nmodels:\n", 7, "must be less than at (0.7)"),
        ("models:\n", "ageing:\n  enable: false\nmodels:\n", 6, "did you mean enabled?"),
        ("kind: model", "kind: model, context: 64K", 3, "local.context: expected a whole number"),
        ("kind: agent", "kind: agent, command: [a]", 4, "only an MCP server can be a command"),
        ("kind: agent", "kind: agent, env: {A: b}", 4, "only an upstream with a command has this"),
        (
            "models:\n",
            "  files: {kind: mcp}\nmodels:\n",
            5,
            "url: this key is required; add it, or a command",
        ),
        ("models:\n", "  files: {kind: mcp, command: npx a}\nmodels:\n", 5, "expected a list"),
        ("models:\n", "  files: {kind: mcp, command: []}\nmodels:\n", 5, "name the program first"),
        ("models:\n", "  files: {kind: mcp, command: [a], url: 'http://a'}\nmodels:\n", 5, "one of the two"),
        ("kind: agent", "kind: agent, warm: true", 4, "only a model upstream has this"),
        ("version: 1", "version: 1\norigins: ['*']", 2, "one exact origin"),
        ("callers:", 'callers:\n  otto: {key: "${EMILY_KEY}"}', 10, "otto has the same key"),
        (GOOD[GOOD.index("callers") :], "callers: {}", 7, "it is empty"),
        ("version: 1", "version: 1\nhosts: &a [*a]", 2, "aliases repeat"),
        ("[chat]\n", "[chat]\n---\nversion: 1", 15, "not valid YAML"),
    ],
)
def test_a_fault_is_refused_with_its_place_and_no_secret(old, new, line, words):
    with pytest.raises(PolicyError) as refused:
        loaded(GOOD.replace(old, new))
    said = [str(finding) for finding in refused.value.findings]
    assert any(each.startswith(f"p.yaml:{line}: error: ") and words in each for each in said), said
    assert SECRET not in str(said)


@given(st.integers(0, len(GOOD)), st.integers(0, 30), st.text("{}[]:,-&*!|>'\"$#\n\t ?<a1\0", max_size=4))
def test_any_damage_loads_or_is_a_policy_error(at, length, inserted):
    text = GOOD.replace("${EMILY_KEY}", SECRET)
    try:
        said = loaded(text[:at] + inserted + text[at + length :]).warnings
    except PolicyError as error:
        said = error.findings
        assert said
    assert SECRET[3:] not in str([*map(str, said)])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("${EMILY_KEY}", SECRET, "a key is written in the file"),
        ("${EMILY_KEY}", "short", "short enough to guess"),
        ("${EMILY_KEY}", "${TUTOR_KEY}", "also an upstream's key"),
        ("127.0.0.1:8652", "tutor.example.org", "unencrypted"),
        ("[chat]", "[infer]", "only chat and dispatch"),
        ("kind: agent", "kind: agent, lane: improvement", "lacks the improvement lane"),
        ("max_hops: 4", "allow_self: true", "does nothing without a route"),
        ("max_hops: 4", "admin: true", "could read every artifact"),
        ("      tutor:\n        capabilities: [chat]\n", "", "no caller has a route to it"),
        ("version: 1", "version: 1\nhosts: ['*']", "DNS rebinding"),
        ("models:\n", "  files: {kind: mcp, command: [npx a]}\nmodels:\n", "its program is not found"),
        ("model: 3.10", "context: 8192", "Hermes refuses to start"),
    ],
)
def test_unsafe_and_useless_settings_are_warned_of(old, new, words):
    assert any(words in str(warning) for warning in loaded(GOOD.replace(old, new)).warnings)


def test_the_examples_are_sound_and_match_the_schema():
    schema = json.loads(toolweir("policy", "schema").out)
    assert len(EXAMPLES) == 4
    for path in EXAMPLES:
        assert not loaded(path.read_bytes(), any_variable).warnings
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "caller": {}}, schema)


def test_check_lists_every_fault_and_serve_gives_one_line(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text(GOOD)
    checked = toolweir("policy", "check", file, env=os.environ | VARIABLES)
    assert (checked.returncode, checked.err) == (0, "")
    assert "2 upstreams, 1 model alias, 1 caller, 2 routes" in checked.out
    checked = toolweir("policy", "check", file)
    assert (checked.returncode, re.findall(r"p.yaml:(\d+)", checked.err)) == (1, ["4", "9"])
    assert_one_clear_line(toolweir("serve", "--policy", file), "TUTOR_KEY is not set")
    assert_one_clear_line(toolweir("serve", "--policy", tmp_path / "none.yaml"), "no such file")
    assert_one_clear_line(toolweir("serve", "--policy", EXAMPLES[-1], "--host", "0.0.0.0"), "callers")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--model qwen", 0, ":12: callers.emily.routes.local.capabilities grants infer"),
        ("--model gpt", 1, ":12: callers.emily.routes.local.models decides"),
        ("--to tutor --path /v1/runs", 1, "needs the capability dispatch"),
        ("--to tutor --hop 5", 1, ":10: callers.emily.max_hops decides"),
        ("--to tutor --model fast", 0, "/v1/models must list fast"),
    ],
)
def test_explain_names_the_rule_and_needs_no_secret(tmp_path, arguments, status, words):
    (tmp_path / "p.yaml").write_text(GOOD)
    done = toolweir("policy", "explain", tmp_path / "p.yaml", "--caller", "emily", *arguments.split())
    assert (done.returncode, done.out.split()[0].rstrip(":")) == (status, ["ALLOWED", "DENIED"][status])
    assert words in done.out


def test_init_writes_a_sound_policy_and_overwrites_nothing(tmp_path):
    file = tmp_path / "p.yaml"
    assert toolweir("policy", "init", file).returncode == 0
    assert not loaded(file.read_bytes(), any_variable).warnings
    assert_one_clear_line(toolweir("policy", "init", file), "file exists")


def test_init_imports_heralds_profiles_and_no_secret(tmp_path):
    (tmp_path / "config.yaml").write_text(f"""
model: {{provider: custom, base_url: "http://127.0.0.1:8080/v1", api_key: none}}
hermes_herald:
  origin_name: coordinator
  profiles:
    tutor:
      url: http://127.0.0.1:8652
      api_key: ${{TUTOR_API_KEY}}
      capabilities: [dispatch, chat]
    code reviewer: {{url: "http://127.0.0.1:8653", api_key: {SECRET}, capabilities: [dispatch]}}
    closed: {{url: "http://127.0.0.1:8654", capabilities: chat}}
""")
    done = toolweir("policy", "init", "--from-hermes", tmp_path / "config.yaml")
    assert SECRET not in done.out + done.err
    assert f"--hermes-home {tmp_path} --policy FILE --key-env COORDINATOR_TOOLWEIR_KEY" in done.err
    policy = loaded(done.out, any_variable).policy
    routes = {to: sorted(route.capabilities) for to, route in policy.callers["coordinator"].routes.items()}
    assert routes == {"local": ["infer"], "tutor": ["chat", "dispatch"], "code-reviewer": ["dispatch"]}
    assert policy.upstreams["tutor"].api_key == any_variable("TUTOR_API_KEY")


def test_ageing_turned_off_on_the_command_line_overrules_the_file():
    options = PolicyOptions(given=frozenset(["enabled"]), ageing=AgeingSettings(enabled=False, context=8000))
    text = GOOD + "ageing: {enabled: true, at: 0.7}\n"
    policy = load("p.yaml", text.encode(), options, VARIABLES.get).policy
    assert policy.ageing == AgeingSettings(enabled=False, at=0.7, context=8000)
