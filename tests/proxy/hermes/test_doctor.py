import asyncio
import json
import os

import pytest
import yaml

from proxy.cli.hermes import plans
from proxy.cli.hermes.config import Config
from proxy.cli.hermes.home import Home
from tests.support.forked import toolweir
from tests.support.model import responding
from tests.support.policy import AGENT_KEY, FRONTIER_KEY, key_of
from tests.support.proxy import free_port, until

KEY = key_of("emily")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "hermes").mkdir()
    return tmp_path / "hermes"


@pytest.fixture
def doctor(home, tmp_path):
    async def doctor(url, *flags, data=tmp_path / "data", **variables):
        """The lines, with those that failed as `failures`."""
        arguments = ["doctor", "--url", url, "--hermes-home", home, "--data", data, *flags]
        done = await asyncio.to_thread(toolweir, *arguments, env=os.environ | variables)
        lines = done.out.splitlines()
        done.failures = [line for line in lines if line.startswith("FAIL")]
        assert not done.err
        assert all(line[:5] in ("PASS ", "FAIL ", "SKIP ") for line in lines)
        assert all(" Mend: " in line for line in done.failures)
        assert done.returncode == bool(done.failures)
        assert not any(key in done.out for key in (KEY, AGENT_KEY, FRONTIER_KEY))
        return done

    return doctor


def set_up(home, url):
    (home / "config.yaml").write_text(yaml.safe_dump({"model": {"default": "m", "api_key": KEY}}))
    plans.setting_up(Home(home), Config(home / "config.yaml"), url, None, None, allow_bypass=True).carry_out()


def edit(home, **sections):
    config = home / "config.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | sections))


def names(lines):
    return [line[5:].partition(":")[0] for line in lines]


async def test_all_is_well(doctor, home, proxy, model):
    set_up(home, proxy.url)
    done = await doctor(proxy.url)
    assert not done.failures
    passes = [line for line in done.out.splitlines() if line.startswith("PASS")]
    assert names(passes) == ["store", "proxy", "upstream", "provider", "plugin", "engine", "bypass"]
    assert [seen.target for seen in model.seen] == ["/v1/models"]


