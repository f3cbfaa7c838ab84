"""What the phases of one call share."""

import enum
import time
from dataclasses import dataclass, field

from aiohttp import hdrs, web

from interceptors import dialects
from interceptors.conversation.turn import Turn
from interceptors.dialects.base import Dialect, ErrorShape, Reply, Usage
from interceptors.outputs.tally import Tally
from interceptors.policy.ask import Ask
from interceptors.policy.authorise import Grant
from interceptors.policy.model import Caller, Policy
from interceptors.policy.upstreams import Kind
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import Payload
from interceptors.wire.rpc import Unanswered
from proxy.core.trace_context import TraceContext, new_span_id
from proxy.transport.bodies import Body
from storage.tables.records import Thread

SESSION_HEADER = "X-Hermes-Session-Id"


class Outcome(enum.StrEnum):
    """How a call ended, where no ProxyError gives a code of its own."""

    OK = "ok"
    UPSTREAM_ERROR = "upstream_error"
    CANCELLED = "cancelled"


@dataclass(slots=True)
class Round:
    """One request to the upstream. Times are seconds into the call."""

    started: float
    sent_bytes: int
    span_id: str
    reached: bool = True
    """False if no connection was made."""
    status: int = 0
    first_output: float | None = None
    ended: float | None = None
    reply: Reply | None = None


@dataclass(slots=True, eq=False)
class Call:
    request: web.Request
    policy: Policy
    started: float = field(default_factory=time.time)
    clock_start: float = field(default_factory=time.perf_counter)

    caller: Caller | None = None
    key: str = field(default="", repr=False)
    """What it presented as a Toolweir key. The trusted user needs none, so that one's is the upstream's."""
    dialect: Dialect | None = None
    errors: ErrorShape = dialects.FALLBACK
    body: Body = field(default_factory=Body)
    payload: Payload = field(default_factory=Payload)
    ask: Ask | None = None
    grant: Grant | None = None
    resolved_model: str = ""
    edits: dict[str, bytes] = field(default_factory=dict)
    """Members of the body that policy replaces."""
    turn: Turn | None = None
    tally: Tally = field(default_factory=Tally)
    edited_body: bytes | None = None

    response: web.StreamResponse | None = None
    """Set once the client has been sent a status."""
    framed: bool = False
    """The response is a stream of events, so it can end with an error event."""
    status: int = 0
    outcome: str = Outcome.CANCELLED
    error: ProxyError | None = None
    rounds: list[Round] = field(default_factory=list)
    reply_bytes: int = 0
    run: str = ""
    session: str = ""
    usage: Usage = field(default_factory=Usage)
    first_chunk_seconds: float | None = None
    received: float = 0
    """When the request's last byte had come."""

    trace: TraceContext = field(default_factory=TraceContext)
    first_round_span: str = field(default_factory=new_span_id)
    """Known beforehand, since MCP carries it in the body."""
    conversation: str = ""
    previous: Thread | None = None
    thread: Thread | None = None

    @classmethod
    def begin(cls, request: web.Request, policy: Policy) -> "Call":
        call = cls(request, policy, trace=TraceContext.taken_from(request.headers))
        first, name, *_ = [*request.path.split("/", 3)[1:], "", ""]
        named = policy.upstreams.get(name) if first == "to" else None
        if (first, name) == ("mcp", "") or (named and named.kind is Kind.MCP):
            call.errors = Unanswered()
        else:
            call.dialect = dialects.dialect_for(request.method, request.path)
            call.errors = call.dialect or dialects.FALLBACK
        return call

    def new_round(self, sent_bytes: int) -> Round:
        self.rounds.append(
            Round(self.elapsed, sent_bytes, new_span_id() if self.rounds else self.first_round_span)
        )
        return self.rounds[-1]

    @property
    def sent_bytes(self) -> int:
        return sum(each.sent_bytes for each in self.rounds if each.reached)

    @property
    def proxy_seconds(self) -> float:
        """The time before and between rounds, in which nothing but Toolweir kept the client waiting."""
        ends = [self.received, *(each.ended or each.started for each in self.rounds)]
        return sum(max(each.started - free, 0) for each, free in zip(self.rounds, ends, strict=False))

    @property
    def is_upgrade(self) -> bool:
        upgrade = self.request.headers.get(hdrs.UPGRADE, "")
        return self.request.method == hdrs.METH_GET and upgrade.strip().lower() == "websocket"

    @property
    def caller_name(self) -> str:
        return self.caller.name if self.caller else ""

    @property
    def upstream_name(self) -> str:
        """Empty unless the policy has it, so that it is safe as a label."""
        return self.ask.upstream if self.ask and self.ask.upstream in self.policy.upstreams else ""

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.clock_start
