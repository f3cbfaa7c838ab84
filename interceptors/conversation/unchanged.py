"""Reads that the agent answers with "unchanged". It can't know that the earlier one has become a stub."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from interceptors.conversation.shown import Result
from interceptors.formats import wrapper
from interceptors.formats.envelope import open_envelope
from interceptors.outputs.calls import real_call
from interceptors.outputs.subjects import share_a_file
from interceptors.wire import exact_json
from storage.text import to_bytes

_LONGEST_ANSWER = 4000
_COMPARED_READS = 50
_IN_WORDS = re.compile(
    r"(?i)\s*(?:<[\w-]+>\s*)?(?:the )?file (?:is unchanged|unchanged|has not changed) since"
)


def is_said_by(result: Result) -> bool:
    text = result.start
    if len(text) > _LONGEST_ANSWER or not ("changed" in text or "already_read" in text):
        return False
    envelope = open_envelope(text)
    fields = exact_json.load_object(to_bytes(text[len(envelope.before) : len(text) - len(envelope.after)]))
    withheld = fields.get("status") == "unchanged" or "already_read" in fields
    # A file that was read can say anything, but then its text comes with line numbers or from a shell.
    is_an_answer = (withheld and not fields.get("content")) or bool(_IN_WORDS.match(text))
    return is_an_answer and len(result.subject.read) == 1 and not result.subject.is_command


def reads_behind(results: Sequence[Result]) -> dict[Result, Result]:
    """For each such answer, the read that has the text."""
    answers = set(filter(is_said_by, results))
    found: dict[Result, Result] = {}
    reads: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results if answers else ():
        for path in result.subject.read:
            earlier = reads[result.subject.identity[0], path.rpartition("/")[2]]
            if result not in answers:
                earlier += [] if result.is_aside else [result]
            elif same := [
                each
                for each in earlier[-_COMPARED_READS:]
                if share_a_file(each.subject.read, result.subject.read)
            ]:
                found[result] = max(reversed(same), key=partial(_agreement, result))
    return found


def with_text_of(answer: Result, read: Result) -> str:
    """What the client appended to its answer stays, and what it had appended to the read isn't repeated."""
    text = read.first_form
    text = text.removesuffix(open_envelope(text).after).removeprefix(read.opening)
    # The closing tag of a wrapped answer is in what follows its text.
    text = answer.opening + text if answer.opening else wrapper.rewrap(read.opening, text)
    return text + open_envelope(answer.start).after


def _agreement(answer: Result, read: Result) -> tuple[int, int]:
    """Two reads of one range may differ in whether they spell out its defaults."""
    old, new = real_call(read.call)[1], real_call(answer.call)[1]
    return -sum(old[name] != new[name] for name in old.keys() & new.keys()), -len(old.keys() ^ new.keys())
