"""What the ledger keeps of a call. It holds no credential, and no content but errors and chosen tasks.

Token counts that an upstream did not report itself are estimates.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

DAY = 86_400
WARM_UP = "warm_up"
"""The operation of a request that Toolweir made so that a server would read a prompt early."""


def day_of(seconds: float) -> int:
    """Days are UTC's."""
    return int(seconds // DAY)


class Category(enum.StrEnum):
    """What a request counts as, in the report, the console and the metrics alike."""

    OK = "ok"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DENIED = "denied"
    PROBE = "probe"
    """A client finding out what a server offers. A refusal is an answer to that, and no failure."""
    WARM_UP = "warm_up"


CALLS = (Category.OK, Category.FAILED, Category.CANCELLED)


@dataclass(frozen=True, slots=True, kw_only=True)
class CallRecord:
    started: float
    seconds: float = 0
    caller: str = ""
    upstream: str = ""
    method: str = ""
    path: str = ""
    operation: str = ""
    rpc_method: str = ""
    tool: str = ""
    """The one that an MCP request calls."""
    model: str = ""
    """As the caller named it."""
    resolved_model: str = ""
    status: int = 0
    outcome: str = ""
    denied: bool = False
    category: str = Category.OK
    error: str = ""
    """What the client was told, masked."""
    host: str = ""
    left_machine: bool = False
    rounds: int = 0
    received_bytes: int = 0
    sent_bytes: int = 0
    reply_bytes: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_reported_tokens: int = 0
    """The input tokens of the rounds for which the server gave a cache figure, even one of 0."""
    output_tokens: int = 0
    charged_tokens: int = 0
    """What counts against a route's daily limit: an estimate, if the upstream reported none."""
    run: str = ""
    session: str = ""
    lineage_trace: str = ""
    edge: str = ""
    parent_edge: str = ""
    hop: int | None = None
    task: str | None = None
    trace_id: str = ""
    conversation: str = ""
    first_chunk_seconds: float | None = None
    proxy_seconds: float = 0
    """The part of `seconds` that Toolweir itself took."""
    wait_seconds: float = 0
    """The part of `seconds` in which it waited for a slot."""
    fallback_from: str = ""
    """The upstream that it was meant for, and that could not be reached."""
    masks: int = 0
    """The secrets that were taken out of its request."""
    tool_seconds: float | None = None
    """The wait for the client's tools, before this call."""
    context_tokens: int = 0
    """The first round's prompt. The next four estimate its parts."""
    system_tokens: int = 0
    schema_tokens: int = 0
    tool_output_tokens: int = 0
    dialogue_tokens: int = 0
    unshortened_tokens: int = 0
    """What that prompt would have been without Toolweir."""
    saved_tokens: int = 0
    """The prefill that was avoided: the next one, less the three after it."""
    kept_out_tokens: int = 0
    """How much smaller this call's new results were than the agent would have sent them. It has a sign."""
    injected_tokens: int = 0
    retrieved_tokens: int = 0
    batch_tokens: int = 0
    """What batches had the server read again."""
    timed_tokens: int = 0
    timed_seconds: float = 0
    """A sample of the server's rate of prefill."""
    possible_tokens: int = 0
    """What `handlers` mode would have saved on top, less our tools."""
    digests: int = 0
    retrievals: int = 0
    prefix_breaks: int = 0
    """One for each reason, of which a batch is one."""
    batches: int = 0
    rereads: int = 0
    """How often the model went back for a result that had been aged."""

    @property
    def is_warm_up(self) -> bool:
        """If so, it used the upstream, but it is no client's call and kept nobody waiting."""
        return self.operation == WARM_UP

    @property
    def is_probe(self) -> bool:
        return self.category == Category.PROBE


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultRecord:
    """A tool's result, when it first reached a model."""

    started: float
    conversation: str
    tool: str
    decision: str
    handler: str = ""
    artifact: str = ""
    size: int
    shown_size: int
    tokens: int
    shown_tokens: int
    possible_tokens: int = 0
    seconds: float | None = None
    pin: str = ""
    """The key, in hex, of the pin that has its digest."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchRecord:
    """Old results that became stubs together. Its call's record says when, for whom and where."""

    id: str
    created: float = 0
    occasion: str = ""
    follows_prompt: bool = False
    """It was made after its call's first round, so the size of that call's prompt does not show it."""
    results: int = 0
    freed_tokens: int = 0
    prefill_tokens: int = 0


class Hiding(enum.IntEnum):
    """How much of a batch's prefill its warm-ups took on. The ledger stores the highest of their numbers."""

    NOT_HIDDEN = 0
    PARTLY_HIDDEN = 1
    """A warm-up was cut short. How far the server had read by then is not known."""
    HIDDEN = 2

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, slots=True)
class CallRecords:
    call: CallRecord
    results: Sequence[ResultRecord] = ()
    offered_tools: Mapping[str, int] = field(default_factory=dict)
    """The bytes in each definition. Only given now and then, since they seldom change."""
    batches: Sequence[BatchRecord] = ()
    warmed: Sequence[str] = ()
    """For a warm-up, the ids of the batches whose prefill it was to hide."""
    is_a_turn: bool = True
    """False for a call that failed, and for a request on the side, such as for a title or a summary."""
    relayed: Sequence[ResultRecord] = ()
    """They are listed in the conversation. The totals have them from the relay's call."""
