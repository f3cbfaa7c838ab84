"""Several profiles, Herald and MCP servers: `policy init`, `setup hermes` and `doctor` as one journey."""

import asyncio
import json
import os
import re

import pytest
import yaml

from proxy.config.loading import load
from proxy.config.settings import PolicyOptions
from tests.support.cli import assert_one_clear_line
from tests.support.forked import toolweir
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, SESSION, key_of

URL = "http://127.0.0.1:18790"
SECRET = "hunter2-0123456789"
CHAT, OTTOS, CONTINUED = "api_1790000000_0a1b2c3d", "api_1790000001_ffffffff", "20261101_093000_a1b2c3"
MESSAGE = {"model": "hermes-agent", "messages": [{"role": "user", "content": "And then?"}]}


def make_home(folder, variables=None, **config):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in (variables or {}).items()))
    return folder


def config_of(home):
    return yaml.safe_load((home / "config.yaml").read_text())


def run(*arguments, **variables):
    done = toolweir(*arguments, env=os.environ | variables)
    assert not any(key in done.out + done.err for key in (SECRET, AGENT_KEY, key_of("operator")))
    return done


def set_up(home, *flags, url=URL, **variables):
    return run("setup", "hermes", "--hermes-home", home, "--url", url, "--yes", *flags, **variables)


def init(file, *homes):
    return run("policy", "init", file, *(part for home in homes for part in ("--from-hermes", home)))


def policy_in(file):
    """Each variable's value is its name."""

    def variable(name):
        return f"http://127.0.0.1:1/{name}" if name.endswith("_URL") else f"{name}-0123456789abcdef"

    loaded = load(str(file), file.read_bytes(), PolicyOptions(), variable)
    assert SECRET not in file.read_text()
    return loaded


def model_at(url, **fields):
    return {"provider": "custom", "base_url": url, "default": "m", **fields}


def target(url, key, *capabilities):
    return {"url": url, "api_key": key, "capabilities": [*capabilities]}


