"""Gives each tool result in a request the form that the model first saw it in."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from interceptors.dialects.base import Role, ToolCall, ToolResult
from interceptors.dialects.request import ModelRequest
from interceptors.formats import wrapper
from interceptors.outputs import parts
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortened, Shortener, handlers_of
from interceptors.outputs.tally import Decision, PrefixBreak, Retrieval, Tally
from interceptors.outputs.verdicts import Output
from interceptors.wire.keys import key
from interceptors.wire.tool_names import READ, SEARCH, ToolNames, is_retrieval_tool
from storage.tables.pins import Pin
from storage.text import to_text


@dataclass(frozen=True, slots=True)
class Checksums:
    """Of the digests in a prompt. Unless one changes, the next turn's `before` is this one's `now`."""

    before: int = 0
    now: int = 0


@dataclass(slots=True)
class _Occurrence:
    parts: Sequence[ToolResult]
    call: ToolCall
    request: str
    key: bytes
    answered: bool
    """The model has replied to it, so it has seen it in some form."""
    apart: Sequence["_Occurrence"] = ()
    """Each of several parts by itself, which is how a conversation may have them pinned already."""

    @property
    def output(self) -> Output:
        return Output(parts.joined([part.text for part in self.parts]), self.call, self.request)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def start(self) -> str:
        """Where any mark of the client's, or heading of ours, stands."""
        return self.parts[0].text

    @property
    def opening(self) -> str:
        return wrapper.opening_of(self.start[: wrapper.LONGEST_OPENING])


