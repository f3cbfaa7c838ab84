"""Context tiers: which rung of an alias's ladder a conversation is on. It only ever climbs."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from interceptors.conversation.ancestry import Ancestry
from interceptors.conversation.commands import Command, Verb, command_in, past_exchanges
from interceptors.conversation.dialogue import Dialogue, Origin
from interceptors.conversation.goals import FULL
from interceptors.conversation.released import released_session_tier
from interceptors.dialects.base import Message
from interceptors.outputs.tally import Tally
from interceptors.policy.model import Alias
from storage.store import Store
from storage.tables.turns import Turn


@dataclass(frozen=True, slots=True)
class Tier:
    rung: str
    reasoning: bool = False


class Ladder:
    def __init__(self, aliases: Mapping[str, Alias], bottom: str) -> None:
        """`aliases` are those that the caller may use, so the ladder ends below the first that it may not."""
        self.rungs = [bottom]
        self._aliases = aliases
        while (larger := aliases[self.rungs[-1]].promote_to) and larger in aliases:
            self.rungs.append(larger)

    def alias_of(self, tier: Tier) -> Alias:
        return (tier.reasoning and self.reasoning_variant(tier)) or self._aliases[tier.rung]

    def reasoning_variant(self, tier: Tier) -> Alias | None:
        return self._aliases.get(self._aliases[tier.rung].reasoning or "")

    def window(self, tier: Tier) -> int | None:
        return self.alias_of(tier).context or self._aliases[tier.rung].context

    def above(self, tier: Tier) -> Tier | None:
        larger = self.rungs[self.rungs.index(tier.rung) + 1 :]
        return replace(tier, rung=larger[0]) if larger else None

    def fitting(self, tier: Tier, tokens: int, share: float = FULL) -> Tier:
        """The first from this one on in which the tokens take less than that share of the window."""
        while tokens >= share * (self.window(tier) or math.inf) and (larger := self.above(tier)):
            tier = larger
        return tier

    def placed(self, turn: Turn) -> Tier:
        """A reload may have taken a conversation's rung away."""
        return Tier(turn.rung if turn.rung in self.rungs else self.rungs[0], bool(turn.reasoning))

    def after(self, tier: Tier, command: Command) -> tuple[Tier, str]:
        """Where a command leads, and why not, if it can't be obeyed."""
        if command.verb is Verb.LONG:
            larger = self.above(tier)
            return (larger, "") if larger else (tier, "There is no larger tier that you may use. ")
        if command.verb is not Verb.REASON:
            return tier, ""
        if command.argument == "off" or self.reasoning_variant(tier):
            return replace(tier, reasoning=command.argument != "off"), ""
        return tier, f"{tier.rung} has no `reasoning` variant in the policy that you may use. "


class Tiers:
    """One conversation's place on a ladder. This uses the ledger, so it blocks.

    A session is on the tier that it last moved to, since it outlasts a compaction. Without one, the tier is
    that of the nearest turn, changed by the commands that the history shows after it.
    """

    def __init__(
        self,
        ladder: Ladder,
        store: Store,
        origin: Origin,
        draft: Turn,
        ancestry: Ancestry,
        sent: Sequence[Message],
    ) -> None:
        self._ladder, self._store, self._draft = ladder, store, draft
        self._origin, self._sent = origin, sent
        self._has_moved = False
        if origin.session and (
            move := store.turns.last_move(draft.session, draft.alias)
            or released_session_tier(store.released, origin, draft.alias)
        ):
            self._tier = ladder.placed(move)
            return
        known, reach, attempt = ancestry.nearest, ancestry.reach, ancestry.attempt
        if attempt and attempt.moved and attempt.session == draft.session:
            known, reach = attempt, len(sent)
        if not (known and known.alias == draft.alias):
            known, reach = Turn(), 0
        self._tier = ladder.placed(known)
        for index in sorted(past_exchanges(sent)):
            if index >= reach and (command := command_in(sent[index])):
                self._tier, _ = ladder.after(self._tier, command)

    @property
    def alias(self) -> Alias:
        return self._ladder.alias_of(self._tier)

    @property
    def window(self) -> int | None:
        return self._ladder.window(self._tier)

    @property
    def is_at_the_top(self) -> bool:
        return self._ladder.above(self._tier) is None

    @property
    def largest_window(self) -> int | None:
        return self._ladder.window(replace(self._tier, rung=self._ladder.rungs[-1]))

    def fitting(self, tokens: int, share: float) -> Alias:
        return self._ladder.alias_of(self._ladder.fitting(self._tier, tokens, share))

    def fit(self, tokens: int, share: float, tally: Tally) -> None:
        self._move(self._ladder.fitting(self._tier, tokens, share), "size", tally)

    def climb(self, tally: Tally) -> bool:
        if larger := self._ladder.above(self._tier):
            self._move(larger, "overflow", tally)
        return bool(larger)

    def noted_in(self, turn: Turn) -> Turn:
        return turn._replace(rung=self._tier.rung, reasoning=self._tier.reasoning, moved=self._has_moved)

    def obey(self, command: Command, conversation: str, tally: Tally) -> str:
        """Returns the answer. A move is a turn of its own, so that a client's retry doesn't make it twice."""
        asked = self._draft._replace(prompt=Dialogue(self._origin.caller, self._sent).prompt)
        tried = (turn for turn in self._store.turns.latest(asked.prompt) if turn.session == asked.session)
        if before := next((turn for turn in tried if turn.alias == asked.alias), None):
            self._tier, refusal = self._ladder.placed(before), ""
        else:
            tier, refusal = self._ladder.after(self._tier, command)
            self._move(tier, "command", tally)
        if self._has_moved:
            turn = asked._replace(id=os.urandom(8), created=time.time(), conversation=conversation)
            self._store.turns.add(self.noted_in(turn))
        return refusal + self._described()

    def _move(self, tier: Tier, reason: str, tally: Tally) -> None:
        if tier.rung != self._tier.rung:
            tally.promotions.append((tier.rung, reason))
        self._has_moved |= tier != self._tier
        self._tier = tier

    def _described(self) -> str:
        tier, ladder = self._tier, self._ladder
        window, larger = ladder.window(tier), ladder.above(tier)
        place = f"tier {ladder.rungs.index(tier.rung) + 1} of {len(ladder.rungs)}"
        said = [f"This conversation is on {self.alias.name}, {place}."]
        said += [f"At {FULL:.0%} it moves to {larger.rung}."] if larger and window else []
        return " ".join(said)
