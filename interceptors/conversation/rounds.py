"""Hidden rounds: answering our tools' calls unseen by the client, and putting them back later."""

import time
from collections.abc import Mapping

from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.lazy_tools import LazyTools
from interceptors.dialects.base import ModelRequest, Reply, ToolCall
from interceptors.outputs.tally import Interval, Retrieval, Tally
from interceptors.retrieval.tools import REPLY_CHARACTERS, Answer, Retriever
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.keys import key, key_of_keys
from interceptors.wire.tool_names import READ, SEARCH
from storage.tables.pins import Pin, Pins
from storage.text import to_bytes

MAX_ROUNDS = 8
MAX_CALLS = 32
MAX_SECONDS = 10
# About what Hermes itself lets one result hold. A local model needs minutes to read that much.
MAX_CHARACTERS = 100_000
# With less room than this, a reply would be all heading.
_SMALLEST_REPLY = 2000
_NO_MORE_READS = (
    "[toolweir] There are no more reads in this turn. Do not call this tool again now: "
    "go on with what you have."
)


class HiddenRounds:
    def __init__(
        self, request: ModelRequest, history: Dialogue, pins: Pins, retriever: Retriever, tally: Tally
    ) -> None:
        self.regenerating = False
        """An earlier reply to this very history had hidden rounds, which the new one must not inherit."""
        self._lazy: LazyTools | None = None
        self._request = request
        self._history = history
        self._pins = pins
        self._retriever = retriever
        self._tally = tally
        self._entries: list[bytes] = []
        self._sources: set[str] = set()
        self._rounds = 0
        self._calls = 0
        self._seconds = 0.0
        self._room = MAX_CHARACTERS
        self._refused = False

    @property
    def must_commit(self) -> bool:
        return bool(self._rounds) or self.regenerating

    @property
    def keys(self) -> list[bytes]:
        rounds = [key_of_keys("rounds", reply) for reply in self._history.replies.values()]
        return [*rounds, self._marker()] if rounds else []

    def put_back(self, lazy: LazyTools | None, found: Mapping[bytes, bytes]) -> None:
        self._lazy = lazy
        if lazy:  # a tool stays loaded for as long as the round that loaded it is in the history
            loads = self._pins.get([key_of_keys("loaded", reply) for reply in self._history.replies.values()])
            lazy.admit(name for names in loads.values() for name in exact_json.load(names))
        self.regenerating = bool(found) and self._marker() in found
        for index, rounds in zip(self._history.replies, self.keys, strict=False):
            if rounds in found and (entries := exact_json.items(found[rounds])):
                self._request.restore(index, entries)
                delivered = len(to_bytes(self._request.messages[index].text))
                self._tally.prompt.tool_output += max(sum(map(len, entries)) - delivered, 0)

    def answer(self, reply: Reply) -> bool:
        """True if the model only called us, so that the request now holds the next round."""
        another_round = bool(reply.hidden_calls) and not reply.client_calls
        if another_round and self._refused:
            raise ProxyError(
                502,
                "retrieval_limit",
                "The model kept calling Toolweir's own tools, or ones that don't exist, past the limit for "
                "one reply. Ask a narrower question.",
                retryable=False,
            )
        if reply.hidden_calls or self._rounds:
            entries = self._request.encode_round(reply, [self._answer(call) for call in reply.hidden_calls])
            self._entries += entries
            self._rounds += 1
            if another_round:
                self._request.append(entries)
            if another_round and self._lazy:
                self._lazy.admit(self._lazy.newly_loaded)
        return another_round

    def commit(self, reply: bytes) -> None:
        """Keep the rounds under the key of the reply that the client is about to get."""
        if self.must_commit:
            rounds = Pin(key("rounds", reply), exact_json.join_items(self._entries), sorted(self._sources))
            loaded = (
                [Pin(key("loaded", reply), exact_json.dump(sorted(self._lazy.newly_loaded)))]
                if self._lazy
                else []
            )
            self._pins.replace([rounds, *loaded, Pin(self._marker(), b"")])

    def _marker(self) -> bytes:
        return key_of_keys("had rounds", self._history.tip)

    def _answer(self, call: ToolCall) -> str:
        self._calls += 1
        if self._lazy and call.name not in (READ, SEARCH):
            self._refused = self._refused or self._calls > MAX_CALLS or self._rounds >= MAX_ROUNDS
            return self._lazy.answer(call)
        spent = self._calls > MAX_CALLS or self._room < _SMALLEST_REPLY or self._seconds > MAX_SECONDS
        started = time.time()
        if spent or self._rounds >= MAX_ROUNDS:
            self._refused = True
            answer = Answer(_NO_MORE_READS, "capped")
        else:
            answer = self._retriever.answer(call, min(self._room, REPLY_CHARACTERS))
        interval = Interval(started, time.time())
        self._seconds += max(interval.ended - started, 0)
        self._sources.update(filter(None, [answer.artifact_id]))
        self._room -= len(answer.text)
        self._tally.retrievals.append(
            Retrieval(call.name, call.id, answer.outcome, answer.artifact_id, interval)
        )
        self._tally.retrieved_bytes += len(to_bytes(call.arguments + answer.text))
        return answer.text
