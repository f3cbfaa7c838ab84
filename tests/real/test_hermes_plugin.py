import asyncio
import json
import re

import pytest

from tests.support.chat import assert_each_extends_the_last, call, calls, id_in, results_in, tool_names
from tests.support.hermes import Hermes
from tests.support.model import responding
from tests.support.policy import key_of
from tests.support.proxy import free_port

pytestmark = pytest.mark.hermes

ERROR = "src/m55000.c:17:5: error: 'depth' undeclared"
SECRET = "sk-proj-" + "Zq7" * 14
LINES = [f"compiling module {n} of 110000 into build/m{n}.o" for n in range(1, 110_001)]
LINES[54_999], LINES[69_999] = ERROR, f"signing with {SECRET}"
BUILD = calls(call("terminal", "call_build", command="sh build.sh"))


@pytest.fixture
def hermes_in(model, tmp_path):
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 131072}]})

    def hermes_in(name):
        hermes = Hermes(tmp_path / name, model.url)
        (hermes.work / "noise").write_text("\n".join(LINES))
        (hermes.work / "build.sh").write_text("cat noise; exit 2")
        return hermes

    return hermes_in


async def test_five_megabytes_are_stored_whole_and_the_model_sees_the_error(spawn, model, hermes_in):
    proxy, hermes = await spawn(), hermes_in("ours")
    assert f"--upstream {model.url}" in hermes.set_up(proxy.url)

    def choose(body):
        if not (results := results_in(body)):
            return BUILD
        if len(results) == 1:
            read = call("artifact_read", id=id_in(results[0]), start_line=31_000, end_line=31_001)
            return calls(read, call("artifact_search", id=id_in(results[0]), pattern=r"m87654\.o"))
        return "It stops at m55000.c."

    model.otherwise = choose
    assert "It stops at m55000.c." in await hermes.ask("Build it and tell me what fails.")

    digest, page, hits = results_in(model.chats[-1])
    assert ERROR in digest
    assert len(digest) <= 6000
    assert json.loads(digest)["exit_code"] == 2
    assert f"31000|{LINES[30_999]}" in page
    assert f"87654|{LINES[87_653]}" in hits
    assert_each_extends_the_last(model.chats)
    assert tool_names(model.chats[0]).count("artifact_read") == 1
    assert [content for role, content, _ in hermes.history() if role == "tool"] == [digest, page, hits]

    stored = (await proxy.fetch(f"/artifacts/{id_in(digest)}")).data.decode()
    assert len(stored) > 5_000_000
    assert SECRET not in stored
    lines = stored.split("\n")
    assert lines[:69_999] + lines[70_000:] == LINES[:69_999] + LINES[70_000:]

    headers = [seen.headers for seen in model.seen if seen.target.endswith("/chat/completions")]
    assert len({each["X-Hermes-Session-Id"] for each in headers}) == 1
    assert len({each["traceparent"].split("-")[1] for each in headers}) == 1
    await proxy.wait_for_metric("toolweir_retrievals_total", 2)
    assert await proxy.metric("toolweir_tool_output_bytes_count", tool="terminal") == 1
    assert await proxy.metric("toolweir_tool_output_bytes_sum", tool="terminal") > 5_000_000
    seconds = await proxy.metric("toolweir_tool_duration_seconds_sum", tool="terminal")
    assert seconds == round(seconds, 3)  # the plugin's whole milliseconds, and not our clock's gap


