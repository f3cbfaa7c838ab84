"""Gives each tool result in a request the form that the model last saw it in."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from interceptors.conversation.shown import Result, Revision
from interceptors.dialects.base import Role, ToolCall
from interceptors.dialects.request import ModelRequest
from interceptors.outputs import parts
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortened, Shortener
from interceptors.outputs.tally import PrefixBreak, Tally
from interceptors.wire.keys import key
from interceptors.wire.tool_names import ToolNames
from storage.tables.pins import Pin


class PinnedResults:
    """Small results are pinned too. Otherwise a lower threshold would shorten what the model has read."""

    def __init__(self, request: ModelRequest, shortener: Shortener, tally: Tally) -> None:
        self.all: list[Result] = []
        self.wrappers: dict[str, str] = {}
        """The client's mark of untrusted text, for each artifact that a marked result names."""
        self.artifact_ids: set[str] = set()
        """Of the artifacts that hold these results, or that they name."""
        self.made: dict[bytes, Shortened] = {}
        """The verdicts that this request has brought about."""
        self._request = request
        self._shortener = shortener
        self._store = shortener.store
        self._tally = tally
        self._originals: dict[str, Result] = {}

    def load(self, retrieval: ToolNames | None, revisions: Mapping[str, Revision]) -> None:
        """A result that has no pin yet gets its first form here."""
        sent = results_in(self._request, self._shortener.caller)
        pins = self._store.pins.get([each.key for result in sent for each in (result, *result.apart)])
        self.all = [each for result in sent for each in _as_pinned(result, pins)]
        pins |= self._decide({each.key: each for each in self.all if each.key not in pins}, retrieval)
        for result in self.all:
            result.pin, result.revision = pins[result.key], revisions.get(result.place)
        lost = self._lost_artifacts()
        for result in self.all if lost else ():  # No text of ours may point at nothing.
            if result.pin.value and result.pin.artifact in lost:
                result.pin = result.pin._replace(value=b"")
                self._tally.note_break(PrefixBreak.ARTIFACT_LOST)
            if result.revision and result.revision.artifact in lost:
                result.revision = None
                self._tally.note_break(PrefixBreak.ARTIFACT_LOST)

    def checksum(self, *, with_new: bool = True) -> int:
        """Of the forms that we have given them."""
        value = 0
        for result in self.all:
            if (result.answered or with_new) and (text := result.replacement):
                value = zlib.adler32(text, value)
        return value

    def revive(self, artifact_id: str) -> bool:
        """Store an artifact again from the original in this request."""
        resent = self._originals.get(artifact_id)
        return resent is not None and self._shortener.store_again(resent.output, artifact_id)

    def _lost_artifacts(self) -> set[str]:
        """Of those that hold these results. Those that the results only name count as used too."""
        named = []
        for result in self.all:
            if (pin := result.pin).artifact:
                self._originals[pin.artifact] = result
                self._tally.handlers |= {pin.artifact: pin.handler} if pin.handler else {}
            if result.revision and result.revision.artifact:
                self._originals[result.revision.artifact] = result
            for artifact_id in artifacts_named(result.start):
                named.append(artifact_id)
                self.wrappers |= {artifact_id: result.opening} if result.opening else {}
        self.artifact_ids = {*self._originals, *named}
        present = self._store.artifacts.use(self._shortener.caller, [*self.artifact_ids])
        return {each for each in self._originals if not (each in present or self.revive(each))}

    def _decide(self, new: dict[bytes, Result], retrieval: ToolNames | None) -> dict[bytes, Pin]:
        if not new:
            return {}
        if self._store.ledger.has_gaps and any(result.answered for result in new.values()):
            self._tally.note_break(PrefixBreak.LEDGER_FAILED)
        # A program parses its call's result, and has no way to read a digest or what that leaves out.
        made = {
            name: self._shortener.shorten(each.output, None if each.call.by_program else retrieval)
            for name, each in new.items()
        }
        pins = {name: shortened.pin for name, shortened in made.items()}
        earlier = self._store.pins.claim(pins, were_missing=True)
        self.made = {name: shortened for name, shortened in made.items() if name not in earlier}
        for result in new.values():
            if result.opening and (named := artifacts_named(result.start)):
                self._shortener.mark_untrusted(named, result.opening)
        return pins | earlier


def results_in(request: ModelRequest, caller: str) -> list[Result]:
    """Each one's place is the number of parts before it, which no system message changes."""
    messages = request.messages
    last_reply = max((n for n, message in enumerate(messages) if message.role is Role.ASSISTANT), default=-1)
    calls: dict[str, ToolCall] = {}
    asked, asked_key, count = "", b"", 0
    found: list[Result] = []
    for index, message in enumerate(messages):
        for call in message.calls:
            calls[call.id] = call
        for _, run in groupby(message.results, lambda part: (part.call_id, part.position[:-2])):
            apart = []
            for part in run:
                call = calls.get(part.call_id) or ToolCall(part.call_id, part.name, "")
                pin = key("result", caller, part.sha256, call.key, asked_key)
                apart.append(Result(request, [part], call, str(count), index, index < last_reply, asked, pin))
                count += 1
            found += _with_bulk_as_one(apart) if len(apart) > 1 else apart
        if message.role is Role.USER and message.text.strip():
            asked = message.text.strip()
            asked_key = key(asked)
    return found


def _with_bulk_as_one(apart: Sequence[Result]) -> Iterator[Result]:
    largest = max(apart, key=lambda each: each.size)
    for each in apart:
        each.is_aside = each is not largest
    bulk = set(parts.bulk_of([each.start for each in apart]))
    together = [apart[number] for number in sorted(bulk)] if len(bulk) > 1 else []
    yield from (each for number, each in enumerate(apart) if not together or number not in bulk)
    if together:
        pin, all_parts = key("parts", *(each.key for each in together)), [each.parts[0] for each in together]
        yield replace(together[0], parts=all_parts, key=pin, apart=together, is_aside=False)


def _as_pinned(result: Result, pinned: Mapping[bytes, Pin]) -> Sequence[Result]:
    seen_apart = (
        result.apart and result.key not in pinned and any(each.key in pinned for each in result.apart)
    )
    return result.apart if seen_apart else [result]
