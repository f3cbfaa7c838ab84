"""The one way in which a caller's tool results are shortened, for model calls, MCP relays and plugins.

It uses storage, so it blocks.
"""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from interceptors.outputs.tally import Decision, Interval, NewResult
from interceptors.outputs.verdicts import Output, Verdict, judge, original_of
from interceptors.policy.outputs import OutputSettings
from interceptors.wire.keys import key
from interceptors.wire.tool_names import ToolNames
from storage.artifacts.catalogue import Artifact
from storage.artifacts.originals import Original
from storage.errors import LedgerError, StoreError
from storage.store import Store
from storage.tables.pins import Pin, Receipt, UntrustedMark
from storage.text import to_bytes, to_text


@dataclass(frozen=True, slots=True)
class Shortened:
    verdict: Verdict
    took: Interval

    @property
    def pin(self) -> Pin:
        verdict = self.verdict
        shown = to_bytes(verdict.shown or "")
        return Pin(verdict.decision.value, verdict.artifact_id or "", verdict.handler or "", shown)

    def counted(self, tool: str, call_id: str, size: int, *, just_ran: bool = False) -> NewResult:
        verdict = self.verdict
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
            just_ran=just_ran,
            judged=self.took,
        )


@dataclass(frozen=True, slots=True)
class Shortener:
    store: Store
    caller: str
    settings: OutputSettings

    def shorten(self, output: Output, retrieval: ToolNames | None) -> Shortened:
        """`retrieval` is how the model can read more, if it can."""
        started = time.time()
        verdict = judge(output, self.settings, retrieval, self._put, self._knows)
        return Shortened(verdict, Interval(started, time.time()))

    def shorten_for_client(self, output: Output, *, stock_size: int = 0, books: bool = False) -> Shortened:
        """The client keeps this digest in its history. Its receipt is redeemed when it reaches a model.

        With `books`, the saving is counted at once, and then corrected. The pin is only for the console.
        """
        shortened = self.shorten(output, ToolNames())
        if shortened.verdict.decision is Decision.DIGESTED:
            pin, size = shortened.pin, len(to_bytes(output.text))
            self.store.pins.replace({(name := key("handed", self.caller, pin.value)): pin})
            booked = size - len(pin.value) if books else 0
            receipt = Receipt(pin.artifact, size, pin.handler, stock_size, booked, name.hex())
            self.store.receipts.replace({key("receipt", self.caller, output.call.id, pin.artifact): receipt})
        return shortened

    def store_again(self, output: Output, artifact_id: str) -> bool:
        """For an artifact that was pruned or damaged. True if it can be read now."""
        return self.keep(output) == artifact_id

    def keep(self, output: Output) -> str | None:
        """Returns the artifact's id, unless the store fails."""
        try:
            return self._put(original_of(output)).id
        except StoreError:
            return None

    def receipt_for(self, call_id: str, artifact_ids: Iterable[str]) -> Receipt | None:
        """Neither a relay nor Claude Code's shell prefix is told the call's id."""
        keys = [key("receipt", self.caller, known, each) for each in artifact_ids for known in (call_id, "")]
        found = self.store.receipts.get(keys)
        return next(filter(None, map(found.get, keys)), None)

    def mark_untrusted(self, artifact_ids: Iterable[str], opening: str) -> None:
        """A plugin reads an artifact without the conversation, so it can't see how the digest was wrapped."""
        mark = UntrustedMark(to_bytes(opening))
        self.store.untrusted_marks.replace(
            {key("untrusted", self.caller, each): mark for each in artifact_ids}
        )

    def untrusted_opening(self, artifact_id: str) -> str:
        mark = self.store.untrusted_marks.one(key("untrusted", self.caller, artifact_id))
        return to_text(mark.opening) if mark else ""

    def _knows(self, artifact_ids: Sequence[str]) -> bool:
        return bool(self.store.catalogue.granted(self.caller, artifact_ids)) or self.store.ledger.has_gaps

    def _put(self, original: Original) -> Artifact:
        return self.store.artifacts.put(self.caller, original)


def handlers_of(store: Store, artifact_id: str) -> dict[str, str]:
    """What made the artifact's latest digest, if that can be found out, as `Tally.handlers` holds it."""
    with contextlib.suppress(LedgerError):
        for pin in store.pins.digests_of(artifact_id, 1):
            return {artifact_id: pin.handler or "none"}
    return {}