async def test_stock_hermes_loses_the_error_and_the_plugin_changes_nothing_with_the_proxy_down(
    model, hermes_in
):
    model.otherwise = lambda body: "Done." if results_in(body) else BUILD
    await hermes_in("stock").ask("Build it.")
    (stock,) = results_in(model.chats[-1])
    assert ERROR not in stock

    hermes, nowhere = hermes_in("alone"), f"http://127.0.0.1:{free_port()}"
    hermes.set_up(nowhere)
    config = hermes.home / "config.yaml"
    config.write_text(config.read_text().replace(f"{nowhere}/v1", model.url))
    await hermes.ask("Build it.")
    (alone,) = results_in(model.chats[-1])
    assert "artifact_read" in tool_names(model.chats[-1])
    assert "X-Hermes-Session-Id" not in model.seen[-1].headers

    # Hermes cuts before it trims its own bookkeeping from the end, so the two differ by a few lines.
    marker = r"\n\n\.\.\. \[OUTPUT TRUNCATED - [\d,]+ chars omitted out of [\d,]+ total\] \.\.\.\n\n"
    (head, tail), (our_head, our_tail) = (re.split(marker, json.loads(r)["output"]) for r in (stock, alone))
    assert our_head[:19_900] == head[:19_900]
    assert our_tail[-29_000:] == tail[-29_000:]
    assert len(json.loads(alone)["output"]) <= 50_000
    assert json.loads(alone) | {"output": ""} == json.loads(stock) | {"output": ""}


async def test_a_script_gets_the_output_and_not_a_digest(spawn, model, hermes_in):
    proxy, hermes = await spawn(), hermes_in("ours")
    hermes.set_up(proxy.url)
    code = "from hermes_tools import terminal\nprint(terminal('seq 1 5000')['output'].count('\\n') + 1)"
    model.will(calls(call("execute_code", code=code)), "Done.")
    await hermes.ask("Count them.")
    assert json.loads(results_in(model.chats[-1])[0])["output"].strip() == "5000"


async def test_with_the_plugin_disabled_hermes_shows_what_stock_hermes_does(spawn, model, hermes_in):
    model.otherwise = lambda body: "Done." if results_in(body) else BUILD
    proxy, hermes = await spawn("--mode", "telemetry"), hermes_in("disabled")
    hermes.set_up(proxy.url)
    await hermes.run("plugins", "disable", "toolweir")
    await hermes.ask("Build it.")
    result = json.loads(results_in(model.chats[-1])[0])
    assert "artifact_read" not in tool_names(model.chats[-1])
    assert (49_000 < len(result["output"]) < 51_000, result["exit_code"]) == (True, 2)
    assert "${TOOLWEIR_OUTPUT_LIMIT}" in (hermes.home / "config.yaml").read_text()


_SIDE_TASK = """
import hermes_constants
hermes_constants.OPENROUTER_BASE_URL = %r  # It has no setting.
hermes_constants.OPENROUTER_MODELS_URL = hermes_constants.OPENROUTER_BASE_URL + "/models"
from hermes_cli.env_loader import load_hermes_dotenv
load_hermes_dotenv()
from agent.auxiliary_client import call_llm
try:
    reply = call_llm(task="compression", messages=[{"role": "user", "content": "Hi."}])
    found = reply.choices[0].message.content
except Exception as error:
    found = str(error)
"""


async def test_a_refused_call_does_not_go_around_the_policy(network, tmp_path):
    network.route("emily", "local")["models"] = ["another"]
    await network.start()
    fallback = {"provider": "custom", "model": "big", "base_url": network.frontier.url, "api_key": "its-own"}
    hermes = Hermes(tmp_path / "ours", network.model.url, key_of("emily"), fallback_providers=[fallback])
    await asyncio.to_thread(hermes.set_up, network.proxy.url, "--policy", network.file)
    await (await hermes.start("-z", "Hello.")).communicate()
    refusals = {(call["upstream"], call["model"]) for call in await network.calls("denied=true")}
    assert refusals >= {("local", "gpt-4o"), ("frontier", "big")}
    assert network.frontier.seen == []


async def test_a_side_task_that_fails_does_not_go_to_a_provider_whose_key_hermes_has(network, tmp_path):
    await network.start()
    hermes = Hermes(tmp_path / "ours", network.model.url, key_of("emily"))
    (hermes.home / ".env").write_text("OPENROUTER_API_KEY=found\n")
    side_task = _SIDE_TASK % network.frontier.url
    await asyncio.to_thread(hermes.set_up, network.proxy.url)
    assert await hermes.evaluate(side_task) == "ok"
    await network.proxy.stop()
    assert ("onnection" in await hermes.evaluate(side_task), network.frontier.chats) == (True, [])
