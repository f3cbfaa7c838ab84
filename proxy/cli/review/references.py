"""What a reviewer may follow: an eval's whole conversation, or an artifact. All of it comes masked."""

from dataclasses import dataclass

from interceptors.dialects.base import ToolCall
from interceptors.retrieval.tools import page_of_text
from proxy.cli import eval_text
from proxy.core.policy_masking import PolicyMasker
from storage.artifacts.originals import ID_PATTERN
from storage.errors import ArtifactError, StoreError
from storage.store import Store
from storage.text import to_text


@dataclass(frozen=True, slots=True)
class References:
    store: Store
    masker: PolicyMasker

    def answer(self, name: str, call: ToolCall) -> str:
        """It is masked whole before it is cut, since a cut could part a secret from what marks it as one."""
        return page_of_text(self.whole(name), name, call)

    def whole(self, name: str) -> str:
        if not ID_PATTERN.fullmatch(name):
            turns = self.masker.value(self.store.evals.whole_conversation(name))
            text = "\n".join(eval_text.turns(turns)).strip() or "This conversation is no longer stored."
            return text.encode(errors="replace").decode()  # APIs refuse lone surrogates
        try:
            with self.store.artifacts.open(self.store.artifacts.find(None, name)) as stored:
                return self.masker.text(to_text(stored.read()))
        except (ArtifactError, StoreError) as error:
            return str(error)
