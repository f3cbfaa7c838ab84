"""Gives each tool result in a request the form that the model first saw it in."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby

from interceptors.dialects.base import ModelRequest, Role, ToolCall, ToolResult
from interceptors.formats import wrapper
from interceptors.outputs import parts, receipts
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortening import Output, Stored, Verdict, judge, original_of
from interceptors.outputs.tally import Decision, Interval, NewResult, Retrieval, Tally
from interceptors.policy.outputs import OutputSettings
from interceptors.wire import exact_json
from interceptors.wire.keys import key, key_of_keys
from interceptors.wire.tool_names import READ, SEARCH, ToolNames, is_retrieval_tool
from storage.artifacts.originals import Original
from storage.errors import LedgerError, StoreError
from storage.store import Store
from storage.tables.pins import Pin
from storage.text import to_bytes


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


class ResultPinner:
    """Small results are pinned too. Otherwise a lower threshold would shorten what the model has read."""

    def __init__(
        self, request: ModelRequest, caller: str, settings: OutputSettings, store: Store, tally: Tally
    ) -> None:
        self._request = request
        self._caller = caller
        self._settings = settings
        self._store = store
        self._tally = tally
        self._originals: dict[str, _Occurrence] = {}
        self.wrappers: dict[str, str] = {}
        """The client's mark of untrusted text, for each artifact that a marked result names."""

    @property
    def keys(self) -> list[bytes]:
        return [each.key for occurrence in self._occurrences for each in (occurrence, *occurrence.apart)]

    def apply(self, retrieval: ToolNames | None, pinned: Mapping[bytes, bytes]) -> None:
        occurrences = [each for occurrence in self._occurrences for each in _as_pinned(occurrence, pinned)]
        if not occurrences:
            return
        verdicts = {pin: _decode(pinned[pin]) for pin in self.keys if pin in pinned}
        verdicts |= self._decide({o.key: o for o in occurrences if o.key not in verdicts}, retrieval)

        by_artifact = defaultdict(list)
        for occurrence in occurrences:
            if artifact_id := verdicts[occurrence.key].artifact_id:
                self._originals[artifact_id] = occurrence
                by_artifact[artifact_id].append(occurrence)
                if handler := verdicts[occurrence.key].handler:
                    self._tally.handlers[artifact_id] = handler
        quoted = []
        for occurrence in occurrences:
            for artifact_id in artifacts_named(occurrence.start):
                quoted.append(artifact_id)
                if opening := wrapper.opening_of(occurrence.start[: wrapper.LONGEST_OPENING]):
                    self.wrappers[artifact_id] = opening
        readable = self._store.artifacts.use(self._caller, [*by_artifact, *quoted])

        for artifact_id, uses in by_artifact.items():
            stored = artifact_id in readable or self.revive(artifact_id)
            for occurrence in uses:
                if (shown := verdicts[occurrence.key].shown) is None:
                    continue
                if stored:
                    self._request.replace_result(occurrence.parts[0], shown)
                    self._request.drop_results(occurrence.parts[1:], parts.SHORTENED_ABOVE)
                    self._tally.prompt.tool_output += len(to_bytes(shown)) - occurrence.size
                else:  # a digest that points at nothing would lose the original
                    self._tally.prefix_breaks.append("artifact_lost")

    def revive(self, artifact_id: str) -> bool:
        """Store an artifact again from the original in this request."""
        resent = self._originals.get(artifact_id)
        try:
            return resent is not None and self._put(original_of(resent.output)).id == artifact_id
        except StoreError:
            return False

    def _put(self, original: Original) -> Stored:
        return self._store.artifacts.put(self._caller, original)

    @cached_property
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
                    key_of_keys("result", self._caller, each.sha256, call.key, request_key)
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

    def _decide(self, new: dict[bytes, _Occurrence], retrieval: ToolNames | None) -> dict[bytes, Verdict]:
        if not new:
            return {}
        if not self._store.pins.complete and any(occurrence.answered for occurrence in new.values()):
            self._tally.prefix_breaks.append("ledger_failed")
        verdicts, intervals = {}, {}
        for pin, occurrence in new.items():
            started = time.time()
            verdicts[pin] = judge(occurrence.output, self._settings, retrieval, self._put)
            intervals[pin] = Interval(started, time.time())
        lost = self._store.pins.claim(
            [pin_of(k, verdict) for k, verdict in verdicts.items()], were_missing=True
        )
        # Arguments can be large and results many, so each call is read once.
        tools = {call: real_call(call)[0] for call in {occurrence.call for occurrence in new.values()}}
        for pin, occurrence in new.items():
            if pin not in lost:
                self._count(occurrence, tools[occurrence.call], verdicts[pin], intervals[pin])
        return verdicts | {pin: _decode(value) for pin, value in lost.items()}

    def _count(self, occurrence: _Occurrence, tool: str, verdict: Verdict, judged: Interval) -> None:
        call_id = occurrence.parts[0].call_id
        pins, named = self._store.pins, artifacts_named(occurrence.start)
        counted = new_result(tool, call_id, occurrence.size, verdict, judged)
        counted = replace(counted, just_ran=not occurrence.answered)
        if named and (opening := wrapper.opening_of(occurrence.start[: wrapper.LONGEST_OPENING])):
            receipts.mark_untrusted(pins, self._caller, named, opening)
        if named and (receipt := receipts.receipt_for(pins, self._caller, call_id, named)):
            self._tally.results.append(replace(counted, decision=Decision.DIGESTED, **asdict(receipt)))
        # What was digested or retrieved over MCP was counted there.
        elif verdict.shown or is_retrieval_tool(tool) or not named:
            self._tally.results.append(counted)
        if is_retrieval_tool(tool) and not tool.startswith("mcp_"):  # the client declared it, and ran it
            read = next(iter(named), None)
            self._tally.retrieved_bytes += occurrence.size
            name = READ if tool.endswith(READ) else SEARCH
            self._tally.retrievals.append(Retrieval(name, call_id, "by_client", read, None))
            if read and read not in self._tally.handlers:
                with contextlib.suppress(LedgerError):
                    for digest in digests_of(self._store, read)[:1]:
                        self._tally.handlers[read] = digest.handler or "none"


