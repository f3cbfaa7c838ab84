"""Steps on a conversation that a model call and its warm-up both take."""

import logging
from collections.abc import Callable

from interceptors.conversation.conversation import Conversation
from interceptors.outputs.tally import PrefixBreak
from proxy.core.call import Authorised

log = logging.getLogger(__name__)


def on_its_tier(call: Authorised, conversation: Conversation) -> Authorised:
    tiers = conversation.tiers
    return call.on_tier(tiers.alias) if tiers and tiers.alias is not call.ask.alias else call


def addressed(call: Authorised, conversation: Conversation) -> Authorised:
    """The same, and the conversation's request gets that tier's model and fields."""
    moved = on_its_tier(call, conversation)
    if moved is not call:
        as_sent = {name: call.payload.fields.get(name) for name in call.edits}
        conversation.request.set_fields(as_sent | moved.edits)
    return moved


def guarded(conversation: Conversation, step: Callable[[], bool | None]) -> bool:
    """No call fails for a step that it could have done without."""
    try:
        return bool(step())
    except Exception:
        log.exception("a step of a conversation failed, but its call goes on")
        conversation.tally.note_break(PrefixBreak.REWRITE_FAILED)
        return False
