"""Joins calls into conversations and turns. Hermes names neither, but each request quotes the last reply."""

import contextlib
import time

from interceptors.dialects.base import Reply
from interceptors.wire.keys import key
from proxy.core.call import SESSION_HEADER, Call
from storage.errors import LedgerError
from storage.recent import Recent
from storage.tables.calls import Calls
from storage.tables.records import Thread

# More than are ever under way. The ledger has the others.
_REMEMBERED_REPLIES = 8192
_KEY_BYTES = 12
# The Hermes plugin names a turn's trace but exports no span, so the root and the sampling are ours.
_PLUGIN_STATE = "toolweir=root"


class Conversations:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._threads: Recent[bytes, Thread] = Recent(_REMEMBERED_REPLIES)

    def join(self, call: Call) -> None:
        """This may read the ledger, so it blocks."""
        assert call.turn is not None
        if reply := call.turn.last_reply:
            call.previous = self._threads.get(reply[:_KEY_BYTES])
            with contextlib.suppress(LedgerError):
                call.previous = call.previous or self._calls.thread_after(reply[:_KEY_BYTES])
        previous, trace = call.previous, call.trace
        if session := call.request.headers.get(SESSION_HEADER):
            call.conversation = "conv_" + key(call.caller_name, session).hex()[:16]
        else:
            call.conversation = previous.conversation if previous else f"conv_{trace.span_id}"
        if call.request.headers.get("tracestate") == _PLUGIN_STATE:
            trace.parent_id, trace.caller_sampled = "", None
        if previous and not call.turn.opens_turn and trace.caller_sampled is None:
            trace.trace_id, trace.parent_id = previous.trace_id, previous.root_span

    def note_reply(self, call: Call, reply: Reply) -> None:
        if call.turn is None or not call.conversation or reply.failed:
            return
        prompt, first, trace = call.turn.tally.prompt, call.rounds[0].reply, call.trace
        call.thread = Thread(
            call.conversation,
            trace.trace_id,
            trace.parent_id or trace.span_id,
            call.turn.key_of(reply)[:_KEY_BYTES],
            time.time(),
            prompt.total,
            prompt.tool_output,
            first.usage.input if first else 0,
        )
        self._threads.put(call.thread.reply, call.thread)
