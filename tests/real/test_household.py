"""docs/household.md, command by command, with two real Hermes profiles."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.chat import call, calls, results_in, tool_names
from tests.support.hermes import Hermes
from tests.support.model import Model, responding
from tests.support.policy import AGENT_KEY, FRONTIER_KEY
from tests.support.proxy import ROOT, Client, free_port, until
from tests.support.relay import RELAY_KEY, Relay
from tests.support.wiretap import Wiretap

pytestmark = pytest.mark.hermes

BROKER_KEY, GITHUB_TOKEN = "broker-secret-0123456789", "ghp_" + "a1B2" * 9


class Household:
    """A user's machine, with the page's addresses changed for those of the test's servers."""

    def __init__(self, folder, http, model, relay, broker, reviewer):
        self.model, self.relay, self.broker, self.reviewer = model, relay, broker, reviewer
        self.folder, self.proxy = folder, Client(http)
        self._port, self._tutors_port = free_port(), free_port()
        self.proxy.url = f"http://127.0.0.1:{self._port}"
        page = (ROOT / "docs/household.md").read_text()
        for written, real in {
            "http://127.0.0.1:8080/v1": model.url,
            "http://127.0.0.1:8652": f"http://127.0.0.1:{self._tutors_port}",
            "http://127.0.0.1:7331/mcp": relay.url,
            "http://127.0.0.1:8790": self.proxy.url,
            "https://broker.example.org": broker.root,
            "https://api.deepseek.com/v1": reviewer.url,
            "=YOUR_KEY": f"={FRONTIER_KEY}",
            "| less": "| cat",
        }.items():
            assert written in page
            page = page.replace(written, real)
        self.blocks = re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        config, self.policy = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        self._make_profiles(yaml.safe_load(config))

    def _make_profiles(self, config):
        home, url = self.folder / "user/.hermes", self.model.url
        self.main = Hermes(self.folder, url, home=home, plugins={"enabled": ["household"]}, **config)
        self.tutor = Hermes(self.folder, url, home=home / "profiles/tutor", model=config["model"])
        shutil.copytree(ROOT / "tests/support/household_plugin", home / "plugins/household")
        # Neither ends its last line, as many editors leave a file.
        (home / ".env").write_text(
            f"TUTOR_API_KEY={AGENT_KEY}\nEGO_TOKEN={RELAY_KEY}\n"
            f"ECOSEEK_BROKER_URL={self.broker.root}\nECOSEEK_BROKER_KEY={BROKER_KEY}"
        )
        (self.tutor.home / ".env").write_text(
            f"API_SERVER_KEY={AGENT_KEY}\nAPI_SERVER_PORT={self._tutors_port}"
        )
        (self.tutor.home / "SOUL.md").write_text("Teach by asking questions.")

    async def _terminal(self, script):
        variables = {
            "HOME": str(self.folder / "user"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TOOLWEIR_PORT": str(self._port),
        }
        return await asyncio.create_subprocess_exec(
            *("bash", "-e", "-o", "pipefail", "-c", script),
            cwd=self.folder,
            env=variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

    async def run_next(self, *, has_keys=False):
        """Runs the page's next block, and returns what it printed."""
        script = "set -a; . ./toolweir.env; set +a\n" * has_keys + self.blocks.pop(0)
        process = await self._terminal(script)
        said = (await process.communicate())[0].decode()
        assert process.returncode == 0, said
        return said

    @contextlib.asynccontextmanager
    async def serving(self):
        process = await self._terminal(self.blocks.pop(0).replace("toolweir serve", "exec toolweir serve"))
        log = asyncio.create_task(process.stdout.read())
        try:
            await until(lambda: log.done() or Wiretap(self._port).target_listens())
            assert not log.done(), log.result().decode()
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await log
            await process.wait()

    @contextlib.asynccontextmanager
    async def tutor_running(self):
        async with self.tutor.gateway():
            await until(Wiretap(self._tutors_port).target_listens, 120)
            yield

    def key_of(self, caller):
        return re.search(rf"{caller}_TOOLWEIR_KEY=(\w+)", (self.folder / "toolweir.env").read_text())[1]

    async def call(self, caller, path, **options):
        headers = {"Authorization": f"Bearer {self.key_of(caller)}"}
        reply = await self.proxy.fetch(path, "POST" if options else "GET", headers=headers, **options)
        return json.loads(reply.data)

    async def calls(self, query):
        return (await self.call("OPERATOR", f"/admin/calls?limit=500&{query}"))["items"]

    async def have_main_call(self, tool, request="Do it.", **arguments):
        """One turn of the main profile. Returns its last request to the model, which has the result."""
        self.next_call = calls(call(tool, **arguments))
        await self.main.ask(request)
        return next(body for body in reversed(self.model.chats) if is_mains(body) and results_in(body))

    def choose(self, body):
        if is_mains(body):
            return "Done." if results_in(body) else self.next_call
        return "Heard: " + " / ".join(each["content"] for each in body["messages"] if each["role"] == "user")


def is_mains(body):
    return "tools" in body and "dispatch_chat" in tool_names(body)


@pytest.fixture
async def house(tmp_path, http, model):
    async with Relay().running() as relay, Model().running() as broker, Model().running() as reviewer:
        for server in (model, broker, reviewer):
            listed = [{"id": name, "context_length": 131072} for name in ("qwen", "deepseek-reasoner")]
            server.routes["/v1/models"] = responding(200, {"data": listed})
        broker.routes["/v1/health"] = responding(200, {"status": "ok"})
        house = Household(tmp_path, http, model, relay, broker, reviewer)
        model.otherwise = house.choose
        yield house


async def write_the_policy(house):
    await house.run_next()
    file = house.folder / "policy.yaml"
    unmarked = re.sub(r"(?m)^.*# added$|, slots: 1", "", house.policy)
    assert yaml.safe_load(file.read_text()) == yaml.safe_load(unmarked)
    file.write_text(house.policy)


async def an_earlier_chat_goes_on_in_one_trace(house):
    body = await house.have_main_call("dispatch_chat", profile="tutor", text="And generators?")
    assert "Heard: Explain decorators. / And generators?" in results_in(body)[0]
    [chat] = await house.calls("caller=default&operation=chat")
    assert chat["trace_id"] in {each["trace_id"] for each in await house.calls("caller=tutor")}


async def the_profiles_take_turns_at_the_model(house):
    at_once = []

    async def slowly(request):
        seen = house.model.seen[-1]
        at_once.append(at_once[-1] + 1 if at_once else 1)
        await asyncio.sleep(3)  # Long enough for the other profile's call to arrive.
        at_once.append(at_once[-1] - 1)
        house.model.will(house.choose(seen.body))
        return await house.model.answer(request, seen)

    async def tutor_has_answered():
        [run] = await house.calls("caller=default&operation=start_run")
        return run["trace_id"] in {each["trace_id"] for each in await house.calls("caller=tutor&category=ok")}

    house.model.otherwise = lambda _body: slowly
    await house.have_main_call("dispatch_agent", profile="tutor", text="Mark the essay.")
    await until(tutor_has_answered)
    house.model.otherwise = house.choose
    assert max(at_once) == 1
    assert any(each["wait_seconds"] > 0.1 for each in await house.calls("upstream=local"))


async def a_page_gets_one_digest(house):
    body = await house.have_main_call("mcp__ego__get_page", "What does `Paragraph 3141` say?", size=300_000)
    assert [name for name in tool_names(body) if "artifact" in name] == ["artifact_read", "artifact_search"]
    [digest] = results_in(body)
    assert (digest.count("The proxy shortened"), "Paragraph 3141:" in digest) == (1, True)
    assert await house.calls("caller=default&upstream=ego")


async def an_escalation_is_masked(house):
    await house.have_main_call("escalate_remote", text=f"Push with {GITHUB_TOKEN} as {house.key_of('TUTOR')}")
    sent = house.broker.seen[-1]
    assert sent.body["messages"][0]["content"] == "Push with [masked] as [masked]"
    assert sent.headers["Authorization"] == f"Bearer {BROKER_KEY}"
    [left] = await house.calls("left_machine=true")
    assert (left["caller"], left["masks"]) == ("default", 2)
    refused = await house.call("TUTOR", "/to/broker/v1/chat/completions", json=sent.body)
    assert refused["error"]["code"] == "no_route"


async def the_week_is_reviewed(house):
    await house.have_main_call("dispatch_chat", profile="tutor", text=";;eval It gave no example.")
    shown = await house.run_next(has_keys=True)
    assert not house.reviewer.chats
    house.reviewer.will("Have the tutor give examples.")
    assert "Have the tutor give examples." in await house.run_next(has_keys=True)
    for words in ("It gave no example.", "Explain decorators.", "Teach by asking questions."):
        assert words in shown
        assert words in json.dumps(house.reviewer.chats[0])


async def test_the_page_takes_a_household_behind_toolweir(house):
    async with house.tutor_running():
        await house.have_main_call("dispatch_chat", profile="tutor", text="Explain decorators.")
    await write_the_policy(house)
    await house.run_next()
    async with house.serving():
        assert "at tutor belongs to default." in await house.run_next()
        await house.run_next(has_keys=True)
        assert not any(
            key in (house.main.home / ".env").read_text() for key in (AGENT_KEY, RELAY_KEY, BROKER_KEY)
        )
        async with house.tutor_running():
            assert (await house.run_next(has_keys=True)).count("PASS bypass") == 2
            await an_earlier_chat_goes_on_in_one_trace(house)
            await the_profiles_take_turns_at_the_model(house)
            await a_page_gets_one_digest(house)
            await an_escalation_is_masked(house)
            await the_week_is_reviewed(house)
        assert [each["caller"] for each in await house.calls("category=denied")] == ["tutor"]
    assert not house.blocks
