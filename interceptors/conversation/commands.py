"""The ;; commands, which the user types and the proxy answers. No model sees them.

Any other text that starts with ;; is for the model, such as a Lisp comment.
"""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from interceptors.dialects.base import Message, Role
from interceptors.dialects.request import ModelRequest

ANSWER_MARK = "[toolweir] "

_COMMAND = re.compile(
    r"\s*;;(?:(eval)(?:[:\s](.*))?|(reason)(?: +(on|off))?\s*|(tier|long|help)\s*)", re.DOTALL
)
# Such as <system-reminder>. A tag of several words tells it from the HTML that a user might type.
_TAG = r"([a-z]{1,30}(?:[-_][a-z]{1,30}){1,5})>"
_OPENING, _CLOSING = re.compile(rf"\s*<{_TAG}"), re.compile(rf"</{_TAG}\s*\Z")
_CLOSING_WITHIN = 250


class Verb(enum.StrEnum):
    EVAL = "eval"
    TIER = "tier"
    LONG = "long"
    REASON = "reason"
    HELP = "help"


HELP = """Commands, which no model sees:

- `;;eval NOTE` saves your note and this conversation, for a later review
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
    if message.role is not Role.USER or message.results or ";;" not in message.text:
        return None
    if (match := _COMMAND.fullmatch(_split(message.text)[0])) is None:
        return None
    verb, *argument = filter(None, match.groups())
    return Command(Verb(verb), "".join(argument).strip())


def last_command(messages: Sequence[Message]) -> Command | None:
    last = next(filter(_is_spoken, reversed(messages)), None)
    return command_in(last) if last else None


def hide_past_exchanges(request: ModelRequest) -> list[Message]:
    """Takes them out of the request, and returns its messages as they were."""
    sent = list(request.messages)
    hidden = past_exchanges(sent)
    request.drop_messages(hidden)
    # A client sends its blocks once, with whatever the user says next. They may hold the project's rules.
    waiting: list[int] = []
    for index in range(min(hidden, default=len(sent)), len(sent)):
        if sent[index].role is Role.USER and index in hidden:
            waiting.append(index)
        elif sent[index].role is Role.USER and waiting:
            blocks = "\n".join(filter(None, (_split(sent[each].text)[1] for each in waiting)))
            request.take_over(index, waiting[0], blocks)
            waiting = []
        elif sent[index].role is not Role.SYSTEM and index not in hidden:
            waiting = []
    return sent


def past_exchanges(messages: Sequence[Message]) -> set[int]:
    """The indices of earlier commands and our answers. One that a model answered stays: it has seen it."""
    found = set()
    for index in (index for index, message in enumerate(messages) if command_in(message)):
        next_index = next((n for n in range(index + 1, len(messages)) if _is_spoken(messages[n])), None)
        if next_index is None:
            break
        if (following := messages[next_index]).role is Role.USER:  # the client lost our answer
            found.add(index)
        elif following.text.startswith(ANSWER_MARK) and not following.calls:
            found |= {index, next_index}
    return found


def _is_spoken(message: Message) -> bool:
    """Some clients put a system message after the user's, or a message of their own blocks."""
    if message.role is Role.USER and message.text.lstrip().startswith("<") and not message.attachments:
        return bool(_split(message.text)[0])
    return message.role is not Role.SYSTEM


def _split(text: str) -> tuple[str, str]:
    """The user's words, and the blocks that the client has put before and after them."""
    start, end = 0, len(text)
    while (tag := _OPENING.match(text, start)) and (at := text.find(f"</{tag[1]}>", start)) >= 0:
        start = text.index(">", at) + 1
    while tag := _CLOSING.search(text, max(end - _CLOSING_WITHIN, start), end):
        if (at := text.rfind(f"<{tag[1]}>", start, end)) < 0:
            break
        end = at
    return text[start:end].strip(), (text[:start] + text[end:]).strip()
