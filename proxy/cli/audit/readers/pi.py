"""pi's session: a tree of entries. A compaction is an entry of its own, and copies nothing."""

from collections.abc import Sequence

from interceptors.dialects.base import Role
from interceptors.wire.exact_json import as_list, as_object
from proxy.cli.audit.files import Row, live_branch
from proxy.cli.audit.transcript import Transcript

_OPENING_BYTES = 6000


def is_own(row: Row) -> bool:
    return (row.get("type") == "session" and "cwd" in row) or ("parentId" in row and "message" in row)


def read(rows: Sequence[Row]) -> Transcript:
    transcript = Transcript("pi", _OPENING_BYTES)
    # The first version of the format is a plain list.
    for row in live_branch(rows, "id", lambda row: row.get("parentId", "")):
        message = as_object(row.get("message"))
        role, content = message.get("role"), message.get("content")
        if role == "toolResult":
            transcript.add_result(message.get("toolCallId"), content)
        elif role == "user":
            transcript.add(Role.USER, content)
        elif role == "bashExecution" and not message.get("excludeFromContext"):
            transcript.add(Role.USER, message.get("output"))
        elif role == "assistant" and message.get("stopReason") not in ("error", "aborted"):
            reply, signs = transcript.add(Role.ASSISTANT, content), message.get("api") == "anthropic-messages"
            for block in map(as_object, as_list(content)):
                transcript.is_signed |= signs and bool(block.get("thinkingSignature"))
                if block.get("type") == "toolCall":
                    transcript.add_call(reply, block.get("id"), block.get("name"), block.get("arguments"))
    return transcript
