"""Hidden rounds: answering our tools' calls unseen by the client, and putting them back later."""

import time
from collections.abc import Mapping
from dataclasses import replace

from interceptors.conversation.ancestry import Ancestry
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.lazy_tools import LazyTools
from interceptors.conversation.results import results_in
from interceptors.conversation.shown import Result, Revision
from interceptors.dialects.base import Reply, ToolCall
from interceptors.dialects.reading import as_objects
from interceptors.dialects.request import ModelRequest, is_signed
from interceptors.outputs.tally import Interval, PrefixBreak, Retrieval, Tally
from interceptors.retrieval.tools import Answer, Retriever
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.keys import key
from interceptors.wire.tool_names import READ, REPLY_CHARACTERS, SEARCH, is_retrieval_tool
from storage.store import Store
from storage.tables.turns import KEY_BYTES, Rounds, Turn, quoted_in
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


class PastRounds:
    """Those behind the history's replies. They need the tools that they call, and their own dialect."""

    def __init__(self, request: ModelRequest, dialogue: Dialogue, tally: Tally) -> None:
        self._request = request
        self._replies = dialogue.replies
        self._tally = tally
        self._all: dict[bytes, Rounds] = {}
        self._usable: dict[bytes, Rounds] = {}
        self._opened: dict[bytes, tuple[ModelRequest, list[Result]]] = {}
        self._stale: set[bytes] = set()

    @property
    def keys(self) -> bytes:
        return b"".join(self._all)

    @property
    def artifact_ids(self) -> set[str]:
        return {each for rounds in self._all.values() for each in quoted_in(rounds)}

    def stored_outside(self, conversation: str) -> dict[bytes, Rounds]:
        """Those that an earlier release, a twin or an earlier session of this conversation stored."""
        return {name: rounds for name, rounds in self._all.items() if rounds.conversation != conversation}

    def load(self, ancestry: Ancestry, store: Store, dialect: str, lazy: LazyTools | None) -> None:
        found = store.rounds.get(ancestry.round_keys) | dict(ancestry.unsaved_rounds)
        self._all = {key: found[key] for key in ancestry.round_keys if key in found}
        if len(self._all) < len(ancestry.round_keys):
            self._tally.note_break(
                PrefixBreak.LEDGER_FAILED if store.ledger.has_gaps else PrefixBreak.ROUNDS_LOST
            )
        self._usable = self._usable_in(dialect, has_tools=bool(self._request.tool_names))
        for rounds in self._usable.values():
            delivered = self._replies[rounds.depth].message.text
            self._tally.prompt.tool_output += max(len(rounds.entries) - len(to_bytes(delivered)), 0)
            if lazy:  # A tool stays loaded for as long as the round that loaded it is in the history.
                lazy.admit(exact_json.load(rounds.loaded_tools))

    def revised(self, revisions: Mapping[str, Revision]) -> list[Result]:
        """Gives the answers in them the revisions that earlier turns made, and returns those answers."""
        names = {place.partition(":")[0] for place in revisions if ":" in place}
        found = [each for name in self._usable if name.hex() in names for each in self._answers_in(name)]
        for result in found:
            result.revision = revisions.get(result.place)
        return found

    def answers(self) -> list[Result]:
        """Of our retrieval tools. A tool's definition must stay for as long as the tool is loaded."""
        return [each for name in self._usable for each in self._answers_in(name)]

    def put_back(self, upstream: str) -> None:
        for name, rounds in self._usable.items():
            entries = (
                self._opened[name][0].entries if name in self._opened else exact_json.items(rounds.entries)
            )
            is_as_written = rounds.upstream == upstream and name not in self._stale
            if entries := entries if is_as_written else self._request.portable(entries):
                self._request.restore(self._replies[rounds.depth].index, entries)

    def drop_stale_thinking(self) -> bool:
        """A client takes signed thinking out of its history once it has changed what that was bound to."""
        known = len(self._stale)
        for name, rounds in self._usable.items():
            was_signed = any(map(is_signed, as_objects(exact_json.peek(rounds.entries))))
            if was_signed and not self._request.is_signed_at(self._replies[rounds.depth].index):
                self._stale.add(name)
        return len(self._stale) > known

    def differ_from(self, parent: Turn | None, now: Turn) -> bool:
        """Whether the same upstream had other rounds in its last prompt."""
        if parent is None or parent.upstream != now.upstream:
            return False
        return self._usable != self._usable_in(parent.dialect, has_tools=parent.had_tools)

    def _usable_in(self, dialect: str, *, has_tools: bool) -> dict[bytes, Rounds]:
        return {name: each for name, each in self._all.items() if has_tools and each.dialect == dialect}

    def _answers_in(self, name: bytes) -> list[Result]:
        if name not in self._opened:
            rounds = self._usable[name]
            holder, index = self._request.of_entries(rounds.entries), self._replies[rounds.depth].index
            answers = [
                replace(each, place=f"{name.hex()}:{each.place}", message=index, answered=True)
                for each in results_in(holder, "")
                if is_retrieval_tool(each.call.name)
            ]
            self._opened[name] = holder, answers
        return self._opened[name][1]


