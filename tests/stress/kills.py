"""SIGKILL under load. Each restart has another budget, so a lost pin would change a digest."""

import asyncio
import contextlib
import json
from collections import Counter

import aiohttp

from tests.stress import outputs
from tests.stress.agent import ID, Conversation, read_then_answer
from tests.support.chat import envelope, id_of
from tests.support.cli import toolweir

KILLS, AGENTS, TURNS = 25, 8, 6


class Witness:
    """Stands at the model, and compares each request with what its conversation has sent before."""

    def __init__(self):
        self.ids = set()
        self.counts = Counter()
        self._settled = {}
        self._latest = {}
        self._first_try = {}

    async def answer(self, request, body):
        fields = json.loads(body)
        name, is_hidden = fields["user"], fields["messages"][-1]["tool_call_id"].startswith("read")
        self.ids.update(ID.findall(body.decode()))
        if settled := self._settled.get(name):
            self.counts["replays"] += 1
            self.counts["with rounds"] += b'"read_' in settled
            self.counts["changed"] += not body.startswith(settled.removesuffix(b"]}"))
        if not is_hidden:
            self.counts["retries"] += name in self._first_try
            self.counts["changed"] += self._first_try.setdefault(name, body) != body
        self._latest[name] = body
        return await read_then_answer(request, fields)

    def delivered(self, name):
        """The client has the reply, so all the rounds that led to it are now part of the conversation."""
        self._settled[name] = self._latest[name]
        del self._first_try[name]


async def kills(rig):
    """SIGKILL at random moments, 25 times, while 8 agents send results and the model reads them back."""
    witness, originals = Witness(), {}
    conversations = [Conversation(stream=bool(n % 2)) for n in range(AGENTS)]

    async def work(proxy, number):
        with contextlib.suppress(aiohttp.ClientError):
            while True:
                if conversations[number].turns == TURNS:
                    conversations[number] = Conversation(stream=bool(number % 2))
                if not (conversation := conversations[number]).waiting:
                    text = outputs.log(20_000, len(originals))
                    result = envelope(text) if len(originals) % 2 else text
                    originals[id_of(result)] = result, text
                    conversation.add_result(result)
                await conversation.ask(proxy)
                witness.delivered(conversation.name)

    async def lost(proxy, ids):
        served = [
            tuple([(await proxy.fetch(f"/artifacts/{id_}{view}")).data.decode() for view in ("/raw", "")])
            for id_ in ids
        ]
        return {id_ for id_, texts in zip(ids, served, strict=True) if texts != originals[id_]}

    rig.answer_with(witness.answer)
    checked, missing, early = set(), set(), 0
    for number in range(KILLS):
        proxy = await rig.serve("--budget", 2000 + 100 * number)
        # Before any agent is let in, since a resent original would hide the loss.
        missing |= await lost(proxy, unchecked := sorted(witness.ids - checked))
        checked.update(unchecked)
        agents = [asyncio.create_task(work(proxy, n)) for n in range(AGENTS)]
        await asyncio.sleep(rig.chance.uniform(0.05, 1.5))
        early += sum(agent.done() for agent in agents)
        await proxy.kill()
        await asyncio.gather(*agents)

    proxy = await rig.serve()
    missing |= await lost(proxy, sorted(witness.ids))
    rig.at_least("ids that the model saw", len(witness.ids), KILLS)
    rig.equal("  not served byte for byte", len(missing), 0)
    rig.at_least("requests that replayed earlier turns", witness.counts["replays"], KILLS)
    rig.at_least("  with hidden rounds among them", witness.counts["with rounds"], KILLS)
    rig.at_least("requests that the model got again after a kill", witness.counts["retries"], 1)
    rig.equal("  of all these, changed upstream", witness.counts["changed"], 0)
    rig.equal("calls that failed before a kill", early, 0)
    rig.equal(
        "exit status of artifacts verify", toolweir("artifacts", "verify", "--data", rig.data).returncode, 0
    )
