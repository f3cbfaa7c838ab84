"""The answer to a ;; command about a conversation's window. This uses the ledger, so it blocks."""

import time
from collections.abc import Callable

from interceptors.conversation.commands import NO_TIERS, Command, Verb
from interceptors.conversation.conversation import Conversation
from interceptors.conversation.fitting import Fitter
from interceptors.conversation.goals import Occasion
from interceptors.outputs.tally import Tally
from storage.errors import LedgerError
from storage.tables.records import Hiding
from storage.tables.reports import Facts, Reports

_LISTED_BATCHES = 5


class Standing:
    def __init__(self, reports: Reports, flush_calls: Callable[[], None]) -> None:
        """`flush_calls` writes the records of the calls that have just ended."""
        self._reports = reports
        self._flush_calls = flush_calls

    def obey(self, command: Command, conversation: Conversation, model: str, tally: Tally) -> str:
        """`model` is as the client named it."""
        tiers, fitter = conversation.tiers, conversation.fitter
        if tiers is None and command.verb is not Verb.TIER:
            return NO_TIERS
        without_tiers = f"This conversation is on {model or 'a model'}, which has no tiers."
        place = tiers.obey(command, conversation.id, tally) if tiers else without_tiers
        said = [place, *_fullness(fitter), _ageing(fitter) if tiers is None or tiers.is_at_the_top else ""]
        past = self._past_ageing(conversation.id) if command.verb is Verb.TIER else []
        return "\n\n".join([" ".join(filter(None, said)), *past])

    def _past_ageing(self, conversation: str) -> list[str]:
        """In paragraphs. There are none until it has had a batch."""
        self._flush_calls()
        try:
            totals = self._reports.conversation_totals(conversation)
            batches = self._reports.batches(conversation, _LISTED_BATCHES)
        except LedgerError:
            return ["Its batches can't be listed, since Toolweir's ledger is failing."]
        if not (totals and batches):
            return []
        count, now = totals["batches"], time.time()
        which = f"The last {len(batches)} of its {count:,} batches" if count > len(batches) else "Its batches"
        return [
            f"{which}, with estimates of tokens:",
            "\n".join(_line(batch, now) for batch in batches),
            f"Re-reads of aged results: {totals['rereads']:,}.",
        ]


def _fullness(fitter: Fitter) -> list[str]:
    window, tokens = fitter.window, fitter.counted.prompt_tokens if fitter.counted else 0
    said = [f"Its window is {window:,} tokens." if window else "Its window is not known."]
    if tokens:
        said.append(
            f"The last prompt had {tokens:,} tokens" + (f" ({tokens / window:.0%})." if window else ".")
        )
    return said


def _ageing(fitter: Fitter) -> str:
    if obstacle := fitter.obstacle:
        return f"Old results are not aged: {obstacle}."
    when = f"At {fitter.policy.ageing.at:.0%}" if fitter.window else "When the window is full,"
    return f"{when} old results become stubs."


def _line(batch: Facts, now: float) -> str:
    results = f"{batch['results']:,} result{'s' * (batch['results'] != 1)}"
    tokens = f"{batch['freed_tokens']:,} freed, {batch['prefill_tokens']:,} to prefill"
    return f"- {_duration(now - batch['created'])} ago: {results}, {tokens}, {_hiding(batch)}"


def _hiding(batch: Facts) -> str:
    took = _duration(batch["warm_up_seconds"])
    if batch["hiding"] == Hiding.HIDDEN.label:
        return f"hidden by {took} of warm-up"
    if batch["hiding"] == Hiding.PARTLY_HIDDEN.label:
        return f"partly hidden by {took} of warm-up"
    if batch["warm_ups"]:
        return "not hidden (the warm-up failed)"
    # A warm-up is recorded when it ends, so one may be running now.
    return "no warm-up has ended" if batch["occasion"] == Occasion.IDLE else "not hidden"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