async def test_nothing_is_up(doctor, tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    (tmp_path / "file").touch()
    done = await doctor(
        nowhere,
        "--upstream",
        f"{nowhere}/{KEY}/v1?key={KEY}",
        data=tmp_path / "file" / "data",
        OTEL_EXPORTER_OTLP_ENDPOINT=nowhere,
    )
    assert names(done.failures) == ["store", "proxy", "upstream", "collector"]
    assert "SKIP hermes" in done.out


async def test_a_dead_upstream_is_found_through_the_proxy(doctor, start):
    proxy = await start(f"http://127.0.0.1:{free_port()}/v1")
    assert names((await doctor(proxy.url)).failures) == ["upstream"]


async def test_a_broken_ledger_and_another_server_on_the_port(doctor, model, tmp_path):
    (tmp_path / "data" / "ledger.sqlite").mkdir(parents=True)
    assert names((await doctor(model.root)).failures) == ["store", "proxy"]


async def test_a_policys_upstreams_and_relays(doctor, home, network):
    model, frontier = network.model, network.frontier
    model.routes["/mcp"] = responding(200, {"jsonrpc": "2.0", "result": {}}, **{"Mcp-Session-Id": "s"})
    frontier.routes["/v1/models"] = responding(401, {"error": f"bad key {FRONTIER_KEY}"})
    frontier.routes["/moved"] = responding(307, {}, Location=f"{model.root}/mcp")
    relays = {"ego": f"{model.root}/mcp", "page": f"{model.root}/page", "moved": f"{frontier.root}/moved"}
    network.document["upstreams"] |= {name: {"kind": "mcp", "url": url} for name, url in relays.items()}
    url = (await network.start()).proxy.url
    set_up(home, url)
    done = await doctor(url, "--policy", network.file)
    assert [line.split()[2] for line in done.failures] == ["frontier", "page", "moved"]
    assert "PASS relay: ego" in done.out
    assert [seen.method for seen in model.seen if seen.target == "/mcp"] == ["POST", "DELETE"]
    assert names((await doctor(url, TOOLWEIR_API_KEY="wrong")).failures) == ["proxy"]

    async def refused():
        return "warnings" in json.loads((await network.proxy.fetch("/readyz")).data)

    network.file.write_text("version: 1\nupstreems: {}\n")
    await until(refused)
    assert names((await doctor(url)).failures) == ["policy"]
    assert "policy.yaml:" in (await doctor(url, "--policy", network.file)).failures[0]


async def test_a_collector(doctor, proxy, model):
    model.routes["/v1/traces"] = responding(200, {})
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": model.root, "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={KEY}"}
    assert "PASS collector" in (await doctor(proxy.url, **variables)).out
    assert model.seen[-1].headers["x-key"] == KEY
    assert "PASS collector" in (await doctor(proxy.url, OTEL_EXPORTER_OTLP_PROTOCOL="grpc", **variables)).out


async def test_every_way_around_the_proxy_is_named(doctor, home, proxy):
    set_up(home, proxy.url)
    ours = {"provider": "custom", "model": "m", "base_url": f"{proxy.url}/to/default/v1"}
    edit(
        home,
        fallback_providers=[
            ours,
            {"provider": "openrouter", "model": "m"},
            {"provider": "lab", "model": "m"},
        ],
        custom_providers=[{"name": "lab", "base_url": f"{proxy.url}/v1"}],
        fallback_model={"provider": "custom", "base_url": f"https://me:{KEY}@models.example/{KEY}"},
        delegation={"provider": "nous"},
        auxiliary={
            "retries": 2,
            "vision": {"provider": "auto", "base_url": "", "fallback_chain": [{"provider": "zai"}]},
            "compression": {"base_url": "http://127.0.0.1:9/v1"},
        },
    )
    (home / ".env").write_text("CUSTOM_BASE_URL=http://127.0.0.1:9/v1\n")
    assert [line.split()[2] for line in (await doctor(proxy.url)).failures] == [
        "CUSTOM_BASE_URL",
        "fallback_providers[1]",
        "fallback_model",
        "delegation",
        "auxiliary.compression",
        "auxiliary.vision.fallback_chain[0]",
    ]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda home: edit(home, plugins={}), "not enabled"),
        (lambda home: edit(home, context={"engine": "compressor"}), "summarises early"),
        (lambda home: (home / "plugins/toolweir/engine.py").unlink(), "version"),
        (lambda home: edit(home, tool_output={}), "that the plugin raises"),
        (lambda home: (home / "plugins/toolweir").rename(home / "gone"), "not installed"),
        (lambda home: (home / "plugins/toolweir/__init__.py").write_text(""), "version"),
        (lambda home: edit(home, model={"base_url": "http://127.0.0.1:9/v1", "api_key": KEY}), "bypasses"),
    ],
)
async def test_setup_mends_what_doctor_says_it_will(doctor, home, proxy, damage, words):
    set_up(home, proxy.url)
    damage(home)
    (failure,) = (await doctor(proxy.url)).failures
    assert words in failure
    toolweir("setup", "hermes", "--hermes-home", home, "--url", proxy.url, "--yes")
    assert not (await doctor(proxy.url)).failures


async def test_another_vendors_engine(doctor, home, proxy):
    set_up(home, proxy.url)
    (home / "plugins/lcm").mkdir()
    (home / "plugins/lcm/__init__.py").write_text("def register(ctx): ctx.register_context_engine(Lcm())")
    edit(home, plugins={"enabled": ["toolweir", "lcm"]})
    (failure,) = (await doctor(proxy.url)).failures
    assert "hermes plugins disable lcm" in failure
    assert "lcm offers a context engine" in toolweir("setup", "hermes", "--hermes-home", home).out

    edit(home, context={"engine": "lcm"})
    done = await doctor(proxy.url)
    assert not done.failures
    assert "SKIP engine: context.engine stays lcm" in done.out


async def test_a_base_url_that_hermes_passes_over(doctor, home, proxy):
    set_up(home, proxy.url)
    edit(home, model={"provider": "openrouter", "base_url": f"{proxy.url}/v1", "api_key": KEY})
    (failure,) = (await doctor(proxy.url)).failures
    assert "bypasses Toolweir for openrouter.ai" in failure


async def test_an_unreadable_config(doctor, home, proxy):
    (home / "config.yaml").write_text(f"model: {{api_key: {KEY}\n")
    assert names((await doctor(proxy.url)).failures) == ["hermes"]
