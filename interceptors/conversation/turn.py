"""One request to a model, from its rewriting to its delivered reply.

`rewrite`, `settle` and `bind` use storage, so they block.
"""

from itertools import takewhile

from interceptors.conversation.dialogue import Dialogue, reply_key
from interceptors.conversation.offer import ToolOffer
from interceptors.conversation.rounds import HiddenRounds
from interceptors.dialects.base import Message, ModelRequest, Reply, ReplyOptions, Role
from interceptors.outputs.pinning import ResultPinner
from interceptors.outputs.tally import Prompt, Tally
from interceptors.policy.outputs import OutputSettings
from interceptors.policy.patterns import Patterns
from interceptors.retrieval.tools import Retriever
from storage.store import Store


class Turn:
    def __init__(
        self,
        request: ModelRequest,
        caller: str,
        settings: OutputSettings,
        store: Store,
        lazy_keep: Patterns | None = None,
    ) -> None:
        """`lazy_keep` names the tools that stay whole. With None, all do."""
        self._lazy_keep = lazy_keep
        self.request = request
        self.tally = Tally(_measure(request))
        self.history = Dialogue(caller, request.messages)
        self._offer = ToolOffer(request, self.history, store.pins, self.tally)
        self._results = ResultPinner(request, caller, settings, store, self.tally)
        retriever = Retriever(store.artifacts, caller, self._results.revive, self._results.wrappers)
        self._rounds = HiddenRounds(request, self.history, store.pins, retriever, self.tally)
        self._settings = settings
        self._pins = store.pins

    @property
    def last_reply(self) -> bytes | None:
        """The key of the reply that this request continues from."""
        return next(reversed(self.history.replies.values()), None)

    @property
    def opens_turn(self) -> bool:
        """The user has spoken, and no tool's result has come since the last reply."""
        since = takewhile(lambda message: message.role is not Role.ASSISTANT, reversed(self.request.messages))
        return not any(message.results for message in since)

    def key_of(self, reply: Reply) -> bytes:
        return reply_key(self.history.tip, Message(Role.ASSISTANT, reply.delivered_text, reply.client_calls))

    def rewrite(self) -> None:
        # In one query, since each may be a trip to a server.
        pinned = self._pins.get([*self._offer.keys, *self._results.keys, *self._rounds.keys])
        self._offer.decide(self._settings.mode, self._lazy_keep, pinned)
        self._results.apply(self._offer.retrieval, pinned)
        self._rounds.put_back(self._offer.lazy, pinned)

    def reply_options(self, max_bytes: int) -> ReplyOptions:
        lazy = self._offer.lazy
        client_tools = lazy.usable if lazy else frozenset(self.request.tool_names or ())
        return ReplyOptions(
            max_bytes, self._offer.hidden_tools, client_tools, self._rounds.regenerating, bool(lazy)
        )

    def must_settle(self, reply: Reply) -> bool:
        """False for most replies, which then cost no storage work."""
        return not reply.failed and bool(reply.hidden_calls or self._rounds.must_commit)

    def settle(self, reply: Reply) -> bool:
        """Answer the reply's hidden calls. True if the request now holds another round to send."""
        if self._rounds.answer(reply):
            return True
        self._rounds.commit(self.key_of(reply))
        return False

    @property
    def unbound_tools(self) -> bytes | None:
        """For a new conversation, the decision that `bind` pins."""
        return self._offer.unbound

    def bind(self, reply: Reply | None = None) -> None:
        """Pin a new conversation's tools: to its opening, and to its first reply when that is whole."""
        self._offer.bind(self.history.tip, *([self.key_of(reply)] if reply and not reply.failed else []))


def _measure(request: ModelRequest) -> Prompt:
    prompt = Prompt(schemas=sum(request.tool_sizes))
    for message in request.messages:
        if message.role is Role.SYSTEM:
            prompt.system += message.size
        else:
            prompt.dialogue += message.size
        for result in message.results:
            prompt.tool_output += result.size
        prompt.has_attachments |= bool(message.attachments)
    prompt.unshortened = prompt.total
    return prompt