def _with_bulk_as_one(apart: Sequence[_Occurrence]) -> Iterator[_Occurrence]:
    bulk = set(parts.bulk_of([each.start for each in apart]))
    together = [apart[number] for number in sorted(bulk)] if len(bulk) > 1 else []
    yield from (each for number, each in enumerate(apart) if not together or number not in bulk)
    if together:
        pin = key("parts", *(each.key for each in together))
        yield replace(together[0], parts=[each.parts[0] for each in together], key=pin, apart=together)


def _as_pinned(occurrence: _Occurrence, pinned: Mapping[bytes, bytes]) -> Sequence[_Occurrence]:
    seen_apart = occurrence.key not in pinned and any(each.key in pinned for each in occurrence.apart)
    return occurrence.apart if seen_apart else [occurrence]


def new_result(tool: str, call_id: str, size: int, verdict: Verdict, judged: Interval) -> NewResult:
    shown_size = size if verdict.shown is None else len(to_bytes(verdict.shown))
    return NewResult(
        tool=tool,
        call_id=call_id,
        decision=verdict.decision,
        size=size,
        shown_size=shown_size,
        possible_size=len(to_bytes(verdict.possible)) if verdict.possible else shown_size,
        handler=verdict.handler,
        artifact_id=verdict.artifact_id,
        just_ran=False,
        judged=judged,
    )


def digests_of(store: Store, artifact_id: str) -> list[Verdict]:
    """Every digest that a model has been shown of it, the latest first."""
    pinned = store.pins.quoting(artifact_id)
    return [_decode(value) for value in pinned if value.startswith(b"{")]  # the lists are hidden rounds


def pin_of(pin: bytes, verdict: Verdict) -> Pin:
    fields = {"decision": verdict.decision, "artifact": verdict.artifact_id, "shown": verdict.shown}
    fields["handler"] = verdict.handler
    value = exact_json.dump({name: field for name, field in fields.items() if field is not None})
    return Pin(pin, value, [verdict.artifact_id] if verdict.artifact_id and verdict.shown else [])


_BARE_VERDICTS = {pin_of(b"", verdict).value: verdict for verdict in map(Verdict, Decision)}


def _decode(value: bytes) -> Verdict:
    if len(value) < 64 and value in _BARE_VERDICTS:  # as for every small result
        return _BARE_VERDICTS[value]
    fields = exact_json.peek(value)
    return Verdict(
        Decision(fields["decision"]), fields.get("artifact"), fields.get("shown"), fields.get("handler")
    )
