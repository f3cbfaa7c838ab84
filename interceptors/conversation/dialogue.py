"""Hashes that recognise a conversation when it is sent again. Stored turns hold them, so they never change.

They ignore what clients change from turn to turn without editing the conversation: system text, reasoning,
cache markers and the space around a message.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from interceptors.dialects.base import Message, Role
from interceptors.wire.keys import key
from storage.tables.turns import KEY_BYTES, Turn


@dataclass(frozen=True, slots=True)
class PastReply:
    index: int
    """Among the request's messages."""
    prompt: bytes
    """The hash of the dialogue before it."""
    message: Message


class Dialogue:
    def __init__(self, caller: str, messages: Sequence[Message]) -> None:
        self.replies: list[PastReply] = []
        self.length = len(messages)
        so_far, system = hashlib.sha256(key("dialogue", caller)), hashlib.sha256()
        for index, message in enumerate(messages):
            if message.role is Role.ASSISTANT:
                self.replies.append(PastReply(index, so_far.digest()[:KEY_BYTES], message))
            if message.role is not Role.SYSTEM:
                so_far.update(message.fingerprint)
            elif message.text:
                system.update(message.fingerprint)
        self.system = system.digest()[:KEY_BYTES]
        self.prompt = so_far.digest()[:KEY_BYTES]
        """The hash of all of it, which the next reply answers."""


def reply_hashes(reply: Message) -> tuple[bytes, bytes]:
    """A turn's `reply` and `outline`. Only calls with ids tell that a changed reply is still the same one."""
    exact = reply.fingerprint[:KEY_BYTES]
    return exact, reply.outline[:KEY_BYTES] if any(call.id for call in reply.calls) else exact


@dataclass(frozen=True, slots=True)
class Origin:
    caller: str
    session: str = ""
    """The client's own name for the conversation, if it gives one."""
    compacts_by_usage: bool = False
    """The client has said that it goes by the server's count, and not by its own history's size."""
    user_agent: str = ""
    window: int | None = None
    """As Hermes takes it to be, where the plugin says."""

    def draft(self, dialogue: Dialogue) -> Turn:
        """The part of a turn by which it is found."""
        session = key(self.caller, self.session)[:KEY_BYTES] if self.session else b""
        return Turn(prompt=dialogue.prompt, session=session, system=dialogue.system)

    def conversation_id(self, parent: Turn | None) -> str:
        if self.session:
            return "conv_" + key(self.caller, self.session).hex()[:16]
        return parent.conversation if parent else "conv_" + os.urandom(8).hex()
