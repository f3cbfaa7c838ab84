"""Makes and saves the record of a ;;eval. This uses the ledger, so it blocks."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from interceptors.conversation.commands import command_in
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.transcript import Transcript
from interceptors.dialects.base import Message, Role
from interceptors.dialects.request import ModelRequest
from interceptors.wire.keys import key
from proxy.core import credentials
from proxy.core.call import Authorised
from storage.errors import LedgerError
from storage.store import Store
from storage.tables.records import WARM_UP
from storage.tables.reports import Facts

log = logging.getLogger(__name__)

_RECENT_CALLS = 20
_NOTE_CHARACTERS = 20_000
_CALL_FACTS = (
    "id", "trace_id", "upstream", "resolved_model", "outcome", "seconds", "input_tokens",
    "cached_tokens", "output_tokens", "digests", "retrievals",
)  # fmt: skip


class EvalSaver:
    def __init__(self, store: Store, flush_calls: Callable[[], None]) -> None:
        """`flush_calls` writes the records of the calls that have just ended."""
        self._store = store
        self._flush_calls = flush_calls

    def save(
        self,
        call: Authorised,
        note: str,
        request: ModelRequest,
        sent: Sequence[Message],
        conversation: str = "",
        session_history: Sequence[Message] | None = None,
    ) -> str:
        """Returns what to tell the user. A call to an agent has no `conversation`.

        `request` is without earlier commands. `sent` has them, and so tells two equal notes apart.
        `session_history` is the agent's, where that holds the turns and the request does not.
        """
        caller, upstream = call.caller.name, call.ask.upstream
        # An agent's own results are granted to the caller of its name.
        owners = [caller] if session_history is None else [caller, upstream]
        try:
            record = self._record(call, note, request, sent, conversation, len(session_history or ()))
            messages = _before_the_command(request.messages, session_history)
            transcript = Transcript(self._store, messages, conversation, owners, partial(_keyless, call))
            record |= transcript.summary(self._store.evals.artifacts_seen_in(conversation))
            self._store.evals.add(record, transcript.whole())
        except (LedgerError, OSError) as error:
            log.warning("an eval was not saved: %s", error)
            return "The eval was NOT saved: Toolweir's ledger is failing. See /readyz, then send it again."
        cut = f" The note was cut to {_NOTE_CHARACTERS:,} characters." * (len(note) > _NOTE_CHARACTERS)
        return f"Saved as {record['id']}.{cut} See it with `toolweir evals show {record['id']}`."

    def _record(
        self,
        call: Authorised,
        note: str,
        request: ModelRequest,
        sent: Sequence[Message],
        conversation: str,
        fetched_messages: int,
    ) -> Facts:
        caller, upstream, mask = call.caller.name, call.ask.upstream, call.keyless
        session = mask(call.session)
        among = {"conversation": conversation} if conversation else {"session": session, "upstream": upstream}
        calls = self._recent_calls(among | {"caller": caller})
        # An agent holds the history itself, so only the last real call tells a later note from a retry.
        moment = str(calls[-1]["id"]) if calls and not conversation else ""
        # A retry that gets the agent's turns must not be taken for the try that did not.
        moment += f"+{fetched_messages}" if fetched_messages else ""
        # Where the server holds the history, only the rest of the body says which conversation this is.
        held = [] if request.allows_hidden_rounds else [call.body.plain or b""]
        return {
            "id": "eval_" + key(Dialogue(caller, sent).prompt, upstream, session, moment, *held).hex()[:16],
            "created": call.started,
            "note": _keyless(call, note)[:_NOTE_CHARACTERS],
            "caller": caller,
            "upstream": upstream,
            "conversation": conversation if calls else "",
            "session": session,
            "model": mask(call.ask.model),
            "tier": call.ask.alias.name if call.ask.alias else "",
            "resolved_model": mask(call.model),
            "trace_id": call.trace.trace_id,
            "calls": calls,
        }

    def _recent_calls(self, equal: dict[str, str]) -> list[Facts]:
        if not all(equal.values()):
            return []
        self._flush_calls()
        rows = self._store.reports.calls(5 * _RECENT_CALLS, equal)
        sent = [row for row in rows if row["rounds"] and row["operation"] != WARM_UP]
        return [{name: row[name] for name in _CALL_FACTS} for row in reversed(sent[:_RECENT_CALLS])]


def _before_the_command(messages: Sequence[Message], session: Sequence[Message] | None) -> list[Message]:
    """Some dialects list the system text last."""
    if session:
        return [*(each for each in messages if each.role is Role.SYSTEM), *session]
    command = max(index for index, message in enumerate(messages) if command_in(message))
    return [*(each for each in messages[command:] if each.role is Role.SYSTEM), *messages[:command]]


def _keyless(call: Authorised, text: str) -> str:
    return credentials.masked(call.keyless(text), *call.policy.keys)
