"""Finds the stored turn that a request continues. This uses the ledger, so it blocks.

A turn says what its own prompt held, so the nearest one is enough. In particular, hidden rounds that one
turn had to go without never come back later, in the middle of what the model has read since.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from interceptors.conversation.dialogue import Dialogue, PastReply, reply_hashes
from interceptors.outputs.tally import PrefixBreak
from storage.store import Store
from storage.tables.turns import KEY_BYTES, Rounds, Turn


@dataclass(frozen=True, slots=True)
class Ancestry:
    nearest: Turn | None = None
    """The turn behind the latest of the request's replies that has one."""
    reach: int = 0
    """How many of the request's messages that turn accounts for."""
    parent: Turn | None = None
    """The turn that delivered the request's last reply, if that is known."""
    attempt: Turn | None = None
    """A turn that answered this very prompt. The model has read that, so it must get the same again."""
    round_keys: Sequence[bytes] = ()
    unsaved_rounds: Mapping[bytes, Rounds] = field(default_factory=dict)
    """Those that an earlier release stored in its own way."""
    breaks: Sequence[PrefixBreak] = ()
    answered: int | None = None
    """How many of the request's messages a model is known to have answered, where turns tell that."""

    @property
    def latest(self) -> Turn | None:
        return self.attempt or self.nearest

    @property
    def revision_keys(self) -> Sequence[bytes]:
        return _keys(self.latest.revisions) if self.latest else ()


def find_ancestry(store: Store, dialogue: Dialogue, wanted: Turn) -> Ancestry:
    """`wanted` has the request's prompt, session and system text."""
    replies = dialogue.replies
    found = _from_reply(store, replies[-1], wanted) if replies else Ancestry()
    if not found.nearest and len(replies) > 1:
        # The opening is not asked about, since a job that is repeated has a great many replies to it.
        answered = store.turns.answered([reply.prompt for reply in replies[1:-1]])
        known = next((reply for reply in reversed(replies) if reply.prompt in answered), replies[0])
        found = replace(_from_reply(store, known, wanted), parent=None)
    if found.nearest:
        before = (reply.index for reply in replies if reply.index < found.reach)
        found = replace(found, answered=found.reach if found.nearest.reply else max(before, default=0))
    attempt = _earlier_attempt(store, wanted, found.nearest)
    return replace(found, attempt=attempt, round_keys=_keys(attempt.earlier_rounds)) if attempt else found


class _Likeness(NamedTuple):
    """Between a stored turn and a wanted one, in the order of their weight."""

    reply: bool
    outline: bool
    session: bool
    system: bool

    @classmethod
    def of(cls, turn: Turn, wanted: Turn) -> "_Likeness":
        return cls(*(getattr(turn, name) == getattr(wanted, name) for name in cls._fields))

    @property
    def origin(self) -> tuple[bool, bool]:
        return self.session, self.system


def _earlier_attempt(store: Store, wanted: Turn, nearest: Turn | None) -> Turn | None:
    """The latest turn with the same prompt. If it may be a twin's, the nearest turn is a better guide."""
    attempts = store.turns.latest(wanted.prompt)
    best = max(attempts, key=lambda turn: (_Likeness.of(turn, wanted).origin, turn.created), default=None)
    if best and nearest and not (all(_Likeness.of(best, wanted).origin) and best.created > nearest.created):
        return None
    return best


def _from_reply(store: Store, past: PastReply, request: Turn) -> Ancestry:
    reply, outline = reply_hashes(past.message)
    wanted = request._replace(prompt=past.prompt, reply=reply, outline=outline)
    candidates = {turn: _Likeness.of(turn, wanted) for turn in store.turns.most_alike(wanted)}
    if not candidates:
        return Ancestry()
    best, likeness = max(candidates.items(), key=lambda each: (each[1], each[0].created))
    equals = [turn for turn in candidates if candidates[turn] == likeness]
    # Mended calls, or a ledger that may lack the right turn, leave too little to go by without the origin.
    needs_origin = not likeness.reply or store.ledger.failed_lately
    if not likeness.outline or (needs_origin and not all(likeness.origin)):
        lost = [PrefixBreak.REPLY_CHANGED] * any(turn.own_rounds for turn in equals)
        return Ancestry(best, past.index, round_keys=_keys(best.earlier_rounds), breaks=lost)
    additions = {(turn.offer, turn.earlier_rounds, turn.own_rounds, turn.revisions) for turn in equals}
    doubts = [PrefixBreak.AMBIGUOUS] * (len(additions) > 1)
    keys = _keys(best.earlier_rounds + best.own_rounds)
    return Ancestry(best, past.index + 1, parent=best, round_keys=keys, breaks=doubts)


def _keys(joined: bytes) -> list[bytes]:
    return [joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES)]