class PinnedResults:
    """Small results are pinned too. Otherwise a lower threshold would shorten what the model has read."""

    def __init__(self, request: ModelRequest, shortener: Shortener, tally: Tally) -> None:
        self._request = request
        self._shortener = shortener
        self._store = shortener.store
        self._tally = tally
        self._originals: dict[str, _Occurrence] = {}
        self.wrappers: dict[str, str] = {}
        """The client's mark of untrusted text, for each artifact that a marked result names."""

    def apply(self, retrieval: ToolNames | None) -> Checksums:
        sent = self._occurrences()
        pins = self._store.pins.get(
            [each.key for occurrence in sent for each in (occurrence, *occurrence.apart)]
        )
        occurrences = [each for occurrence in sent for each in _as_pinned(occurrence, pins)]
        pins |= self._decide({each.key: each for each in occurrences if each.key not in pins}, retrieval)
        readable = self._readable(occurrences, pins)
        before = now = 0
        for occurrence in occurrences:
            pin = pins[occurrence.key]
            if pin.value and pin.artifact not in readable:  # A digest must not point at nothing.
                self._tally.note_break(PrefixBreak.ARTIFACT_LOST)
            elif pin.value:
                self._request.replace_result(occurrence.parts[0], to_text(pin.value))
                self._request.drop_results(occurrence.parts[1:], parts.SHORTENED_ABOVE)
                self._tally.prompt.tool_output += len(pin.value) - occurrence.size
                now = zlib.adler32(pin.value, now)
                before = now if occurrence.answered else before
        return Checksums(before, now)

    def revive(self, artifact_id: str) -> bool:
        """Store an artifact again from the original in this request."""
        resent = self._originals.get(artifact_id)
        return resent is not None and self._shortener.store_again(resent.output, artifact_id)

    def _readable(self, occurrences: Sequence[_Occurrence], pins: Mapping[bytes, Pin]) -> set[str]:
        """Of the artifacts that hold these results. Those that the results only name count as used too."""
        named = []
        for occurrence in occurrences:
            if (pin := pins[occurrence.key]).artifact:
                self._originals[pin.artifact] = occurrence
                self._tally.handlers |= {pin.artifact: pin.handler} if pin.handler else {}
            for artifact_id in artifacts_named(occurrence.start):
                named.append(artifact_id)
                self.wrappers |= {artifact_id: occurrence.opening} if occurrence.opening else {}
        present = self._store.artifacts.use(self._shortener.caller, [*self._originals, *named])
        return {each for each in self._originals if each in present or self.revive(each)}

    def _occurrences(self) -> list[_Occurrence]:
        messages = self._request.messages
        last_reply = max(
            (n for n, message in enumerate(messages) if message.role is Role.ASSISTANT), default=-1
        )
        calls: dict[str, ToolCall] = {}
        request, request_key = "", b""
        found: list[_Occurrence] = []
        for index, message in enumerate(messages):
            for call in message.calls:
                calls[call.id] = call
            for _, run in groupby(message.results, lambda part: (part.call_id, part.position[:-2])):
                results = list(run)
                call = calls.get(results[0].call_id) or ToolCall(results[0].call_id, results[0].name, "")
                pins = [
                    key("result", self._shortener.caller, each.sha256, call.key, request_key)
                    for each in results
                ]
                apart = [
                    _Occurrence([result], call, request, pin, index < last_reply)
                    for result, pin in zip(results, pins, strict=True)
                ]
                found += _with_bulk_as_one(apart) if len(apart) > 1 else apart
            if message.role is Role.USER and message.text.strip():
                request = message.text.strip()
                request_key = key(request)
        return found

    def _decide(self, new: dict[bytes, _Occurrence], retrieval: ToolNames | None) -> dict[bytes, Pin]:
        if not new:
            return {}
        if self._store.ledger.has_gaps and any(occurrence.answered for occurrence in new.values()):
            self._tally.note_break(PrefixBreak.LEDGER_FAILED)
        made = {name: self._shortener.shorten(each.output, retrieval) for name, each in new.items()}
        pins = {name: shortened.pin for name, shortened in made.items()}
        earlier = self._store.pins.claim(pins, were_missing=True)
        # Arguments can be large and results many, so each call is read once.
        tools = {call: real_call(call)[0] for call in {occurrence.call for occurrence in new.values()}}
        for name, occurrence in new.items():
            if name not in earlier:
                self._count(occurrence, tools[occurrence.call], made[name])
        return pins | earlier

    def _count(self, occurrence: _Occurrence, tool: str, shortened: Shortened) -> None:
        tally, call_id, named = self._tally, occurrence.parts[0].call_id, artifacts_named(occurrence.start)
        counted = shortened.counted(tool, call_id, occurrence.size, just_ran=not occurrence.answered)
        if named and occurrence.opening:
            self._shortener.mark_untrusted(named, occurrence.opening)
        if receipt := self._shortener.receipt_for(call_id, named):
            artifact, size, handler = receipt
            tally.results.append(
                replace(counted, decision=Decision.DIGESTED, artifact_id=artifact, size=size, handler=handler)
            )
        # What was digested or retrieved over MCP was counted there.
        elif shortened.verdict.shown or is_retrieval_tool(tool) or not named:
            tally.results.append(counted)
        if is_retrieval_tool(tool) and not tool.startswith("mcp_"):  # the client declared it, and ran it
            read = next(iter(named), None)
            tally.retrieved_bytes += occurrence.size
            name = READ if tool.endswith(READ) else SEARCH
            tally.retrievals.append(Retrieval(name, call_id, "by_client", read, None))
            tally.handlers |= handlers_of(self._store, read) if read else {}


def _with_bulk_as_one(apart: Sequence[_Occurrence]) -> Iterator[_Occurrence]:
    bulk = set(parts.bulk_of([each.start for each in apart]))
    together = [apart[number] for number in sorted(bulk)] if len(bulk) > 1 else []
    yield from (each for number, each in enumerate(apart) if not together or number not in bulk)
    if together:
        pin = key("parts", *(each.key for each in together))
        yield replace(together[0], parts=[each.parts[0] for each in together], key=pin, apart=together)


def _as_pinned(occurrence: _Occurrence, pinned: Mapping[bytes, Pin]) -> Sequence[_Occurrence]:
    seen_apart = occurrence.key not in pinned and any(each.key in pinned for each in occurrence.apart)
    return occurrence.apart if seen_apart else [occurrence]
