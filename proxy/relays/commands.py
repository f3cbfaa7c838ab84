"""Carries out a ;; command, and words its answer. This uses the ledger, so it blocks."""

from dataclasses import replace

from interceptors.conversation.commands import ANSWER_MARK, HELP, Command, Verb
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.tiers import PROMOTE_AT
from interceptors.dialects.base import ModelRequest
from proxy.core.call import Call
from proxy.pipeline.services import Services
from proxy.relays.evals import Eval
from proxy.relays.tiering import Tiering

_NO_TIERS = (
    "This model has no tiers. In the policy, give its alias a `context`, and `promote_to` or `reasoning`."
)


class Commands:
    def __init__(
        self, call: Call, services: Services, request: ModelRequest, sent: Dialogue, tiering: Tiering | None
    ) -> None:
        """`request` is without earlier commands. `sent` has them, and so tells two equal notes apart."""
        self._call = call
        self._services = services
        self._eval = Eval(call, services, request, sent, tiering)
        self._tiering = tiering

    def answer(self, command: Command) -> str:
        self._services.metrics.commands.labels(command.verb).inc()
        if command.verb is Verb.EVAL:
            return ANSWER_MARK + self._eval.save(command.argument)
        if command.verb is Verb.HELP:
            return ANSWER_MARK + HELP
        if self._tiering is None:
            return ANSWER_MARK + _NO_TIERS
        return ANSWER_MARK + self._move(self._tiering, command) + self._standing(self._tiering)

    def _move(self, tiering: Tiering, command: Command) -> str:
        """Says why not, if it can't."""
        tier, ladder = tiering.tier, tiering.ladder
        if command.verb is Verb.TIER or tiering.memory.repeats_a_move:
            return ""
        if command.verb is Verb.LONG:
            if (larger := ladder.above(tier)) is None:
                return "There is no larger tier that you may use. "
            tiering.move(larger, "command")
        elif command.argument == "off" or ladder.reasoning_variant(tier):
            tiering.move(replace(tier, reasoning=command.argument != "off"), "command")
        else:
            return f"{tier.rung} has no `reasoning` variant in the policy that you may use. "
        return ""

    def _standing(self, tiering: Tiering) -> str:
        tier, ladder, before = tiering.tier, tiering.ladder, self._call.previous
        window, larger = ladder.window(tier), ladder.above(tier)
        place = f"tier {ladder.rungs.index(tier.rung) + 1} of {len(ladder.rungs)}"
        said = [f"This conversation is on {ladder.alias_of(tier).name}, {place}."]
        said += [f"Its window is {window:,} tokens."] if window else []
        if before and before.prompt_tokens:
            share = f" ({before.prompt_tokens / window:.0%})" if window else ""
            said.append(f"The last prompt had {before.prompt_tokens:,} tokens{share}.")
        said += [f"At {PROMOTE_AT:.0%} it moves to {larger.rung}."] if larger and window else []
        return " ".join(said)
