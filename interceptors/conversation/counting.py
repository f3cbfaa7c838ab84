"""Counts each tool result once, in the first call that a model answers. This uses storage, so it blocks.

Pins can't tell that. One is made before a call that may fail, and made again when a compaction has changed
the user's last words.
"""

import time
from dataclasses import replace

from interceptors.conversation.ancestry import Ancestry
from interceptors.conversation.results import PinnedResults
from interceptors.conversation.reviser import REPEAT_HANDLER
from interceptors.conversation.shown import SMALLEST_AGED, Change, Result
from interceptors.outputs.calls import real_call
from interceptors.outputs.recognition import artifacts_named
from interceptors.outputs.shortener import Shortened, Shortener, handlers_of
from interceptors.outputs.stock import StockCut
from interceptors.outputs.tally import Decision, Interval, NewResult, Retrieval, Tally
from interceptors.outputs.verdicts import Verdict
from interceptors.wire.keys import key
from interceptors.wire.tool_names import READ, SEARCH, is_retrieval_tool
from storage.tables.pins import Delivery, Receipt

# A compaction may clip longer arguments.
LASTING_ARGUMENTS = 200


class ResultCounter:
    def __init__(self, results: PinnedResults, shortener: Shortener, tally: Tally) -> None:
        self._results, self._shortener, self._tally = results, shortener, tally
        self._deliveries: dict[bytes, Delivery] = {}

    def count(self, conversation: str, ancestry: Ancestry, cut: StockCut) -> None:
        """Once every result has its form."""
        since = self._unaccounted_for(ancestry)
        # Arguments can be large and results many, so each call is read once.
        calls = {each.call for each in since}
        names = {call: self._key(call.id, call.name, call.arguments) for call in calls}
        tools = {call: real_call(call)[0] for call in calls}
        earlier = self._shortener.store.deliveries.get([*names.values()])
        after = key(conversation, ancestry.parent.id)[:8] if ancestry.parent else b""
        for result in since:
            name, content = names[result.call], result.parts[0].sha256[:8]
            known = earlier[name].content if name in earlier else b""
            if result.answered:
                is_old = known and (
                    known.startswith(content) or result.is_aside or result.size < SMALLEST_AGED
                )
            else:  # A client may drop an empty reply, and send the result again with a nudge.
                is_old = after and known.endswith(after)
            if not is_old:
                self._deliveries |= {} if result.is_aside else {name: Delivery(content + after)}
                self._count(result, tools[result.call], cut)

    def note_delivery(self) -> None:
        self._shortener.store.deliveries.replace(self._deliveries)

    def _unaccounted_for(self, ancestry: Ancestry) -> list[Result]:
        """A reply in the history is no proof: the client keeps the start of one that the user broke off."""
        if ancestry.answered is not None:
            return [each for each in self._results.all if each.message >= ancestry.answered]
        since = [each for each in self._results.all if each.message >= ancestry.reach]
        was_tried = bool(ancestry.attempt and not ancestry.attempt.reply)
        # Here, a result that has a reply after it is new only in a history that has just come to us.
        return [each for each in since if not each.answered or was_tried or each.key in self._results.made]

    def _key(self, call_id: str, tool: str, arguments: str) -> bytes:
        lasting = "".join(arguments.split()) if len(arguments) <= LASTING_ARGUMENTS else ""
        return key("delivery", self._shortener.caller, call_id, tool, lasting)[:16]

    def _count(self, result: Result, tool: str, cut: StockCut) -> None:
        tally, call_id, named = self._tally, result.parts[0].call_id, artifacts_named(result.start)
        counted = self._verdict_on(result).counted(tool, call_id, result.size, just_ran=not result.answered)
        counted = replace(counted, pin=result.key.hex() if result.pin.value else "")
        if result.revision and result.revision.change == Change.REPEAT:
            counted = replace(
                counted,
                decision=Decision.DIGESTED,
                shown_size=result.shown_size,
                possible_size=result.shown_size,
                handler=counted.handler or REPEAT_HANDLER,
                artifact_id=result.revision.artifact or counted.artifact_id,
            )
        tally.kept_out_bytes += result.size - result.shown_size
        if is_retrieval_tool(tool) and "[toolweir]" in result.start[:2000]:
            self._count_read(result, tool, named)
        if not is_retrieval_tool(tool) and (receipt := self._shortener.receipt_for(call_id, named)):
            self._redeem(receipt, counted, cut)
        else:
            tally.results.append(counted)

    def _verdict_on(self, result: Result) -> Shortened:
        if made := self._results.made.get(result.key):
            return made
        pin = result.pin
        if pin.decision == Decision.MODE and not self._shortener.settings.mode.digests:
            return self._shortener.shorten(result.output, None)  # No pin says what a digest would have saved.
        shown = result.first_form if pin.value else None
        verdict = Verdict(Decision(pin.decision), pin.artifact or None, shown, pin.handler or None)
        return Shortened(verdict, Interval(now := time.time(), now))

    def _redeem(self, receipt: Receipt, arrived: NewResult, cut: StockCut) -> None:
        """The result came as a digest, so we must work out what would have come in its place."""
        tally = self._tally
        stock = cut.passes_on(arrived.tool, min(receipt.stock_size or receipt.size, receipt.size))
        tally.kept_out_bytes += stock - arrived.size
        tally.outside_bytes += stock - arrived.size
        tally.booked_bytes += receipt.booked
        (tally.relayed if receipt.booked else tally.results).append(
            replace(
                arrived,
                decision=Decision.DIGESTED,
                artifact_id=receipt.artifact,
                size=receipt.size,
                handler=receipt.handler,
                pin=receipt.pin,
            )
        )

    def _count_read(self, result: Result, tool: str, named: list[str]) -> None:
        """The client has our tool, and ran it. Under a prefix it is a relay's, and was counted there."""
        tally, read = self._tally, next(iter(named), None)
        tally.outside_bytes -= result.size
        if tool in (READ, SEARCH):
            tally.retrieved_bytes += result.size
            tally.retrievals.append(Retrieval(tool, result.parts[0].call_id, "by_client", read, None))
            tally.handlers |= handlers_of(self._shortener.store, read) if read else {}
