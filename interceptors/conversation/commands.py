"""The ;; commands, which the user types and the proxy answers. No model sees them.

Any other text that starts with ;; is for the model, such as a Lisp comment.
"""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from interceptors.dialects.base import Message, Role
from interceptors.dialects.request import ModelRequest

ANSWER_MARK = "[toolweir] "

_COMMAND = re.compile(
    r"\s*;;(?:(eval)(?:[:\s](.*))?|(reason)(?: +(on|off))?\s*|(tier|long|help)\s*)", re.DOTALL
)


class Verb(enum.StrEnum):
    EVAL = "eval"
    TIER = "tier"
    LONG = "long"
    REASON = "reason"
    HELP = "help"


HELP = """Commands, which no model sees:

- `;;eval NOTE` saves your note and the last few turns, for a later review
- `;;tier` says which model this conversation is on, how full its window is, and what has been aged
- `;;long` moves it to the next larger window
- `;;reason` switches to the reasoning variant, and `;;reason off` switches back
- `;;help` lists these"""

NO_TIERS = (
    "This model has no tiers. In the policy, give its alias a `context`, and `promote_to` or `reasoning`."
)


@dataclass(frozen=True, slots=True)
class Command:
    verb: Verb
    argument: str = ""


def failure_of(command: Command) -> str:
    return f"{ANSWER_MARK};;{command.verb} failed, and did nothing. See the log."


def command_in(message: Message) -> Command | None:
    match = _COMMAND.fullmatch(message.text) if message.role is Role.USER and not message.results else None
    if match is None:
        return None
    verb, *argument = filter(None, match.groups())
    return Command(Verb(verb), "".join(argument).strip())


def last_command(messages: Sequence[Message]) -> Command | None:
    """Some clients put a system message after the user's."""
    spoken = (message for message in reversed(messages) if message.role is not Role.SYSTEM)
    last = next(spoken, None)
    return command_in(last) if last else None


def hide_past_exchanges(request: ModelRequest) -> list[Message]:
    """Takes them out of the request, and returns its messages as they were."""
    sent = list(request.messages)
    request.drop_messages(past_exchanges(sent))
    return sent


def past_exchanges(messages: Sequence[Message]) -> set[int]:
    """The indices of earlier commands and our answers. One that a model answered stays: it has seen it."""
    spoken = [(index, message) for index, message in enumerate(messages) if message.role is not Role.SYSTEM]
    found = set()
    for (index, message), (next_index, following) in pairwise(spoken):
        if message.role is Role.USER and command_in(message):
            if following.role is Role.USER:  # the client lost our answer
                found.add(index)
            elif following.text.startswith(ANSWER_MARK) and not following.calls:
                found |= {index, next_index}
    return found
