"""Keeps a prompt within its window: by a move to a larger tier, or on the top one by a batch of stubs."""

import re
from dataclasses import dataclass

from interceptors.conversation import overflow
from interceptors.conversation.estimates import Scale
from interceptors.conversation.goals import FULL, NEAR, Goal, Occasion, goal_for
from interceptors.conversation.memory import Memory
from interceptors.conversation.prompt import ShownPrompt
from interceptors.conversation.tiers import Ladder, Tiers
from interceptors.conversation.windows import ServerFacts
from interceptors.dialects.base import Role
from interceptors.dialects.request import ModelRequest
from interceptors.outputs.tally import Tally
from interceptors.policy.model import Policy
from interceptors.policy.outputs import Mode
from storage.tables.turns import Turn

_HERMES = re.compile(r"^(?:Active Hermes profile: |You are Hermes Agent\b)", re.MULTILINE)
# No window is so small that a prompt of fewer tokens would be near its end.
_SMALLEST_PROMPT = 1000


@dataclass(frozen=True, slots=True)
class Destination:
    upstream: str
    model: str
    dialect: str
    context: int | None = None
    """The window that the policy gives the model's alias."""
    ladder: Ladder | None = None
    """With tiers, the others are those of the lowest."""


@dataclass
class Fitter:
    request: ModelRequest
    prompt: ShownPrompt
    destination: Destination
    tiers: Tiers | None
    policy: Policy
    memory: Memory
    tally: Tally
    compacts_by_usage: bool
    counted: Turn | None
    """The last prompt whose tokens the server counted."""
    round_bytes: int = 0
    """What this reply's hidden rounds have added so far."""
    reply_is_signed: bool = False
    """One of its rounds has had signed thinking."""

    @property
    def model(self) -> tuple[str, str]:
        """The upstream that the request goes to now, and the model there."""
        target = self.tiers.alias if self.tiers else self.destination
        return target.upstream, target.model

    @property
    def scale(self) -> Scale:
        return self.memory.calibration.scale(*self.model)

    @property
    def tokens(self) -> int:
        scale = self.scale
        return scale.of_prompt(self.tally.prompt, self.counted) + scale.of_tool_output(self.round_bytes)

    @property
    def window(self) -> int | None:
        facts = self._facts
        return self._given_window or self.request.window or (facts.window if facts else None)

    @property
    def lacks_a_window(self) -> bool:
        """Whether the server should be asked for it now."""
        if self._given_window or not self._could_age or self.tokens < _SMALLEST_PROMPT:
            return False
        return not ((facts := self._facts) and facts.is_fresh)

    @property
    def room_for_reads(self) -> int | None:
        """In bytes, on the largest tier."""
        window = self.tiers.largest_window if self.tiers and not self.tiers.is_at_the_top else self.window
        return window and self.scale.size_of_tool_output(FULL * window - self.tokens)

    @property
    def is_for_hermes(self) -> bool:
        system = (message.text for message in self.request.messages if message.role is Role.SYSTEM)
        return any(map(_HERMES.search, system))

    @property
    def obstacle(self) -> str:
        """Why this conversation is not aged, or nothing."""
        if not self.policy.ageing.enabled or self.policy.outputs.mode is not Mode.HANDLERS:
            return "that takes ageing to be on, and the mode `handlers`"
        if not self.compacts_by_usage and self.is_for_hermes:
            return "Hermes would summarise all the same without the engine of `toolweir setup hermes`"
        if self.reply_is_signed or self.request.has_signed_thinking:
            return "the provider's signed thinking depends on all that came before it"
        return ""

    def fit(self, occasion: Occasion = Occasion.SIZE) -> bool:
        """True if the prompt or its tier has changed."""
        before = len(self.tally.promotions)
        if self.tiers:
            self.tiers.fit(self.tokens, FULL - NEAR * (occasion is Occasion.IDLE), self.tally)
        return self._age(self.goal(occasion), occasion) or len(self.tally.promotions) > before

    def goal(self, occasion: Occasion, window: int | None = None) -> Goal | None:
        if not (self._could_age and (window := window or self.window)):
            return None
        return goal_for(self.tokens, window, occasion, self.policy.ageing, self.scale)

    def age_after(self, error: str) -> bool:
        """For an overflow. True if a batch was made, so that the call is worth sending again."""
        upstream, model = self.model
        if stated := overflow.stated_window(error):
            facts = self._facts or ServerFacts()
            self.memory.servers.note(
                self.policy.upstreams[upstream], model, ServerFacts(stated, facts.infers_locally)
            )
        # Whatever the settings say, the window is smaller than this prompt.
        window = stated or min(self.window or self.tokens, self.tokens)
        cap = self.request.max_tokens or 0
        if overflow.blames_output_cap(error, cap) and cap > (1 - self.policy.ageing.down_to) * window:
            return False
        return self._age(self.goal(Occasion.OVERFLOW, window), Occasion.OVERFLOW)

    @property
    def _facts(self) -> ServerFacts | None:
        upstream, model = self.model
        return self.memory.servers.of(self.policy.upstreams[upstream], model)

    @property
    def _given_window(self) -> int | None:
        of_alias = self.tiers.window if self.tiers else self.destination.context
        return of_alias or self.policy.upstreams[self.model[0]].context or self.policy.ageing.context

    @property
    def _could_age(self) -> bool:
        is_on_top = self.tiers is None or self.tiers.is_at_the_top
        return self.policy.ageing.enabled and is_on_top and self.prompt.has_old_results

    def _age(self, goal: Goal | None, occasion: Occasion) -> bool:
        if goal is None or self.obstacle:
            return False
        unread = self.tally.prompt.total - self.counted.prompt_bytes if self.counted else 0
        return self.prompt.age(goal, occasion, self.scale, max(unread, 0))
