import asyncio
import re

import pytest

from tests.support.chat import call, calls, results_in
from tests.support.cli import toolweir
from tests.support.hermes import Hermes
from tests.support.policy import key_of
from tests.support.relay import RELAY_KEY, Relay

pytestmark = pytest.mark.hermes


async def test_a_second_profile_reaches_its_own_model_and_relay_after_init_and_setup(
    network, start, tmp_path, monkeypatch
):
    def choose(body):
        return "Read it." if results_in(body) else calls(call("mcp__ego__get_page", size=500))

    network.model.otherwise = choose
    async with Relay().running() as relay:
        ego = {"url": relay.url, "headers": {"Authorization": "Bearer ${EGO_TOKEN}", "X-Space": "work"}}
        first = Hermes(tmp_path / "a", network.frontier.url, hermes_herald={"origin_name": "otto"})
        second = Hermes(
            tmp_path / "b",
            network.model.url,
            hermes_herald={"origin_name": "emily"},
            mcp_servers={"ego": ego},
        )
        file = tmp_path / "household.yaml"
        said = toolweir("policy", "init", file, "--from-hermes", first.home, "--from-hermes", second.home).err
        for name in re.findall(r"export (\w+)_TOOLWEIR_KEY=", said):
            monkeypatch.setenv(f"{name}_TOOLWEIR_KEY", key_of(name.lower()))
        monkeypatch.setenv("EGO_TOKEN", RELAY_KEY)
        (second.home / ".env").write_text(f"EMILY_TOOLWEIR_KEY={key_of('emily')}\n")
        network.proxy = await start(None, policy=file)
        flags = ("--policy", file, "--key-env", "EMILY_TOOLWEIR_KEY")
        await asyncio.to_thread(second.set_up, network.proxy.url, *flags)
        assert "Read it." in await second.ask("Read the page.")

    assert not network.frontier.chats
    sent = {
        (headers["authorization"], headers["x-space"]) for method, headers in relay.seen if method == "POST"
    }
    assert sent == {(f"Bearer {RELAY_KEY}", "work")}
    assert {each["upstream"] for each in await network.calls("caller=emily")} >= {"local-2", "ego"}
