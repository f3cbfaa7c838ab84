"""What the interceptors did to one call. The shell turns it into metrics."""

import enum
from dataclasses import dataclass, field, replace


class Decision(enum.StrEnum):
    """What became of a tool result. All but the first mean that it went to the model whole."""

    DIGESTED = "digested"
    SMALL = "small"
    MODE = "mode"
    PROTECTED = "protected"
    NO_RETRIEVAL = "no_retrieval"
    LITTLE_SAVED = "little_saved"
    STORE_FAILED = "store_failed"
    DIGEST_FAILED = "digest_failed"


class PrefixBreak(enum.StrEnum):
    """Why we changed, or may have changed, what the model had seen. docs/conversations.md explains each."""

    AGED = "aged"
    AMBIGUOUS = "ambiguous"
    ARTIFACT_LOST = "artifact_lost"
    LEDGER_FAILED = "ledger_failed"
    REPLY_CHANGED = "reply_changed"
    RESULT_CHANGED = "result_changed"
    REWRITE_FAILED = "rewrite_failed"
    ROUNDS_LOST = "rounds_lost"
    ROUNDS_WITHHELD = "rounds_withheld"
    TOOLS_WITHDRAWN = "tools_withdrawn"


@dataclass(frozen=True, slots=True)
class Interval:
    started: float
    ended: float


@dataclass(frozen=True, slots=True, kw_only=True)
class NewResult:
    tool: str
    call_id: str
    decision: Decision
    size: int
    shown_size: int
    possible_size: int
    """What the model would have been shown in `handlers` mode, where the mode kept it whole."""
    handler: str | None
    artifact_id: str | None
    just_ran: bool
    """It answers the model's last reply, and is not merely new to us."""
    judged: Interval
    pin: str = ""
    """The key, in hex, of the pin that has its digest."""


@dataclass(frozen=True, slots=True)
class Retrieval:
    tool: str
    call_id: str
    outcome: str
    artifact_id: str | None
    answered: Interval | None
    """None where the client ran the tool itself."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Old results that became stubs together."""

    id: str
    occasion: str
    results: int
    freed_bytes: int
    freed_tokens: int
    prefill_bytes: int
    prefill_tokens: int
    """What the server must read again because of it. Both counts of tokens are estimates."""
    took: Interval


@dataclass(slots=True)
class Prompt:
    """The bytes of text that the model reads, by kind. Images are not counted."""

    system: int = 0
    schemas: int = 0
    tool_output: int = 0
    dialogue: int = 0
    unshortened: int = 0
    """All four together, as the client sent them."""
    has_attachments: bool = False

    @property
    def total(self) -> int:
        return self.system + self.schemas + self.tool_output + self.dialogue


@dataclass(slots=True)
class Tally:
    """Sizes are in bytes. Each thing counts once, when it enters the model's context."""

    prompt: Prompt = field(default_factory=Prompt)
    """Of the first round. Unlike the rest, it includes what was resent."""
    results: list[NewResult] = field(default_factory=list)
    relayed: list[NewResult] = field(default_factory=list)
    """New results that a relay's call has counted already."""
    retrievals: list[Retrieval] = field(default_factory=list)
    handlers: dict[str, str] = field(default_factory=dict)
    """Which made the digest of each artifact in the conversation."""
    batches: list[Batch] = field(default_factory=list)
    rereads: int = 0
    """How often the model read a file again, or retrieved, for what only a stub was left of."""
    kept_out_bytes: int = 0
    """How much smaller the new results and schemas are than the agent would have sent them."""
    booked_bytes: int = 0
    """The part of that which a relay's call has counted already."""
    outside_bytes: int = 0
    """How much larger the client's own request would have been without our plugin and relays."""
    retrieved_bytes: int = 0
    injected_bytes: int = 0
    prefix_breaks: list[PrefixBreak] = field(default_factory=list)
    promotions: list[tuple[str, str]] = field(default_factory=list)
    """Each tier that the conversation moved to, and why."""
    command: str = ""
    """The ;; command that we answered."""
    rpc_failure: str = ""
    """A relayed JSON-RPC error's number, or tool_error."""

    def note_break(self, reason: PrefixBreak) -> None:
        if reason not in self.prefix_breaks:
            self.prefix_breaks.append(reason)

    def undelivered(self) -> "Tally":
        """For a call that brought no reply. What it held counts when a later call delivers that."""
        return replace(
            self,
            results=[],
            relayed=[],
            kept_out_bytes=0,
            booked_bytes=0,
            retrieved_bytes=0,
            injected_bytes=0,
        )
