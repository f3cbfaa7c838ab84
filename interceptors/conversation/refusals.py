"""What one call does when a server refuses a prompt that we can mend. This uses storage, so it blocks."""

from collections.abc import Mapping

from interceptors.conversation import overflow
from interceptors.conversation.conversation import Conversation


class Refusals:
    """The reply's cap is lifted once on each tier. A call climbs once, and makes one batch."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._may_climb = self._may_age = True
        self._lifted_cap: Mapping[str, bytes | None] | None = None

    def make_room(self, error: str) -> bool:
        """True if the request has changed, and is worth sending again."""
        conversation, request = self._conversation, self._conversation.request
        blames_cap = overflow.blames_output_cap(error, request.max_tokens)
        if blames_cap and conversation.tiers and self._lifted_cap is None:
            # The client set its cap by the top tier's window, which we advertised.
            self._lifted_cap = request.lift_output_cap()
            return True
        if not overflow.is_overflow(error):
            return "thinking" in error and conversation.drop_stale_thinking()
        if self._may_climb and conversation.climb():
            request.set_fields(self._lifted_cap or {})  # The larger tier may have room for the client's cap.
            self._may_climb, self._lifted_cap = False, None
            conversation.fit()
            return True
        may_age, self._may_age = self._may_age, False
        return may_age and conversation.age_after(error)