async def test_two_profiles_a_broker_and_a_relay_move_behind_toolweir(network, start, tmp_path, monkeypatch):
    model, other, agent = network.model, network.frontier, network.agent
    other.routes["/mcp"] = responding(200, {"jsonrpc": "2.0", "id": 1, "result": {}})
    keys = {"EMILY_TOOLWEIR_KEY": key_of("emily"), "TUTOR_API_KEY": AGENT_KEY, "EGO_TOKEN": SECRET}
    targets = {
        "tutor": target(agent.root, "${TUTOR_API_KEY}", "chat", "dispatch"),
        "broker": target(f"{agent.root}/p/broker", SECRET, "dispatch"),
    }
    headers = {"authorization": "Bearer ${EGO_TOKEN}", "X-Space": "work"}
    emily = make_home(
        tmp_path / "profiles" / "emily",
        keys,
        model=model_at(model.url),
        hermes_herald={"profiles": targets},
        mcp_servers={"ego.v2": {"url": f"{other.root}/mcp", "headers": headers, "trust": "untrusted"}},
    )
    server = {"enabled": True, "extra": {"port": int(agent.root.rpartition(":")[2]), "key": AGENT_KEY}}
    tutor = make_home(
        tmp_path / "b", model=model_at(other.url), gateway={"platforms": {"api_server": server}}
    )
    state = {"sessions": {"tutor": {"session_id": CHAT}}, "runs": [{"profile": "tutor", "origin": CONTINUED}]}
    (emily / "hermes-herald-runs.json").write_text(json.dumps(state))
    before, file = config_of(emily), tmp_path / "household.yaml"

    said = init(file, emily / "config.yaml", tutor).err
    keys |= {"BROKER_API_KEY": SECRET} | {
        f"{n.upper()}_TOOLWEIR_KEY": key_of(n) for n in ("tutor", "operator")
    }
    assert set(re.findall(r"export (\w+)=", said)) == set(keys)
    assert not policy_in(file).warnings
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    network.proxy = await start(None, policy=file)
    url = network.proxy.url

    async def bypasses():
        flags = ["--url", url, "--hermes-home", emily, "--data", tmp_path / "data"]
        return re.findall(
            r"FAIL bypass: (\S+) bypasses", (await asyncio.to_thread(run, "doctor", *flags)).out
        )

    assert await bypasses() == [*(f"hermes_herald.profiles.{name}" for name in targets), "mcp_servers.ego.v2"]
    chat = ("emily", "/to/tutor/v1/chat/completions", MESSAGE)
    assert "toolweir setup hermes" in await network.denied("not_owner", *chat, **{SESSION: CHAT})
    for flags in re.findall(r"toolweir setup hermes (.*)", said):
        done = await asyncio.to_thread(run, "setup", "hermes", *flags.split(), "--url", url, "--yes")
        assert f"toolweir serve --policy {file}" in done.out, done.err
    assert await bypasses() == []

    assert (await network.call(*chat, **{SESSION: CHAT})).status == 200
    assert agent.seen[-1].headers["Authorization"] == f"Bearer {AGENT_KEY}"
    await network.denied("not_owner", *chat, **{SESSION: CONTINUED})
    after = config_of(emily)
    assert after["hermes_herald"]["profiles"]["broker"] == target(
        f"{url}/to/broker", "${EMILY_TOOLWEIR_KEY}", "dispatch"
    )
    headers |= {"authorization": "Bearer ${EMILY_TOOLWEIR_KEY}", "X-Toolweir-Plugin": "${TOOLWEIR_PLUGIN}"}
    relay = {"url": f"{url}/to/ego.v2", "headers": headers, "trust": "untrusted"}
    assert after["mcp_servers"] == {"ego.v2": relay}
    await network.call(
        "emily", "/to/ego.v2", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, **{"X-Space": "work"}
    )
    assert [other.seen[-1].headers[name] for name in ("Authorization", "X-Space")] == [
        f"Bearer {SECRET}",
        "work",
    ]
    assert after["model"]["base_url"] == f"{url}/v1"
    assert config_of(tutor)["model"]["base_url"] == f"{url}/to/local-2/v1"
    assert (await network.call("tutor", "/to/local-2/v1/chat/completions", MESSAGE)).status == 200

    init(tmp_path / "again.yaml", emily, tutor)
    assert (tmp_path / "again.yaml").read_text() == file.read_text()
    assert f"toolweir serve --policy {file}" in set_up(emily, "--key-env", "NEW").out
    moved = config_of(emily)["mcp_servers"]["ego.v2"]
    assert (moved["url"], moved["headers"]["authorization"]) == (f"{URL}/to/ego.v2", "Bearer ${NEW}")
    with (emily / "config.yaml").open("a") as config:
        config.write("# So that undo goes key by key.\n")
    set_up(emily, "--undo")
    assert config_of(emily) == before


async def test_setup_takes_no_chat_from_another_caller_and_says_what_it_cannot_do(network, tmp_path):
    url = (await network.start()).proxy.url
    profiles = {name: target(network.agent.root, AGENT_KEY, "chat") for name in ("tutor", "twin")}
    herald = {"profiles": profiles, "state_file": "kept.json"}
    home = make_home(tmp_path / "h", {"KEY": key_of("emily")}, hermes_herald=herald)
    state = {"chats": [{"to": "tutor", "id": OTTOS}], "twin": CONTINUED, "stray": CHAT}
    (home / "kept.json").write_text(json.dumps(state))
    gift = {"caller": "otto", "upstream": "tutor", "session": OTTOS}
    await network.call("operator", "/admin/owners", gift)
    for wrong in ({"if_unowned": "yes"}, {"if_unowned": True, "run": "r"}):
        await network.denied("bad_parameter", "operator", "/admin/owners", gift | wrong, status=400)

    flags, path = ("--policy", network.file, "--key-env", "KEY"), "/to/tutor/v1/chat/completions"
    down = set_up(home, *flags).out
    assert "can't be reached" in down
    assert f"toolweir setup hermes --hermes-home {home} --policy {network.file}" in down
    await asyncio.to_thread(set_up, home, *flags, "--dry-run", url=url)
    await network.denied("not_owner", "emily", path, MESSAGE, **{SESSION: CONTINUED})

    said = (await asyncio.to_thread(set_up, home, "--policy", network.file, url=url)).out
    assert "belongs to otto, and stays so" in said
    assert f"names no profile for {CHAT}" in said
    await network.denied("not_owner", "emily", path, MESSAGE, **{SESSION: OTTOS})
    for caller, session in (("otto", OTTOS), ("emily", CONTINUED)):
        assert (await network.call(caller, path, MESSAGE, **{SESSION: session})).status == 200

    (home / "kept.json").write_text("{")
    assert "kept.json can't be read" in set_up(home, *flags, "--dry-run", url=url).out


