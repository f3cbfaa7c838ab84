"""Gives each tool result in a request the form that the model first saw it in."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from interceptors import exact_json
from interceptors.dialects.base import ModelRequest, Role, ToolCall, ToolResult
from interceptors.keys import key, key_of_keys
from interceptors.outputs import receipts, wrapper
from interceptors.outputs.protection import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.settings import OutputSettings
from interceptors.outputs.shortening import Output, Verdict, judge, original_of
from interceptors.retrieval.definitions import READ, SEARCH, ToolNames, is_retrieval_tool
from interceptors.tally import Decision, Interval, NewResult, Retrieval, Tally
from storage.artifacts import Original
from storage.errors import LedgerError, StoreError
from storage.pins import Pin
from storage.store import Store
from storage.text import to_bytes


@dataclass(slots=True)
class _Occurrence:
    result: ToolResult
    call: ToolCall
    request: str
    key: bytes
    answered: bool
    """The model has replied to it, so it has seen it in some form."""

    @property
    def output(self) -> Output:
        return Output(self.result.text, self.call, self.request)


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
        return [occurrence.key for occurrence in self._occurrences]

    def apply(self, retrieval: ToolNames | None, pinned: Mapping[bytes, bytes]) -> None:
        occurrences = self._occurrences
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
            for artifact_id in artifacts_named(occurrence.result.text):
                quoted.append(artifact_id)
                if opening := wrapper.opening_of(occurrence.result.text[: wrapper.LONGEST_OPENING]):
                    self.wrappers[artifact_id] = opening
        readable = self._store.artifacts.use(self._caller, [*by_artifact, *quoted])

        for artifact_id, uses in by_artifact.items():
            stored = artifact_id in readable or self.revive(artifact_id)
            for occurrence in uses:
                if (shown := verdicts[occurrence.key].shown) is None:
                    continue
                if stored:
                    self._request.replace_result(occurrence.result, shown)
                    self._tally.prompt.tool_output += len(to_bytes(shown)) - occurrence.result.size
                else:  # a digest that points at nothing would lose the original
                    self._tally.prefix_breaks.append("artifact_lost")

    def revive(self, artifact_id: str) -> bool:
        """Store an artifact again from the original in this request."""
        resent = self._originals.get(artifact_id)
        try:
            return resent is not None and self._put(original_of(resent.output)) == artifact_id
        except StoreError:
            return False

    def _put(self, original: Original) -> str:
        return self._store.artifacts.put(self._caller, original).id

    @cached_property
    def _occurrences(self) -> list[_Occurrence]:
        messages = self._request.messages
        last_reply = max(
            (n for n, message in enumerate(messages) if message.role is Role.ASSISTANT), default=-1
        )
        calls: dict[str, ToolCall] = {}
        request, request_key = "", b""
        found = []
        for index, message in enumerate(messages):
            for call in message.calls:
                calls[call.id] = call
            for result in message.results:
                call = calls.get(result.call_id) or ToolCall(result.call_id, result.name, "")
                pin = key_of_keys("result", self._caller, result.sha256, call.key, request_key)
                found.append(_Occurrence(result, call, request, pin, index < last_reply))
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
        result = occurrence.result
        pins, named = self._store.pins, artifacts_named(result.text)
        counted = new_result(tool, result.call_id, result.size, verdict, judged)
        counted = replace(counted, just_ran=not occurrence.answered)
        if named and (opening := wrapper.opening_of(result.text[: wrapper.LONGEST_OPENING])):
            receipts.mark_untrusted(pins, self._caller, named, opening)
        if named and (receipt := receipts.receipt_for(pins, self._caller, result.call_id, named)):
            self._tally.results.append(replace(counted, decision=Decision.DIGESTED, **asdict(receipt)))
        # What was digested or retrieved over MCP was counted there.
        elif verdict.shown or is_retrieval_tool(tool) or not named:
            self._tally.results.append(counted)
        if is_retrieval_tool(tool) and not tool.startswith("mcp_"):  # the client declared it, and ran it
            read = next(iter(named), None)
            self._tally.retrieved_bytes += result.size
            name = READ if tool.endswith(READ) else SEARCH
            self._tally.retrievals.append(Retrieval(name, result.call_id, "by_client", read, None))
            if read and read not in self._tally.handlers:
                with contextlib.suppress(LedgerError):
                    for digest in digests_of(self._store, read)[:1]:
                        self._tally.handlers[read] = digest.handler or "none"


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
