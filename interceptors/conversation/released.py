"""Takes up a conversation that began on a ledger of schema 2, which had pins in place of turns.

The keys here are that schema's. Once the conversation has a turn of its own, they are not read again.
"""

from collections.abc import Sequence

from interceptors.conversation.ancestry import Ancestry
from interceptors.conversation.dialogue import Origin
from interceptors.conversation.offer import NO_OFFER
from interceptors.dialects.base import Message, Role
from interceptors.dialects.request import ModelRequest
from interceptors.wire import exact_json
from interceptors.wire.keys import key
from storage.tables.released import Released
from storage.tables.turns import KEY_BYTES, Rounds, Turn


class _Keys:
    """Each is filed under the number of messages that it accounts for."""

    def __init__(self, caller: str, messages: Sequence[Message]) -> None:
        self.prompts: dict[int, bytes] = {}
        self.replies: dict[int, bytes] = {}
        chain = key("history", caller)
        for index, message in enumerate(messages):
            if message.role is Role.ASSISTANT:
                ids = [call.id for call in message.calls]
                reply = key(chain, "calls", *ids) if any(ids) else key(chain, "text", message.spoken)
                self.prompts[index], self.replies[index + 1] = chain, reply
                chain = key(reply, message.spoken, *(call.name for call in message.calls))
            elif message.role is not Role.SYSTEM:
                results = (part for result in message.results for part in (result.call_id, result.sha256))
                chain = key(chain, message.role, message.text.strip(), *results, *message.attachments)
        self.prompts[len(messages)] = chain


def released_ancestry(
    released: Released, origin: Origin, sent: Sequence[Message], request: ModelRequest, now: Turn
) -> Ancestry:
    """`sent` has the user's commands, and `request` has not. `now` has the upstream, dialect and alias."""
    keys, with_commands = _Keys(origin.caller, request.messages), _Keys(origin.caller, sent)
    replies = keys.replies
    places = keys.prompts | dict([*replies.items()][:1]) if replies else {}
    offers = _found(released, {reach: key("tools", place) for reach, place in places.items()})
    rounds = _found(released, {reach: key("rounds", reply) for reach, reply in replies.items()})
    loads = _found(released, {reach: key("loaded", replies[reach]) for reach in rounds})
    tiers: dict[int, bytes] = {}
    for named in {origin.session, ""} if now.alias else ():  # Only Hermes's sessions were known then.
        prompts = with_commands.prompts.items()
        tiers |= _found(released, {reach: key("tier", now.alias, named, chain) for reach, chain in prompts})
    parent = released.last_turn(replies[max(replies)][:KEY_BYTES]) if replies else None
    if parent and request.lists_tools_in_history:  # That release did not see such tools, and added none.
        offers[max(replies)] = NO_OFFER
    if not (offers or rounds or tiers):
        return Ancestry()

    turn = (parent or Turn())._replace(offer=offers[max(offers)] if offers else None)
    if tiers:
        turn = turn._replace(alias=now.alias, **exact_json.load(tiers[max(tiers)]))
    adopted = {
        replies[reach][:KEY_BYTES]: Rounds(
            "", depth, now.upstream, now.dialect, entries, loads.get(reach, b"[]")
        )
        for depth, reach in enumerate(replies)
        if (entries := rounds.get(reach, b"[]")) != b"[]"
    }
    return Ancestry(
        turn, max([*offers, *rounds, *tiers]), parent and turn, round_keys=[*adopted], unsaved_rounds=adopted
    )


def released_session_tier(released: Released, origin: Origin, alias: str) -> Turn | None:
    pins = released.pins([key("tier of session", origin.caller, alias, origin.session)])
    return next((Turn(**exact_json.load(value)) for value in pins.values()), None)


def _found(released: Released, keys: dict[int, bytes]) -> dict[int, bytes]:
    pins = released.pins([*keys.values()])
    return {reach: pins[pin] for reach, pin in keys.items() if pin in pins}
