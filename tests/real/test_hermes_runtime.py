"""Commands, tiers and lazy tools, under real Hermes."""

import asyncio
import json

import pytest

from tests.support.chat import assert_each_extends_the_last, call, calls, results_in
from tests.support.hermes import Hermes
from tests.support.policy import key_of

pytestmark = pytest.mark.hermes


async def hermes_behind(network, folder):
    await network.start()
    hermes = Hermes(folder, f"{network.proxy.url}/v1", key_of("emily"), skills={"creation_nudge_interval": 0})
    await asyncio.to_thread(hermes.set_up, network.proxy.url)
    return hermes


async def test_an_eval_makes_no_model_call(network, tmp_path):
    hermes = await hermes_behind(network, tmp_path)
    said = await hermes.ask(";;eval the last answer was vague")
    [record] = (await network.call("operator", "/admin/evals")).value["items"]
    assert f"Saved as {record['id']}" in said
    assert record["note"] == "the last answer was vague"
    assert not network.model.chats


async def test_a_long_conversation_is_promoted_without_compaction(network, tmp_path):
    network.document["upstreams"]["frontier"]["lane"] = "runtime"
    network.document["callers"]["emily"]["routes"]["frontier"] = {"capabilities": ["infer"]}
    network.document["models"] = {
        "gpt-4o": {"upstream": "local", "context": 65536, "promote_to": "long"},
        "long": {"upstream": "frontier", "context": 262144},
    }

    def choose(body):
        done = len(results_in(body))
        return calls(call("read_file", path=f"part{done}.py")) if done < 9 else "I have read them all."

    network.model.otherwise = network.frontier.otherwise = choose
    hermes = await hermes_behind(network, tmp_path)
    for part in range(9):
        lines = (
            f"value_{part}_{n} = compute({n}, 'a line of source, which is never shortened', {n})\n"
            for n in range(400)
        )
        (hermes.work / f"part{part}.py").write_text("".join(lines))
    assert "I have read them all." in await hermes.ask("Read every part.")

    small, large = network.model.chats, network.frontier.chats
    assert (len(small) > 1, len(large) > 1, len(small) + len(large)) == (True, True, 10)
    assert len(network.model.seen[-1].raw) // 4 < 65536
    assert_each_extends_the_last([*small, *large])
    assert "COMPACTION" not in json.dumps([large[-1]["messages"][1:], hermes.history()])


async def test_a_lazily_loaded_tool_runs(network, tmp_path):
    network.document["lazy_tools"] = {"enabled": True, "keep": ["terminal", "read_file"]}
    hermes, model = await hermes_behind(network, tmp_path), network.model
    write = call("write_file", path="note.txt", content="written")
    model.will(
        calls(call("load_tools", names=["write_file"])),
        calls(write),
        calls(call("read_flie", path="x")),
        "Done.",
    )
    assert "Done." in await hermes.ask("Write a note.")

    assert (hermes.work / "note.txt").read_text() == "written"
    assert_each_extends_the_last(model.chats)
    assert len({json.dumps(body["tools"]) for body in model.chats}) == 1
    assert "no tool 'read_flie'" in results_in(model.chats[-1])[-1]
    assert not {"load_tools", "read_flie"} & set(json.dumps(hermes.history()).replace("\\", "").split('"'))
