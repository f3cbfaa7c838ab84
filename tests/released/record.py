"""Records what a release stores, and how it goes on with each conversation.

python -m tests.released.record CHECKOUT ARCHIVE [--postgres]

CHECKOUT holds the release's source. The archive gets its data folder, and `expected.json`: for each
conversation the next request, with the body that the release sent upstream for it.
"""

import asyncio
import contextlib
import copy
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import aiohttp

from tests.released.setting import TIER_CONTEXT, extend
from tests.support import proxy as proxies
from tests.support import samples, servers
from tests.support.apis import APIS, TOOLS, Chat, Responses, Step, declared_as_codex_does
from tests.support.chat import BIG, big_log, id_of, tool_turn
from tests.support.model import Model
from tests.support.policy import Network, act_as_agent, key_of

RUN = ("terminal", {"command": "make"})
ESCAPED = str({"stdout": big_log(2), "returncode": 1})
PASSES = "\n".join(f"tests/test_{a}.py::test_{b} PASSED [ 10%]" for a, b in samples.PAIRS[:90])


def read(result, line):
    return "artifact_read", {"id": id_of(result), "start_line": line, "end_line": line}


class Conversation:
    def __init__(self, network, api, name, **options):
        self.network, self.api, self.name, self.options = network, api, name, options
        self.history = [api.user(f"Fix {name}.")]

    async def ask(self, *steps, said=None, result=None):
        self.api.will(*steps)
        self.history += [self.api.user(said)] if said else []
        body = self.api.body(self.history, **self.options)
        reply = await self.api.ask(self.network.proxy.url, key_of("emily"), body, False)
        self.history += reply.entries + (self.api.results(reply, result) if result else [])


async def with_rounds(network, api):
    talk = Conversation(network, api, f"the build in {api.name}")
    await talk.ask(Step(calls=[RUN]), result=BIG)
    await talk.ask(Step("Let me look.", [read(BIG, 7)]), Step("It is the linker."))
    await talk.ask(
        Step(calls=[read(BIG, 8)]), Step("Both.", [RUN, read(BIG, 9)]), said="Again.", result="fine"
    )
    await talk.ask(Step("Done."))
    return talk


async def with_every_kind_of_result(network, api):
    talk = Conversation(network, api, "the import")
    parts = [{"type": "text", "text": big_log(3)[at : at + 5000]} for at in range(0, 20_000, 5000)]
    for result in (ESCAPED, PASSES, json.dumps(samples.orders(40)), samples.SOURCE, parts):
        talk.history += tool_turn(result)
    await talk.ask(Step("Seen."))
    return talk


async def on_other_tiers(network, api):
    promoted = Conversation(network, api, "the long job", model="small")
    await promoted.ask(Step("Short."))
    await promoted.ask(said=";;long")
    await promoted.ask(Step("On the large one."), said="Go on.")
    grown = Conversation(network, api, "the growing job", model="small")
    await grown.ask(Step("Grown."), said="word " * TIER_CONTEXT)
    thinking = Conversation(network, api, "the hard job", model="small")
    await thinking.ask(Step("Hard."))
    await thinking.ask(said=";;reason")
    await thinking.ask(said=";;eval It gave up too soon.")
    return [promoted, grown, thinking]


async def with_lazy_tools(network, api):
    network.document["lazy_tools"] = {"enabled": True, "keep": ["terminal"]}
    await network.reload()
    tools = TOOLS | {"cronjob": "Manage jobs. " + "Mind the time zone. " * 50}
    talk = Conversation(network, api, "the schedule", tools=tools)
    await talk.ask(
        Step(calls=[("load_tools", {"names": ["cronjob"]})]), Step(calls=[("cronjob", {})]), result="set"
    )
    await talk.ask(Step("Scheduled."))
    del network.document["lazy_tools"]
    network.document["outputs"] = {"mode": "telemetry"}
    await network.reload()
    plain = Conversation(network, api, "the job that began without our tools")
    await plain.ask(Step(calls=[RUN]), result=big_log(4))
    await plain.ask(Step("Whole."))
    del network.document["outputs"]
    await network.reload()
    return [talk, plain]


async def with_tools_that_we_now_treat_differently(network, apis):
    """The first release added nothing to Codex's tools, and went past a limit that local servers lack."""
    responses, body = apis[Responses], apis[Responses].body
    declaring = copy.copy(responses)
    declaring.body = lambda history: declared_as_codex_does(body(history))
    many = TOOLS | {f"tool_{n}": "One of many." for n in range(127)}
    talks = [
        Conversation(network, declaring, "the patch"),
        Conversation(network, apis[Chat], "it all", tools=many),
    ]
    for talk in talks:
        await talk.ask(Step(calls=[RUN]), result=big_log(5))
        await talk.ask(Step("Seen."))
    return talks


async def record(network, snapshot):
    apis = {kind: kind(network.model) for kind in APIS}
    talks = [await with_rounds(network, api) for api in apis.values()]
    talks.append(await with_every_kind_of_result(network, apis[Chat]))
    talks += await on_other_tiers(network, apis[Chat]) + await with_lazy_tools(network, apis[Chat])
    talks += await with_tools_that_we_now_treat_differently(network, apis)
    run = (await network.call("emily", "/to/tutor/v1/runs", {"input": "Review it."})).value["run_id"]
    session = (await network.call("emily", "/to/tutor/api/sessions", {})).value["session"]["id"]
    artifacts = (await network.call("operator", "/artifacts")).value["items"]
    for artifact in artifacts:
        artifact["text"] = (
            await network.call("emily", f"/artifacts/{artifact['id']}?lines=1-3")
        ).data.decode()
    expected = {
        "run": run,
        "session": session,
        "artifacts": artifacts,
        "calls": len(await network.calls("limit=999")),
    }
    await snapshot()
    expected["conversations"] = []
    for talk in talks:
        body = talk.api.body([*talk.history, talk.api.user("And now?")], **talk.options) | {"stream": False}
        assert (await network.call("emily", talk.api.path, body)).status == 200
        entry = {"name": talk.name, "path": talk.api.path, "request": body, "upstream": talk.api.sent[-1]}
        expected["conversations"].append(entry)
    return expected


def without_owner(entry):
    return entry.replace(uname="", gname="", deep=False)


async def main(checkout, archive, *flags):
    proxies.ROOT = checkout
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = flags and stack.enter_context(servers.running(servers.Postgres))
        ledger = ["--ledger", postgres.new_database()] if postgres else []
        http = await stack.enter_async_context(aiohttp.ClientSession())
        model, frontier, agent = [await stack.enter_async_context(Model().running()) for _ in range(3)]
        act_as_agent(agent)

        async def start(_upstream, policy):
            proxy = proxies.ProxyProcess(http)
            stack.push_async_callback(proxy.kill)
            await proxy.start("--policy", policy, "--data", folder / "live", *ledger)
            return proxy

        async def snapshot():
            network.proxy.process.terminate()
            await network.proxy.wait()
            shutil.copytree(folder / "live", folder / "kept/data")
            if postgres:
                dump = [postgres.programs / "pg_dump", "--inserts", "--no-owner", ledger[1]]
                lines = subprocess.check_output(dump, text=True).split("\n")
                # Those that begin with a backslash are commands for psql, and no SQL.
                (folder / "kept/ledger.sql").write_text("\n".join(line for line in lines if line[:1] != "\\"))
            await network.start()

        network = Network(start, folder, model, frontier, agent)
        extend(network)
        expected = await record(await network.start(), snapshot)
        (folder / "kept/expected.json").write_text(json.dumps(expected))
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(folder / "kept", ".", filter=without_owner)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
