"""Context tiers: which rung of an alias's ladder a conversation is on. It only ever climbs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace

from interceptors.conversation.dialogue import Dialogue
from interceptors.policy.model import Alias
from interceptors.wire import exact_json
from interceptors.wire.keys import key
from storage.tables.pins import Pin, Pins

PROMOTE_AT = 0.95

_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window|limit|overflow)|(?:prompt|input) is too long|max_model_len"
    r"|maximum (?:model|prompt|input) length|too many (?:input )?tokens|exceeds? the token limit",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Tier:
    """Stored pins hold these fields."""

    rung: str
    reasoning: bool = False


class Ladder:
    def __init__(self, aliases: Mapping[str, Alias], bottom: Alias, allows: Callable[[Alias], bool]) -> None:
        """It ends below the first rung that `allows` refuses."""
        self.rungs = [bottom.name]
        self._aliases = aliases
        self._allows = allows
        while (larger := aliases[self.rungs[-1]].promote_to) and allows(aliases[larger]):
            self.rungs.append(larger)

    def alias_of(self, tier: Tier) -> Alias:
        return (tier.reasoning and self.reasoning_variant(tier)) or self._aliases[tier.rung]

    def reasoning_variant(self, tier: Tier) -> Alias | None:
        variant = self._aliases.get(self._aliases[tier.rung].reasoning or "")
        return variant if variant and self._allows(variant) else None

    def window(self, tier: Tier) -> int | None:
        return self.alias_of(tier).context or self._aliases[tier.rung].context

    def above(self, tier: Tier) -> Tier | None:
        larger = self.rungs[self.rungs.index(tier.rung) + 1 :]
        return replace(tier, rung=larger[0]) if larger else None

    def is_full(self, tier: Tier, tokens: int) -> bool:
        window = self.window(tier)
        return window is not None and tokens >= PROMOTE_AT * window

    def fitting(self, tier: Tier, tokens: int) -> Tier:
        while self.is_full(tier, tokens) and (larger := self.above(tier)):
            tier = larger
        return tier

    def placed(self, tier: Tier | None) -> Tier:
        """A reload may have taken a conversation's rung away."""
        return (
            tier if tier and tier.rung in self.rungs else Tier(self.rungs[0], bool(tier and tier.reasoning))
        )


class TierMemory:
    """A move is pinned under the history that made it, and under the session, which outlasts a compaction.

    These methods use the ledger, so they block.
    """

    def __init__(self, pins: Pins, history: Dialogue, *, caller: str, alias: str, session: str) -> None:
        self._pins = pins
        chains = [history.tip, *reversed(history.prompts)]
        self._keys = [key("tier", alias, session, chain) for chain in chains]
        self._of_session = [key("tier of session", caller, alias, session)] if session else []
        self.repeats_a_move = False
        """This very request has been here before, and moved the conversation then."""

    def recall(self) -> Tier | None:
        keys = [*self._keys, *self._of_session]
        found = self._pins.get(keys)
        self.repeats_a_move = keys[0] in found
        return next((Tier(**exact_json.load(found[each])) for each in keys if each in found), None)

    def keep(self, tier: Tier) -> None:
        value = exact_json.dump(asdict(tier))
        self._pins.replace([Pin(each, value) for each in (self._keys[0], *self._of_session)])


def is_overflow(error: str) -> bool:
    return bool(_OVERFLOW.search(error))


def blames_output_cap(error: str, max_tokens: int | None) -> bool:
    """vLLM and OpenAI refuse a call whose prompt fits, if the longest reply that it allows would not."""
    cap = rf"\b{max_tokens}\b"
    said = (
        rf"{cap} (?:\w+ )?(?:in|for) the (?:completion|output)|{cap} output tokens|too large: {cap}|\+ {cap}"
    )
    return max_tokens is not None and bool(re.search(said, error))


def fields_for(alias: Alias, sent: Mapping[str, bytes]) -> dict[str, bytes]:
    """The members of a body that an alias replaces. An object of its own is laid over the client's."""
    fields = {} if exact_json.peek(sent["model"]) == alias.model else {"model": exact_json.dump(alias.model)}
    for name, value in alias.fields.items():
        both_objects = value.startswith(b"{") and sent.get(name, b"").startswith(b"{")
        fields[name] = (
            exact_json.join_members(exact_json.members(sent[name]) | exact_json.members(value))
            if both_objects
            else value
        )
    return fields
