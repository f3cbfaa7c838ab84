"""Plays one conversation twice, side by side: as the agent sent it, and through Toolweir."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from interceptors.dialects.base import Message, Role
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.policy.model import Policy
from proxy.cli.audit.agent import Agent, Entry, Prompt, filler
from proxy.cli.audit.hidden import Uses, holds
from proxy.cli.audit.relay import Relay
from proxy.cli.audit.transcript import Step, Transcript
from storage.errors import StoreError
from storage.store import Store


@dataclass
class Replay:
    """What one conversation came to. Sizes are in bytes."""

    agent: str
    totals: Counter[str] = field(default_factory=Counter)
    arms: dict[str, Counter[str]] = field(default_factory=dict)
    largest_prompts: dict[str, int] = field(default_factory=dict)
    """In tokens, for each arm."""
    sizes: Counter[str] = field(default_factory=Counter)
    """Of all its messages, by role."""
    results: list[tuple[int, int]] = field(default_factory=list)
    """The size of each, and of its first form."""
    tools: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def replay(transcript: Transcript, policy: Policy, window: int, folder: Path) -> Replay | None:
    """None if no model ever answered. The store goes in `folder`."""
    steps = [step for step in transcript.steps if step.text or step.calls]
    if not any(step.role is Role.ASSISTANT for step in steps):
        return None
    if transcript.is_signed:
        policy = replace(policy, ageing=replace(policy.ageing, enabled=False))
    with closing(Store(folder)) as store:
        # A conversation that called no tool was still offered some, and so would have had ours.
        tools = {call.name for step in steps for call in step.calls} or {"unused"}
        player = _Player(transcript.agent, Relay(store, policy, window, tools), window)
        player.play(steps, transcript.opening_bytes)
        if problems := store.problems:  # The decisions fail open, which would pass for nothing to save.
            raise StoreError("; ".join(problems.values()))
    player.outcome.totals["signed"] = int(transcript.is_signed)
    return player.outcome


class _Player:
    def __init__(self, agent: str, relay: Relay, window: int) -> None:
        self.outcome = Replay(agent)
        self._relay, self._uses = relay, Uses()
        self._plain, self._proxied = Agent(window), Agent(window, relay.prompt_for)
        self._tools: dict[str, str] = {}
        self._first_forms: dict[str, Entry] = {}
        self._unread: list[Entry] = []

    def play(self, steps: Sequence[Step], opening_bytes: int) -> None:
        first_reply = next(place for place, step in enumerate(steps) if step.role is Role.ASSISTANT)
        recorded = sum(len(step.text) for step in steps[:first_reply] if step.role is Role.SYSTEM)
        self._add([filler("", opening_bytes - recorded)])
        for step in steps:
            entries = [*map(Entry.of, step.entries)]
            if step.role is Role.ASSISTANT:
                self._turn(entries[0].message)
            self._add(entries)
        self.outcome.totals.update(self._relay.totals)
        for name, agent in (("without", self._plain), ("with", self._proxied)):
            self.outcome.arms[name], self.outcome.largest_prompts[name] = agent.totals, agent.largest_prompt

    def _add(self, entries: Sequence[Entry]) -> None:
        self._plain.history += entries
        self._proxied.history += entries
        self._unread += entries

    def _turn(self, reply: Message) -> None:
        plain, shown = self._plain.ask(), self._proxied.ask()
        self._relay.answer(reply)
        self._count_unread(shown)
        self._count_uses(reply, plain, shown)
        self._tools |= {call.id: real_call(call)[0] for call in reply.calls}
        self.outcome.totals["replies"] += 1

    def _count_unread(self, shown: Prompt) -> None:
        """A message counts when a model first reads it."""
        outcome = self.outcome
        forms = {_call_of(entry): entry for entry in shown.entries if entry.message.results}
        for entry in self._unread:
            outcome.sizes[entry.message.role.value] += entry.size
            if results := entry.message.results:
                form = self._first_forms[_call_of(entry)] = forms.get(_call_of(entry), entry)
                outcome.results.append((entry.size, form.size))
                counts = {"results": 1, "shortened": int(form.raw != entry.raw)}
                outcome.tools[self._tools[_call_of(entry)]].update(counts, size=entry.size, shown=form.size)
                outcome.totals["already_shortened"] += bool(artifacts_named(results[0].text))
        self._unread = []

    def _count_uses(self, reply: Message, plain: Prompt, shown: Prompt) -> None:
        totals, uses = (
            self.outcome.totals,
            [*self._uses.in_reply(reply, self._proxied.history, shown.entries)],
        )
        totals["using_replies"] += bool(uses)
        totals["hindered_replies"] += any(use.is_hidden for use in uses)
        for use in uses:
            of_tool = self.outcome.tools[self._tools[_call_of(use.source)]]
            of_tool["used"] += 1
            if use.is_hidden:
                was_shown = holds(self._first_forms[_call_of(use.source)], use.name)
                of_tool["hidden_by_batches" if was_shown else "hidden_by_digests"] += 1
                totals["compacted_anyway"] += not any(holds(entry, use.name) for entry in plain.entries)


def _call_of(result: Entry) -> str:
    return result.message.results[0].call_id
