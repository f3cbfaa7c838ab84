"""A long run. Once the caches are full, it must add nothing."""

import asyncio
import json
import time

from aiohttp import web

from tests.stress import outputs
from tests.stress.agent import Conversation, read_then_answer
from tests.support.chat import chat, envelope, id_of
from tests.support.model import chunk, open_stream

AGENTS, SECONDS_BETWEEN_READINGS = 8, 60
# The last cache to fill, that of revisions, takes about 35,000 of these calls.
FILLING_CALLS = 40_000
MOST_FILLING_SECONDS = 1800
# Long enough for the proxy to close its idle connections to the upstream.
REST_SECONDS = 9


async def _answer(request, body):
    fields = json.loads(body)
    if fields["model"] == "failing":
        return web.json_response({"error": {"message": "out of slots"}}, status=500)
    if fields["model"] == "silent":
        await (await open_stream(request)).write(chunk({"content": "a"}))
        await asyncio.Event().wait()
    return await read_then_answer(request, fields)


async def _converse(proxy, chance, log):
    """Every name that a client can choose is new each time."""
    conversation = Conversation(stream=chance.random() < 0.7, model=f"model-{chance.getrandbits(64)}")
    name = conversation.name
    for turn in range(chance.randint(1, 4)):
        result = envelope(f"{name} {turn}\n{log[: chance.choice([200, 15_000, 50_000])]}")
        conversation.add_result(result, f"tool_{name}")
        await conversation.ask(proxy, headers={"X-Hermes-Session-Id": name})
    aside = chance.randrange(8)
    if aside == 0:
        async with proxy.post(chat(task=name, model="silent", stream=True)) as response:
            await response.content.readany()
    elif aside == 1:
        assert (await proxy.send(chat(task=name, model="failing"))).status == 500
    elif aside == 2:
        assert (await proxy.fetch(f"/v1/{name}")).status == 404
    elif aside == 3:
        found = await proxy.fetch(f"/artifacts/{id_of(result)}/search?pattern={name}")
        assert found.status == (200 if len(result) > 12_000 else 404)


def lasting(seconds):
    async def soak(rig):
        """8 agents with ever-new conversations: digests, hidden rounds, errors and abandoned streams."""
        log = outputs.log(50_000, 0)

        async def work(end):
            while time.monotonic() < end:
                await _converse(proxy, rig.chance, log)

        async def work_until(is_enough):
            calls = 0
            while not is_enough(calls):
                end = time.monotonic() + SECONDS_BETWEEN_READINGS
                await asyncio.gather(*(work(end) for _ in range(AGENTS)))
                calls = await proxy.metric("toolweir_requests_total")
                rig.note(f"memory after {calls:,.0f} calls", proxy.memory(), "MiB")
                rig.model.seen.clear()
                proxy.log = proxy.log if "Traceback" in proxy.log else ""
            await asyncio.sleep(REST_SECONDS)
            return proxy.memory(), proxy.descriptors(), int(await proxy.metric("toolweir_tasks"))

        rig.answer_with(_answer)
        proxy = await rig.serve()
        memory, descriptors, tasks = await work_until(lambda calls: calls >= FILLING_CALLS)
        deadline = time.monotonic() + seconds
        at_the_end = await work_until(lambda _: time.monotonic() >= deadline)
        rig.under(f"growth with full caches, from {memory:.0f} MiB", at_the_end[0] - memory, 10, "MiB")
        # The client's own pool may have a connection more for each agent, and a connection has a task.
        rig.under(f"  from {descriptors} descriptors", at_the_end[1] - descriptors, AGENTS + 1)
        rig.under(f"  from {tasks} tasks", at_the_end[2] - tasks, AGENTS + 1)
        rig.equal("prefix breaks", int(await proxy.metric("toolweir_prefix_breaks_total")), 0)

    return soak
