"""Takes a history through the real decisions, as the model relay does, with a recorded reply for a model."""

from collections import Counter
from collections.abc import Collection, Sequence

from interceptors.conversation.conversation import Conversation
from interceptors.conversation.dialogue import Origin
from interceptors.conversation.estimates import Scale
from interceptors.conversation.fitting import Destination
from interceptors.conversation.memory import Memory
from interceptors.dialects.base import History, Message, Reply, Usage
from interceptors.dialects.chat.request import ChatRequest
from interceptors.policy.model import LOCAL_USER, Policy
from interceptors.wire import exact_json
from proxy.cli.audit.agent import Entry, Prompt
from storage.store import Store


class Relay:
    def __init__(self, store: Store, policy: Policy, window: int, tools: Collection[str]) -> None:
        self.totals: Counter[str] = Counter()
        self._memory, self._policy = Memory(store), policy
        self._origin = Origin(LOCAL_USER.name, compacts_by_usage=True)
        self._destination = Destination(next(iter(policy.upstreams)), "", "chat_completions", window)
        listed = [{"type": "function", "function": {"name": name}} for name in sorted(tools)]
        self._tools = exact_json.dump(listed)
        self._known = History()
        self._forms: dict[bytes, Entry] = {}

    def prompt_for(self, history: Sequence[Entry]) -> Prompt:
        sent, known = [entry.raw for entry in history], self._known
        if sent[: len(known.entries)] != known.entries:
            known = History()
        request = ChatRequest(
            {"tools": self._tools}, History(sent, known.messages, known.spans, known.replacements)
        )
        self._conversation = conversation = Conversation(
            request, self._origin, self._destination, self._policy, self._memory
        )
        conversation.rewrite()
        conversation.fit()
        self._known = request.history
        forms, shown = self._forms | {entry.raw: entry for entry in history}, request.entries
        self._forms = {raw: forms.get(raw) or Entry.of(raw) for raw in shown}
        added = conversation.tally.prompt.schemas - sum(request.tool_sizes)
        return Prompt([self._forms[raw] for raw in shown], added)

    def answer(self, reply: Message) -> None:
        """Ends the turn of the last prompt. One that overflowed before it saved nothing, and cost nothing."""
        conversation, scale = self._conversation, Scale()
        conversation.commit(Reply(Usage(), client_calls=reply.calls, delivered_text=reply.text), "", "")
        tally = conversation.tally
        self.totals.update(
            kept_out_tokens=scale.of_tool_output(tally.kept_out_bytes),
            injected_tokens=scale.of_text(tally.injected_bytes),
            batch_tokens=sum(batch.prefill_tokens for batch in tally.batches),
            batches=len(tally.batches),
        )