class NewRounds:
    """Those of the reply that is being made."""

    def __init__(self, request: ModelRequest, retriever: Retriever, tally: Tally) -> None:
        self.count = 0
        self._request = request
        self._retriever = retriever
        self._tally = tally
        self._entries: list[bytes] = []
        self._calls = 0
        self._seconds = 0.0
        self._room = MAX_CHARACTERS
        self._refused = False

    @property
    def size(self) -> int:
        return sum(map(len, self._entries))

    def entries_through(self, reply: Reply) -> list[bytes]:
        """The rounds and their last reply, much as the next request will have them."""
        return self._entries or self._request.portable(self._request.encode_round(reply, ()))

    def answer(self, reply: Reply, lazy: LazyTools | None, room: int | None) -> bool:
        """True if the model only called us, so that the request now holds the next round.

        `room` is the most characters that the window can still take, if that is known.
        """
        if room is not None:  # The first read is answered in any case, since our estimate may be wrong.
            self._room = min(self._room, room if self.count else max(room, _SMALLEST_REPLY))
        another_round = bool(reply.hidden_calls) and not reply.client_calls
        if another_round and self._refused:
            raise ProxyError(
                502,
                "retrieval_limit",
                "The model kept calling Toolweir's own tools, or ones that don't exist, past the limit for "
                "one reply. Ask a narrower question.",
                retryable=False,
            )
        if reply.hidden_calls or self.count:
            answers = [self._answer(call, lazy) for call in reply.hidden_calls]
            self._entries = [*self._entries, *self._request.encode_round(reply, answers)]
            self.count += 1
        if another_round:
            self._request.continue_with(self._entries)
            self._request.follow(reply)
            if lazy:
                lazy.admit(lazy.newly_loaded)
        return another_round

    def make_portable(self) -> None:
        """For when the reply is finished by another upstream."""
        self._entries = self._request.portable(self._entries)
        self._request.continue_with(self._entries)

    def stored(self, turn: Turn, depth: int, lazy: LazyTools | None) -> dict[bytes, Rounds]:
        """Keyed by content, so that twins whose model did the same need not be told apart."""
        if not self._entries:
            return {}
        entries = exact_json.join_items(self._entries)
        loaded = exact_json.dump(sorted(lazy.newly_loaded) if lazy else [])
        rounds = Rounds(turn.conversation, depth, turn.upstream, turn.dialect, entries, loaded)
        return {key(turn.prompt, turn.upstream, turn.dialect, entries)[:KEY_BYTES]: rounds}

    def _answer(self, call: ToolCall, lazy: LazyTools | None) -> str:
        self._calls += 1
        if lazy and not is_retrieval_tool(call.name):
            self._refused = self._refused or self._calls > MAX_CALLS or self.count >= MAX_ROUNDS
            loaded = lazy.answer(call)
            self._tally.retrieved_bytes += len(to_bytes(call.arguments + loaded))
            return loaded
        spent = self._calls > MAX_CALLS or self._room < _SMALLEST_REPLY or self._seconds > MAX_SECONDS
        started = time.time()
        if spent or self.count >= MAX_ROUNDS:
            self._refused = True
            answer = Answer(_NO_MORE_READS, "capped")
        else:
            answer = self._retriever.answer(call, min(self._room, REPLY_CHARACTERS))
        interval = Interval(started, time.time())
        self._seconds += max(interval.ended - started, 0)
        self._room -= len(answer.text)
        tool = SEARCH if call.name.endswith(SEARCH) else READ
        self._tally.retrievals.append(Retrieval(tool, call.id, answer.outcome, answer.artifact_id, interval))
        self._tally.retrieved_bytes += len(to_bytes(call.arguments + answer.text))
        return answer.text
