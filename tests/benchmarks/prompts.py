"""Prompt sizes in one scripted run of 20 tool calls by real Hermes, set up in several ways.

HERMES_BIN=... python -m tests.benchmarks.prompts
"""

import asyncio
import json
import tempfile
from pathlib import Path

from aiohttp import ClientSession

from tests.support.chat import call, calls
from tests.support.corpus import load
from tests.support.hermes import Hermes
from tests.support.model import Model, responding
from tests.support.proxy import ROOT, ProxyProcess

LOGS = [case for case in load(ROOT / "tests/corpus/runs-4") if case.tool == "terminal"][:6]


def steps(keep):
    """Six rounds of a noisy build, a read and a short command. Then a search and a write."""
    made = [call("load_tools", names=["terminal", "read_file"])] * (keep == [])
    for number in range(len(LOGS)):
        made += [
            call("terminal", command=f"sh build{number}.sh"),
            call("read_file", path=f"build{number}.sh"),
        ]
        made.append(call("terminal", command=f"wc -l build{number}.sh"))
    made += [call("load_tools", names=["search_files", "write_file"])] * (keep is not None)
    made += [
        call("search_files", pattern="exit"),
        call("write_file", path="notes.md", content="Six builds fail."),
    ]
    return [*map(calls, made), "Done."]


async def run(folder, *, proxied, plugin=False, keep=None):
    async with Model().running() as model, ClientSession() as http:
        model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 262144}]})
        model.will(*steps(keep))
        proxy = ProxyProcess(http)
        (folder / "policy.yaml").write_text(
            json.dumps({"version": 1, "lazy_tools": {"enabled": keep is not None, "keep": keep or []}})
        )
        try:
            await proxy.start(
                "--upstream", model.url, "--policy", folder / "policy.yaml", "--data", folder / "data"
            )
            hermes = Hermes(folder, f"{proxy.url}/v1" if proxied else model.url)
            if plugin:
                await asyncio.to_thread(hermes.set_up, proxy.url)
            for number, log in enumerate(LOGS):
                (hermes.work / f"build{number}.sh").write_text(f"cat {number}.out\nexit 1\n")
                (hermes.work / f"{number}.out").write_text(log.text)
            assert "Done." in await hermes.ask("Run each build, and note what fails.")
        finally:
            await proxy.kill()
    sizes = [len(json.dumps([body["tools"], body["messages"]])) for body in model.chats]
    history = sum(len(content or "") for _, content, _ in hermes.history())
    return len(json.dumps(model.chats[0]["tools"])), sizes[0], sizes[-1], history


async def main():
    ways = {
        "Stock Hermes": {"proxied": False},
        "The proxy alone": {"proxied": True},
        "With the plugin": {"proxied": True, "plugin": True},
        "And lazy tools, keeping two": {"proxied": True, "plugin": True, "keep": ["terminal", "read_file"]},
        "And lazy tools, keeping none": {"proxied": True, "plugin": True, "keep": []},
    }
    print("| | Tool schemas | First prompt | Last prompt | Hermes's own history |\n|---|---|---|---|---|")
    for name, way in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} |", *(f"{size:,} |" for size in await run(Path(folder), **way)))


if __name__ == "__main__":
    asyncio.run(main())
