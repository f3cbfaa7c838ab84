"""Lets a client go on by id from a reply that had hidden rounds. This uses storage, so it blocks.

The server holds each round under an id of its own, and a stream has shown the client only the first. The last
round may also end in a call of ours, whose answer the server has yet to get. A link, stored among the rounds,
has the last id and those answers.
"""

from collections.abc import Mapping

from interceptors.dialects.base import Reply
from interceptors.dialects.request import ModelRequest
from interceptors.wire import exact_json
from interceptors.wire.keys import key
from storage.store import Store
from storage.tables.turns import KEY_BYTES, Rounds


def link(
    request: ModelRequest, reply: Reply, own: Mapping[bytes, Rounds], caller: str
) -> dict[bytes, Rounds]:
    """`own` has the hidden rounds behind the reply, if there are any."""
    known_as = reply.delivered_id or reply.id
    if not (own and request.may_be_continued_by_id and (reply.hidden_calls or known_as != reply.id)):
        return {}
    [rounds] = own.values()
    entries = exact_json.items(rounds.entries)
    unsent = entries[len(entries) - len(reply.hidden_calls) :]
    linked = exact_json.join_items([exact_json.dump(reply.id), *unsent])
    return {_key(caller, known_as): rounds._replace(entries=linked)}


def go_on(request: ModelRequest, store: Store, caller: str) -> None:
    if request.earlier_reply and (linked := store.rounds.one(_key(caller, request.earlier_reply))):
        last_id, *unsent = exact_json.items(linked.entries)
        request.go_on_after(exact_json.load(last_id), unsent)


def _key(caller: str, reply_id: str) -> bytes:
    return key("link", caller, reply_id)[:KEY_BYTES]
