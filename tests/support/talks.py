"""A client's conversations, sent through `Conversation` as the model relay sends them, with no server."""

import json
import sqlite3
from dataclasses import dataclass, field
from unittest.mock import patch

from interceptors.conversation.conversation import Conversation
from interceptors.conversation.dialogue import Origin
from interceptors.conversation.fitting import Destination
from interceptors.conversation.memory import Memory
from interceptors.dialects import dialect_for
from interceptors.policy.model import Policy
from interceptors.policy.outputs import OutputSettings
from interceptors.policy.upstreams import Upstream
from interceptors.wire import exact_json
from storage.backends import sqlite
from tests.support.chat import TERMINAL, big_log, call, lines_of, read_call, result_of, user

DIALECT = dialect_for("POST", "/v1/chat/completions")
POLICY = Policy(
    {"local": Upstream.parse("local", "http://127.0.0.1:1")},
    outputs=OutputSettings(threshold=1500, budget=1000),
)
LOGS = [lines_of(big_log(seed), 470, 530) for seed in range(2)]
"""Just large enough for a digest."""

SAYS_DONE = {"role": "assistant", "content": "Done."}
RUNS_MAKE = {"role": "assistant", "content": None, "tool_calls": [call("terminal", "call_0", command="make")]}


def reads(log, thought):
    """A hidden round, from a server that numbers its calls afresh in each reply."""
    made = read_call(log, 20, 20, "call_0")
    return {"role": "assistant", "content": None, "reasoning_content": thought, "tool_calls": [made]}


@dataclass
class Exchange:
    """One request, and its reply."""

    said: str
    """The user's words, or the result of the last reply's call."""
    reply: dict
    """As the client got it."""
    prompt: list
    """The tools, and then the messages, of the first round."""
    seen: list
    """The same for the last round, and what the model wrote in it."""
    breaks: list
    conversation: str
    batches: list


@dataclass
class Talk:
    caller: str = "ann"
    session: str = ""
    system: str = "Be careful."
    window: int | None = None
    exchanges: list = field(default_factory=list)

    def say(self, store, said, *rounds):
        """`rounds` are what the model writes, of which only the last is for the client."""
        body = json.dumps({"model": "m", "messages": self._history(said), "tools": [TERMINAL]}).encode()
        request = DIALECT.parse_request(exact_json.members(body), None)
        origin = Origin(self.caller, self.session)
        destination = Destination("local", "m", DIALECT.name, self.window)
        conversation = Conversation(request, origin, destination, POLICY, Memory(store))
        conversation.rewrite()
        conversation.fit()
        if conversation.has_decided:
            conversation.commit(None, "", "")
        reader, prompts = DIALECT.reply_reader(conversation.reply_options(2**20), streamed=False), []
        for message in rounds or [SAYS_DONE]:
            sent = json.loads(request.edited_body() or body)
            prompts.append([sent["tools"], *sent["messages"]])
            reader.feed(json.dumps({"choices": [{"message": message}]}).encode())
            if conversation.take_round(reply := reader.end_round()):
                reader.next_round()
        conversation.commit(reply, "", "")
        delivered = json.loads(reader.close())["choices"][0]["message"]
        delivered.pop("reasoning_content", None)
        seen, tally = [*prompts[-1], message], conversation.tally
        self.exchanges.append(
            Exchange(said, delivered, prompts[0], seen, tally.prefix_breaks, conversation.id, tally.batches)
        )
        return self.exchanges[-1]

    def _history(self, said):
        messages = [{"role": "system", "content": self.system}]
        for text, reply in [*((each.said, each.reply) for each in self.exchanges), (said, None)]:
            waiting = messages[-1].get("tool_calls")
            messages += [result_of(waiting[0], text) if waiting else user(text), *([reply] if reply else [])]
        return messages


def results_in(prompt):
    return [each["content"] for each in prompt[1:] if each["role"] == "tool"]


def extends(prompt, earlier):
    return prompt[: len(earlier)] == earlier


def impatient():
    """For as long as stores are open, so that a write to a locked ledger fails at once."""
    return patch.object(sqlite, "_LOCK_WAIT_SECONDS", 0)


def unreachable(_data):
    """Like `locked_ledger`, but reads fail too."""
    return patch.object(
        sqlite._ConnectionHolder, "open", side_effect=sqlite3.OperationalError("disk I/O error")
    )
