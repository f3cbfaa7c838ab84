"""Agents at work, and a record of all that their model saw, to hold the proxy to after a fault."""

import contextlib
import json
from collections import Counter

import aiohttp

from tests.stress import outputs
from tests.stress.agent import ID, Conversation, read_then_answer
from tests.support.chat import envelope, id_of
from tests.support.cli import toolweir

AGENTS, TURNS = 8, 6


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
            self.counts["replays"] += b'"read_' in settled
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


class Workload:
    def __init__(self, rig):
        self.stopping = False
        self._rig = rig
        self._witness = Witness()
        self._conversations = [Conversation(stream=bool(n % 2)) for n in range(AGENTS)]
        self._originals = {}
        self._checked = set()
        self._lost = set()
        rig.answer_with(self._witness.answer)

    async def work(self, proxy, agent):
        """One agent's turns, until it is told to stop or the proxy is gone."""
        with contextlib.suppress(aiohttp.ClientError):
            while not self.stopping:
                await self.take_turn(proxy, agent)

    async def take_turn(self, proxy, agent):
        """A turn that got no reply is sent again."""
        if self._conversations[agent].turns == TURNS:
            self._conversations[agent] = Conversation(stream=bool(agent % 2))
        if not (conversation := self._conversations[agent]).waiting:
            text = outputs.log(20_000, len(self._originals))
            result = envelope(text) if len(self._originals) % 2 else text
            self._originals[id_of(result)] = {"/raw": result.encode(), "": text.encode()}
            conversation.add_result(result)
        await conversation.ask(proxy)
        self._witness.delivered(conversation.name)

    async def fetch_new_ids(self, proxy):
        """Do it before any agent is let in, since a resent original would hide a loss."""
        for id_ in self._witness.ids - self._checked:
            self._checked.add(id_)
            for view, content in self._originals[id_].items():
                if (await proxy.fetch(f"/artifacts/{id_}{view}")).data != content:
                    self._lost.add(id_)

    async def judge(self):
        """With a new proxy, which has only the disk to go by."""
        rig, counts = self._rig, self._witness.counts
        proxy = await rig.serve("--budget", 1000)
        self._checked.clear()
        await self.fetch_new_ids(proxy)
        rig.at_least("ids that the model saw", len(self._checked), AGENTS)
        rig.equal("  not served byte for byte", len(self._lost), 0)
        for agent in range(AGENTS):
            await self.take_turn(proxy, agent)
        rig.at_least("requests that replayed turns with hidden rounds", counts["replays"], AGENTS)
        rig.note("requests that the model got twice", counts["retries"])
        rig.equal("  of both kinds, changed upstream", counts["changed"], 0)
        verified = toolweir("artifacts", "verify", "--data", rig.data)
        rig.equal("exit status of artifacts verify", verified.returncode, 0)
