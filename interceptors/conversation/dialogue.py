"""Keys that recognise a conversation when it is sent again.

They ignore what clients change from turn to turn without editing the conversation: system text,
reasoning, cache markers and space around a message. Stored pins depend on them, so they never change.
"""

import re
from collections.abc import Sequence

from interceptors.dialects.base import Message, Role
from interceptors.wire.keys import key, key_of_keys

# Hermes drops inline reasoning, and stray tags of it, before it stores a reply.
_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning|thought|reasoning_scratchpad)>", re.IGNORECASE)


def reply_key(before: bytes, reply: Message) -> bytes:
    """Names a reply by the chain before it and its call ids, else its text."""
    if any(call.id for call in reply.calls):
        return key(before, "calls", *(call.id for call in reply.calls))
    return key(before, "text", _spoken(reply.text))


def _spoken(text: str) -> str:
    """A reply without its inline reasoning, and without the space that clients tidy in their own ways."""
    first, *rest = _REASONING_TAG.split(text)
    outside = [first, *(part for closing, part in zip(rest[::2], rest[1::2], strict=True) if closing)]
    return "".join("".join(outside).split())


def _keys_of(message: Message, chain: bytes) -> tuple[bytes, bytes]:
    """Its key as a reply, and the chain after it."""
    if message.role is Role.SYSTEM:
        return b"", chain
    if message.role is Role.ASSISTANT:
        reply = reply_key(chain, message)
        # Edits count from here on, though they don't keep this reply from being recognised.
        return reply, key(reply, _spoken(message.text), *(call.name for call in message.calls))
    results = (part for result in message.results for part in (result.call_id, result.sha256))
    return b"", key(chain, message.role, message.text.strip(), *results, *message.attachments)


class Dialogue:
    def __init__(self, caller: str, messages: Sequence[Message]) -> None:
        self.replies: dict[int, bytes] = {}
        """The key of each assistant message, by its index."""
        self.prompts: list[bytes] = []
        """The chain before each assistant message."""
        chain = key_of_keys("history", caller)
        for index, message in enumerate(messages):
            if (known := message.keys.get(chain)) is None:
                known = message.keys[chain] = _keys_of(message, chain)
            if message.role is Role.ASSISTANT:
                self.prompts.append(chain)
                self.replies[index] = known[0]
            chain = known[1]
        self.tip = chain
        """The chain before the reply that this request asks for."""
