"""The revisions in a conversation's prompt. Each turn that made some stored them as one set."""

from collections.abc import Sequence

from interceptors.conversation.shown import Result, Revision
from interceptors.outputs.tally import PrefixBreak, Tally
from interceptors.wire import exact_json
from interceptors.wire.keys import key
from storage.store import Store
from storage.tables.turns import KEY_BYTES, RevisionSet


class Revisions:
    def __init__(self) -> None:
        self.by_place: dict[str, Revision] = {}
        """Those that earlier turns made."""
        self.are_new = False
        """This request has added some."""
        self._sets: dict[bytes, RevisionSet] = {}

    @property
    def keys(self) -> bytes:
        return b"".join([*self._sets])

    def load(self, keys: Sequence[bytes], store: Store, tally: Tally) -> None:
        found = store.revisions.get(keys) if keys else {}
        self._sets = {each: found[each] for each in keys if each in found}
        if len(self._sets) < len(keys):
            tally.note_break(
                PrefixBreak.LEDGER_FAILED if store.ledger.has_gaps else PrefixBreak.ARTIFACT_LOST
            )
        for each in self._sets.values():
            entries = exact_json.load(each.entries)
            self.by_place |= {place: Revision(*fields) for place, fields in entries.items()}

    def add(self, revised: Sequence[Result], prompt: bytes) -> None:
        if revised:
            entries = exact_json.dump({each.place: [*each.revision] for each in revised if each.revision})
            self._sets[key(prompt, entries)[:KEY_BYTES]] = RevisionSet("", entries)
            self.are_new = True

    def stored_outside(self, conversation: str) -> dict[bytes, RevisionSet]:
        """The new sets, and those that a twin or an earlier session of this conversation stored."""
        return {name: each for name, each in [*self._sets.items()] if each.conversation != conversation}
