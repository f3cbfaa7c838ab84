"""What happened in a call. Relays give it, and telemetry reads it."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from interceptors.conversation.estimates import Scale
from interceptors.dialects.base import Reply, Usage
from interceptors.dialects.request import ModelRequest
from interceptors.outputs.tally import Tally
from interceptors.policy.ask import Ask
from interceptors.policy.upstreams import Upstream
from interceptors.wire.errors import ProxyError
from proxy.core.call import Arrival, Received, Routed
from proxy.core.trace_context import new_span_id
from storage.tables.turns import Turn

CLIENT_CLOSED = 499
# A picture costs about this much, whatever its size. It comes as a data URL, or as a string of base64 that
# begins as PNG, JPEG, GIF, RIFF or PDF do. Apart, each pattern has a fixed start, and is nine times as quick.
_MEDIA_TOKENS = 1600
_MEDIA = [
    re.compile(start + rb"[A-Za-z0-9+/\\]{2000,}")
    for start in (rb";base64,", rb'"(?:iVBOR|\\?/9j|R0lGO|UklGR|JVBER)')
]


class Outcome(enum.StrEnum):
    """How a call ended, where no ProxyError gives a code of its own."""

    OK = "ok"
    UPSTREAM_ERROR = "upstream_error"
    CANCELLED = "cancelled"


@dataclass(slots=True)
class Round:
    """One request to the upstream, which is filled in as it goes. Times are seconds into the call."""

    number: int
    started: float
    span_id: str = field(default_factory=new_span_id)
    reached: bool = True
    """False if no connection was made."""
    status: int = 0
    sent_bytes: int = 0
    masks: int = 0
    reply_bytes: int = 0
    first_output: float | None = None
    ended: float | None = None
    usage: Usage = field(default_factory=Usage)
    reply: Reply | None = None
    is_own: bool = False
    """Toolweir made the request, so it is not the one that the client sent."""


@dataclass(frozen=True, slots=True)
class Ending:
    """What the client got."""

    status: int = 0
    outcome: str = Outcome.CANCELLED
    error: ProxyError | None = None
    first_chunk_seconds: float | None = None
    said: bytes = b""
    """The upstream's error, as it was relayed."""


@dataclass(frozen=True, slots=True)
class Context:
    """Where a prompt stands in its conversation."""

    conversation: str
    parent: Turn | None
    is_opening: bool
    prompt_tokens: int
    """As the server counted them, or 0."""
    kept_out_tokens: int
    is_a_turn: bool
    """The model has answered it, and it is no request on the side."""


@dataclass(frozen=True, slots=True)
class WarmUp:
    """Why a prompt is being warmed."""

    conversation: str
    batches: Sequence[str]
    """The ids of those whose prefill it hides. None, before a promotion."""


@dataclass(frozen=True, slots=True)
class Work:
    """What a relay did."""

    rounds: Sequence[Round] = ()
    tally: Tally = field(default_factory=Tally)
    resolved_model: str = ""
    run: str = ""
    session: str = ""
    request: ModelRequest | None = None
    context: Context | None = None
    scale: Scale = field(default_factory=Scale)
    refused: Sequence["Account"] = ()
    """Attempts that the window had no room for. Each went somewhere too, so each is recorded."""
    warm_up: WarmUp | None = None
    """The call is no client's, but a warm-up that followed one."""
    waits: Sequence[tuple[float, float]] = ()
    """When each wait for a slot began and ended, in seconds into the call."""

    @property
    def wait_seconds(self) -> float:
        return sum(ended - began for began, ended in self.waits)

    @property
    def usage(self) -> Usage:
        return sum((each.usage for each in self.rounds), Usage())

    @property
    def sent_bytes(self) -> int:
        return sum(each.sent_bytes for each in self.rounds if each.reached)


@dataclass(frozen=True)
class Account:
    call: Arrival
    """As far as it got."""
    seconds: float
    ending: Ending
    work: Work

    @property
    def caller(self) -> str:
        return self.call.caller_name

    @property
    def ask(self) -> Ask:
        return self.call.ask if isinstance(self.call, Routed) else Ask("", "", "")

    @property
    def upstream(self) -> Upstream | None:
        return self.call.policy.upstreams.get(self.ask.upstream)

    @property
    def upstream_name(self) -> str:
        """Empty unless the policy has it, so that it is safe as a label."""
        return self.ask.upstream if self.upstream else ""

    @property
    def conversation(self) -> str:
        return self.work.context.conversation if self.work.context else ""

    @property
    def parent(self) -> Turn | None:
        return self.work.context.parent if self.work.context else None

    @property
    def received_bytes(self) -> int:
        return len(self.call.body.sent) if isinstance(self.call, Received) else 0

    @property
    def proxy_seconds(self) -> float:
        """The time before and between rounds, in which nothing but Toolweir kept the client waiting."""
        rounds, received = self.work.rounds, self.call.received if isinstance(self.call, Received) else 0
        ends = [received, *(each.ended or each.started for each in rounds)]
        between = sum(max(each.started - free, 0) for each, free in zip(rounds, ends, strict=False))
        return max(between - self.work.wait_seconds, 0)

    @cached_property
    def charged_tokens(self) -> int:
        """What counts against a route's daily limit: an estimate, if the upstream reported none."""
        work, ask, usage = self.work, self.ask, self.work.usage
        if usage.input or usage.output or not ask.starts_work or ask.rpcs or self.ending.status >= 400:
            return usage.input + usage.output
        said = sum(len(each.reply.delivered_text) for each in work.rounds[-1:] if each.reply)
        body = self.call.body.plain or b"" if isinstance(self.call, Received) else b""
        media = [each.end() - each.start() for pattern in _MEDIA for each in pattern.finditer(body)]
        media *= sum(each.reached for each in work.rounds)
        return work.scale.of_text(max(work.sent_bytes - sum(media), 0) + said) + _MEDIA_TOKENS * len(media)