def test_init_shares_servers_and_keeps_each_profiles_own_key(tmp_path):
    direct = {"enabled": True, "endpoints": {"lab": {"base_url": "https://lab.test/v1", "api_key": "${LAB}"}}}
    servers = {
        "hosted": {"url": f"https://mcp.test/{SECRET}abcdef/mcp"},
        "old": {"url": "http://127.0.0.1:3/sse", "transport": "sse"},
        "off": {"url": "http://127.0.0.1:4/mcp", "enabled": False},
        "two": {"url": f"http://127.0.0.1:5/mcp?token={SECRET}"},
    }
    first = make_home(
        tmp_path / "one",
        {"KEY": SECRET},
        model=model_at("http://127.0.0.1:1/v1", api_key="${KEY}"),
        hermes_herald={"llm_direct": direct},
        mcp_servers=servers,
    )
    second = make_home(
        tmp_path / "two", {"KEY": "other"}, model=model_at("http://localhost:1", api_key="${KEY}")
    )
    file = tmp_path / "p.yaml"
    assert "mcp_servers.old of one is left out" in init(file, first, second, first).err
    policy = policy_in(file).policy
    routes = {name: [*caller.routes] for name, caller in policy.callers.items()}
    assert routes == {"one": ["local", "lab", "hosted", "two-2"], "two": ["local"], "operator": []}
    assert policy.callers["two"].routes["local"].api_key.startswith("KEY_2-")

    flags = ("--policy", file, "--key-env", "ONE_TOOLWEIR_KEY")
    assert_one_clear_line(set_up(first, *flags), "HTTP+SSE")
    set_up(first, *flags, "--allow-bypass")
    after = config_of(first)
    lab = {"base_url": f"{URL}/to/lab/v1", "api_key": "${ONE_TOOLWEIR_KEY}"}
    assert after["hermes_herald"]["llm_direct"]["endpoints"] == {"lab": lab}
    urls = [server["url"] for server in after["mcp_servers"].values()]
    assert urls == [f"{URL}/to/hosted", servers["old"]["url"], servers["off"]["url"], f"{URL}/to/two-2"]


def test_init_takes_a_profile_that_is_only_a_target_and_names_what_it_cannot_read(tmp_path):
    home = make_home(tmp_path / "profiles" / "tutor", {"API_SERVER_KEY": SECRET, "API_SERVER_PORT": 8652})
    assert_one_clear_line(init(tmp_path / "p.yaml", home, tmp_path / "absent"), "there is no")
    init(tmp_path / "p.yaml", home)
    policy = policy_in(tmp_path / "p.yaml").policy
    assert (str(policy.upstreams["tutor"]), [*policy.callers]) == (
        "http://127.0.0.1:8652",
        ["tutor", "operator"],
    )


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ({"url": "http://127.0.0.1:2/mcp"}, "no mcp upstream with that URL"),
        ({"url": "http://127.0.0.1:1/closed"}, "gives emily no route to closed"),
        ({"headers": {"Authorization": f"Bearer {SECRET}"}}, "its key would be lost"),
        ({"headers": {"Authorization": f"Basic {SECRET}"}}, "not written as Bearer KEY"),
        ({"headers": {"X-API-Key": SECRET}}, "X-API-Key"),
        ({"auth": "oauth"}, "OAuth"),
    ],
)
def test_setup_stops_rather_than_break_a_server(tmp_path, entry, why):
    home = make_home(tmp_path / "h", mcp_servers={"ego": {"url": "http://127.0.0.1:1/ego"} | entry})
    upstreams = {name: {"kind": "mcp", "url": f"http://127.0.0.1:1/{name}"} for name in ("ego", "closed")}
    callers = {"emily": {"key": "${KEY}", "routes": {"ego": {"capabilities": ["tools"]}}}}
    (file := tmp_path / "p.yaml").write_text(
        json.dumps({"version": 1, "upstreams": upstreams, "callers": callers})
    )
    before = config_of(home)
    assert_one_clear_line(set_up(home, "--policy", file, "--key-env", "KEY"), why)
    assert config_of(home) == before


