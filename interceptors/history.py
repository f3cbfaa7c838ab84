"""Keys that recognise a conversation when it is sent again.

They ignore what clients change from turn to turn without editing the conversation: system text,
reasoning, cache markers and space around a message. Stored pins depend on them, so they never change.
"""

import hashlib
import re
from collections.abc import Sequence

from interceptors.dialects.base import Message, Role
from storage.text import to_bytes

# Hermes drops inline reasoning before it stores a reply. Where the chat template opens the block
# itself, the reply has only the closing tag.
_REASONING_END = re.compile(r"</(?:think|thinking|reasoning|thought)>", re.IGNORECASE)


def key(*parts: str | bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = to_bytes(part) if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()


def reply_key(before: bytes, reply: Message) -> bytes:
    """Names a reply by the chain before it and its call ids, else its text."""
    if any(call.id for call in reply.calls):
        return key(before, "calls", *(call.id for call in reply.calls))
    return key(before, "text", _REASONING_END.split(reply.text)[-1].strip())


class History:
    def __init__(self, caller: str, messages: Sequence[Message]) -> None:
        self.replies: dict[int, bytes] = {}
        """The key of each assistant message, by its index."""
        opening = None
        chain = key("history", caller)
        for index, message in enumerate(messages):
            if message.role is Role.ASSISTANT:
                opening = opening or chain
                self.replies[index] = reply_key(chain, message)
                # Edits count from here on, though they don't keep this reply from being recognised.
                said = reply_key(self.replies[index], Message(message.role, message.text))
                chain = key(said, *(call.name for call in message.calls))
            elif message.role is not Role.SYSTEM:
                results = (part for result in message.results for part in (result.call_id, result.sha256))
                chain = key(chain, message.role, message.text.strip(), *results, *message.attachments)
        self.opening = opening or chain
        """The chain before the first assistant turn."""
        self.tip = chain
        """The chain before the reply that this request asks for."""
