"""Targets for the model dialects: what a client sends, and what a server answers.

An input's first byte chooses the dialect and the options.
"""

import json
from dataclasses import replace
from types import SimpleNamespace

from interceptors.conversation.dialogue import Dialogue
from interceptors.dialects import dialect_for
from interceptors.dialects.base import ReplyOptions, Role, ToolDefinition
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import read_payload
from tests.fuzz.target import Target
from tests.fuzz.wire import in_chunks
from tests.support.apis import APIS, TOOLS, Step

HIDDEN = frozenset(["artifact_read"])
ROUND_BREAK = b"\0"
STREAMED, WITH_HIDDEN_TOOLS, HIDING_OTHERS = 4, 8, 16

_APIS = [api(SimpleNamespace(routes={})) for api in APIS]
_OURS, _THEIRS = ("artifact_read", {"id": "art_0"}), ("terminal", {"command": "ls"})
_OPTIONAL_FIELDS = {
    "store": False, "n": 1, "stream": True, "stream_options": {"include_usage": True}, "max_tokens": 9,
    "thinking": {"budget_tokens": 5}, "options": {"num_predict": 9}, "previous_response_id": None,
}  # fmt: skip


def _dialect(choice):
    return dialect_for("POST", _APIS[choice % 4].path)


def _request(choice):
    api = _APIS[choice % 4]
    history = [api.user("Import it."), *api.tool_turn(1, "done"), *api.tool_turn(2, "failed")]
    return json.dumps(api.body(history) | _OPTIONAL_FIELDS).encode()


def _round(choice, step):
    whole, events = _APIS[choice % 4].reply({"messages": []}, step, 100)
    return b"".join(events) if choice & STREAMED else json.dumps(whole).encode()


def _read(choice, rounds, chunk_size=2**20):
    """What the client gets, and each round's reply. It gets None if a round is refused."""
    hidden = HIDDEN if choice & WITH_HIDDEN_TOOLS else frozenset()
    options = ReplyOptions(2**20, hidden, TOOLS, hide_others=bool(hidden and choice & HIDING_OTHERS))
    reader = _dialect(choice).reply_reader(options, streamed=bool(choice & STREAMED))
    sent, replies = [], []
    try:
        for body in [*rounds, b""]:
            sent += map(reader.feed, in_chunks(body, chunk_size))
            replies.append(reply := reader.end_round())
            if reply.failed or reply.client_calls or not reply.hidden_calls:
                return b"".join([*sent, reader.close()]), replies
            sent.append(reader.next_round())
    except ProxyError:
        return None, replies
    raise AssertionError("an empty round asked for another")


def _carry_on(dialect, request, replies):
    """Adds hidden rounds to a request, and puts them back in place of each earlier reply."""
    entries = []
    for reply in replies:
        entries += request.encode_round(reply, ["text"] * len(reply.hidden_calls))
    request.continue_with(request.portable(entries))
    for index, message in enumerate(request.messages):
        if message.role is Role.ASSISTANT and entries:
            request.restore(index, entries)
    assert len(dialect.parse_request(exact_json.members(request.edited_body())).messages) >= bool(entries)


def _results(request):
    return [result for message in request.messages for result in message.results if result.text]


def check_request(data):
    """Once a request has been read, every edit works on it, and changes only what it names."""
    choice = data[0] if data else 0
    dialect, fields = _dialect(choice), read_payload(data[1:]).fields
    try:
        request = dialect.parse_request(fields)
    except ValueError:
        return
    assert request.edited_body() is None
    halfway = replace(request.history.first(len(data) % 5), entries=request.history.entries)
    resumed = dialect.parse_request(fields, halfway)
    assert Dialogue("caller", resumed.messages).prompt == Dialogue("caller", request.messages).prompt
    assert request.own_reply("text").body

    for number, result in enumerate(_results(request)):
        request.replace_result(result, f"digest {number}")
    if request.tool_names:
        request.replace_tools({tool.name: tool for tool in request.tools})
        request.add_tools([ToolDefinition("added", "", {})])
    edited = exact_json.members(request.edited_body() or data[1:]) if fields else {}
    assert list(edited) == list(fields)
    assert {name for name in fields if edited[name] != fields[name]} <= {"messages", "input", "tools"}
    again = dialect.parse_request(edited)
    assert [result.text for result in _results(again)] == [
        f"digest {n}" for n in range(len(_results(request)))
    ]
    assert not request.tool_names or again.tool_names[-1] == "added"

    if request.max_tokens:
        request.lift_output_cap()
    choice = choice % 4 + WITH_HIDDEN_TOOLS
    _carry_on(dialect, request, _read(choice, [_round(choice, Step("So.", [_OURS, _THEIRS]))])[1])


def check_replies(data):
    """Only ProxyError refuses a reply, where it is cut is no matter, and its rounds can be put back."""
    choice, rounds = data[0] if data else 0, data[1:].split(ROUND_BREAK)
    sent, replies = _read(choice, rounds)
    if b"\r" not in data:  # where an event ends between CR and LF depends on the cut
        assert _read(choice, rounds, 5 + len(data) % 90)[0] == sent
    if sent is None:
        return
    if not choice & (STREAMED | WITH_HIDDEN_TOOLS):
        assert sent == rounds[0]
    for reply in replies:
        assert choice & HIDING_OTHERS or {call.name for call in reply.hidden_calls} <= HIDDEN
        assert all(type(value) is str for call in reply.client_calls for value in (call.id, call.name))
    if not replies[-1].failed:
        dialect = _dialect(choice)
        _carry_on(dialect, dialect.parse_request(exact_json.members(_request(choice))), replies)


def _replies():
    scripts = [
        [Step("Done.")],
        [Step("Let me look.", [_OURS]), Step("Found it.", [_THEIRS])],
        [Step("", [_OURS, _THEIRS])],
    ]
    return [
        bytes([choice]) + ROUND_BREAK.join(_round(choice, step) for step in script)
        for choice in range(16)
        for script in (scripts if choice & WITH_HIDDEN_TOOLS else scripts[:1])
    ]


REQUESTS = Target(check_request, lambda: [bytes([choice]) + _request(choice) for choice in range(4)])
REPLIES = Target(check_replies, _replies)
