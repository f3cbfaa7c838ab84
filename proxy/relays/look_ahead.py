"""Makes a batch or a promotion before it is due, when a turn has ended and a warm-up can hide its cost."""

from functools import partial

from interceptors.conversation.conversation import Conversation
from interceptors.conversation.goals import FULL, NEAR, Occasion
from interceptors.dialects.base import Reply
from proxy.core.account import WarmUp
from proxy.core.call import Authorised
from proxy.core.threads import ThreadPool
from proxy.relays.servers import ServerProbe
from proxy.relays.steps import addressed, guarded, on_its_tier
from proxy.relays.warm_ups import WarmUps, could_be_warmed


class LookAhead:
    def __init__(self, probe: ServerProbe, warm_ups: WarmUps, threads: ThreadPool) -> None:
        self._probe, self._warm_ups, self._threads = probe, warm_ups, threads

    async def change_early(self, call: Authorised, conversation: Conversation) -> bool:
        """True if it has, and `warm` is to follow."""
        if tiers := conversation.tiers:
            call = call.on_tier(tiers.fitting(conversation.fitter.tokens, FULL - NEAR))
        change = partial(conversation.fit, Occasion.IDLE)
        return await self._may_warm(call, conversation) and await self._threads.run(
            guarded, conversation, change
        )

    async def warm_after_command(self, call: Authorised, conversation: Conversation) -> None:
        """For one that has moved the conversation to a tier that has yet to read it."""
        if await self._may_warm(on_its_tier(call, conversation), conversation):
            await self._threads.run(guarded, conversation, conversation.rewrite)
            await self.warm(call, conversation, None)

    async def warm(self, call: Authorised, conversation: Conversation, reply: Reply | None) -> None:
        """The conversation's request is used up."""
        call, body = addressed(call, conversation), b""

        def prepare() -> None:
            nonlocal body
            conversation.become_a_warm_up(reply)
            body = conversation.request.edited_body() or b""

        await self._threads.run(guarded, conversation, prepare)
        if body:
            early = [batch.id for batch in conversation.tally.batches if batch.occasion == Occasion.IDLE]
            self._warm_ups.start(call, body, conversation.fitter.tokens, WarmUp(conversation.id, early))

    async def _may_warm(self, call: Authorised, conversation: Conversation) -> bool:
        upstream = call.grant.upstream
        if not (could_be_warmed(upstream) and self._warm_ups.may_send(call, conversation.fitter.tokens)):
            return False
        return bool(upstream.warm) or (await self._probe.facts(call)).infers_locally
