"""Makes and saves the record of a ;;eval. This uses the ledger, so it blocks."""

import functools
import logging

from interceptors.conversation.commands import command_in
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.transcript import Transcript
from interceptors.dialects.base import ModelRequest
from interceptors.policy.upstreams import Kind
from interceptors.wire.keys import key
from proxy.core.call import SESSION_HEADER, Call
from proxy.pipeline.services import Services
from proxy.relays.tiering import Tiering
from proxy.telemetry.entries import keyless
from storage.errors import LedgerError
from storage.tables.reports import Facts

log = logging.getLogger(__name__)

_RECENT_CALLS = 20
_NOTE_CHARACTERS = 20_000
_CALL_FACTS = (
    "id", "trace_id", "upstream", "resolved_model", "outcome", "seconds", "input_tokens",
    "cached_tokens", "output_tokens", "digests", "retrievals",
)  # fmt: skip


class Eval:
    def __init__(
        self, call: Call, services: Services, request: ModelRequest, sent: Dialogue, tiering: Tiering | None
    ) -> None:
        self._call = call
        self._services = services
        self._request = request
        self._sent = sent
        self._tiering = tiering

    def save(self, note: str) -> str:
        """Returns what to tell the user."""
        try:
            record = self._record(note)
            self._services.store.evals.add(record)
        except (LedgerError, OSError) as error:
            log.warning("an eval was not saved: %s", error)
            return "The eval was NOT saved: Toolweir's ledger is failing. See /readyz, then send it again."
        cut = f" The note was cut to {_NOTE_CHARACTERS:,} characters." * (len(note) > _NOTE_CHARACTERS)
        return f"Saved as {record['id']}.{cut} See it with `toolweir evals show {record['id']}`."

    def _record(self, note: str) -> Facts:
        call, tiering, store = self._call, self._tiering, self._services.store
        assert call.ask is not None
        assert call.grant is not None
        mask = functools.partial(keyless, call)
        session = mask(call.request.headers.get(SESSION_HEADER, ""))
        to_agent = call.grant.upstream.kind is Kind.AGENT
        calls = self._recent_calls(
            {"session": session, "upstream": call.upstream_name}
            if to_agent
            else {"conversation": call.conversation}
        )
        # An agent holds the history itself, so only the last real call tells a later note from a retry.
        moment = str(calls[-1]["id"]) if to_agent and calls else ""
        # Where the server holds the history, only the rest of the body says which conversation this is.
        held = [] if self._request.allows_hidden_rounds else [call.body.plain or b""]
        alias = tiering.ladder.alias_of(tiering.tier) if tiering else call.ask.alias
        messages = self._request.messages
        spoken = max(index for index, message in enumerate(messages) if command_in(message))
        return {
            "id": "eval_" + key(self._sent.tip, call.upstream_name, session, moment, *held).hex()[:16],
            "created": call.started,
            "note": mask(note)[:_NOTE_CHARACTERS],
            "caller": call.caller_name,
            "upstream": alias.upstream if alias else call.upstream_name,
            "conversation": call.conversation if calls else "",
            "session": session,
            "model": mask(call.ask.model),
            "tier": alias.name if alias else "",
            "resolved_model": alias.model if alias else mask(call.ask.model),
            "trace_id": call.trace.trace_id,
            "calls": calls,
            **Transcript(store, call.caller_name, mask).of(messages[:spoken]),
        }

    def _recent_calls(self, equal: dict[str, str]) -> list[Facts]:
        if not all(equal.values()):
            return []
        self._services.recorder.flush()
        rows = self._services.store.reports.calls(
            5 * _RECENT_CALLS, equal | {"caller": self._call.caller_name}
        )
        return [{name: row[name] for name in _CALL_FACTS} for row in reversed(rows) if row["rounds"]][
            -_RECENT_CALLS:
        ]