def test_a_relay_added_by_hand_is_told_of_the_plugin(tmp_path):
    home = make_home(tmp_path / "h", model=model_at("http://127.0.0.1:1/v1"))
    set_up(home)
    by_hand = {"ego": {"url": f"{URL}/to/ego"}}
    (home / "config.yaml").write_text(yaml.safe_dump(config_of(home) | {"mcp_servers": by_hand}))
    doctor = ("doctor", "--url", URL, "--hermes-home", home, "--data", tmp_path / "data")
    assert "FAIL plugin: mcp_servers.ego would add a second digest" in run(*doctor).out
    set_up(home)
    assert config_of(home)["mcp_servers"]["ego"]["headers"] == {"X-Toolweir-Plugin": "${TOOLWEIR_PLUGIN}"}
    assert "PASS plugin" in run(*doctor).out
    set_up(home, "--undo")
    assert config_of(home)["mcp_servers"] == by_hand


def test_without_a_policy_setup_goes_on_and_asks_for_one(tmp_path):
    servers = {"ego": {"url": "http://127.0.0.1:1/mcp"}}
    home = make_home(tmp_path / "h", mcp_servers=servers)
    said = set_up(home, "--key-env", "KEY").out
    assert "mcp_servers.ego goes straight to 127.0.0.1:1" in said
    assert "toolweir serve --policy YOUR_POLICY_FILE" in said
    assert config_of(home)["mcp_servers"] == servers


async def test_doctor_fails_a_target_that_toolweir_would_refuse(tmp_path, network):
    network.file.write_text(network.text())
    profiles = {
        "good": target(f"{URL}/to/tutor", key_of("emily"), "chat"),
        "stale": target(f"{URL}/to/tutor", AGENT_KEY, "chat"),
        "typo": target(f"{URL}/to/tuter", key_of("emily"), "chat"),
        "closed": target(f"{URL}/to/tutor", key_of("operator"), "chat"),
    }
    home = make_home(tmp_path / "h", hermes_herald={"profiles": profiles})
    flags = ("--url", URL, "--hermes-home", home, "--data", tmp_path / "data", "--policy", network.file)
    said = (await asyncio.to_thread(run, "doctor", *flags)).out
    failures = re.findall(r"FAIL route: hermes_herald.profiles.(\w+) (.*?)[.;]", said)
    assert dict(failures) == {
        "stale": "has the key of no caller",
        "typo": "leads to tuter, which is not in the policy",
        "closed": "calls as operator, which has no route to tutor",
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--key-env", "TYPO"], "${TYPO} belongs to none of the policy's callers"),
        (["--key-env", "EMILY", "--allow-bypass"], "through a YAML anchor"),
    ],
)
def test_setup_names_what_stops_it(tmp_path, network, flags, words):
    network.file.write_text(network.text())
    home = make_home(tmp_path / "h", {"EMILY": key_of("emily")})
    written = f"""hermes_herald:
  profiles:
    tutor: &shared {{url: "{network.agent.root}", api_key: "${{TUTOR}}", capabilities: [chat]}}
    far: {{<<: *shared, url: "http://127.0.0.1:1"}}
"""
    (home / "config.yaml").write_text(written)
    done = set_up(home, "--policy", network.file, *flags)
    assert (done.returncode, words in done.err) == (1, True), done.err
    assert (home / "config.yaml").read_text() == written
