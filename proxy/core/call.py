"""A call, as each phase hands it to the next. Each value extends the one before, and none is ever changed."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from interceptors import dialects
from interceptors.dialects import Dialect
from interceptors.dialects.base import History
from interceptors.dialects.resent import Recognised
from interceptors.policy.ask import Ask
from interceptors.policy.authorise import Grant
from interceptors.policy.model import Alias, Caller, Policy
from interceptors.policy.upstreams import Kind
from interceptors.wire import exact_json
from interceptors.wire.payload import Payload
from proxy.core import credentials
from proxy.core.trace_context import Sampler, TraceContext

HERMES_SESSION = "X-Hermes-Session-Id"
COMPACTION = "X-Toolweir-Compaction"
"""With the value `usage`, the Hermes plugin says that Hermes goes by the server's count of tokens."""
WINDOW = "X-Toolweir-Window"
"""In tokens, as Hermes takes it to be. Hermes's own cut of a result depends on that."""
PLUGIN = "X-Toolweir-Plugin"
"""With the value `on`, an MCP client says that our plugin runs in it, and will hand us each large result."""
# Each client has its own name for it, such as X-Claude-Code-Session-Id or session_id. MCP's is a credential.
_SESSION_HEADER = re.compile(r"(?!mcp-)(?:.*[-_])?session[-_](?:id|affinity)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Body:
    sent: bytes = b""
    plain: bytes | None = b""
    """None under a content coding that we don't know."""


@dataclass(frozen=True, slots=True)
class Head:
    """What telemetry reads of a request, for one that did not come through aiohttp."""

    method: str
    scheme: str
    path: str
    """As it was sent, or the host and port of a CONNECT."""
    headers: CIMultiDictProxy[str] = field(default_factory=lambda: CIMultiDictProxy(CIMultiDict()))


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrival:
    """A request at either port."""

    request: web.Request | Head
    policy: Policy
    trace: TraceContext
    presented_key: str = field(repr=False)
    dialect: Dialect | None
    started: float = field(default_factory=time.time)

    @property
    def raw_path(self) -> str:
        """Without the query, where some APIs put a key."""
        return self.request.path if isinstance(self.request, Head) else self.request.rel_url.raw_path

    @property
    def key(self) -> str:
        """Its Toolweir key. The trusted user needs none, so what that one presents is the upstream's."""
        return self.presented_key if self.policy.callers else ""

    @property
    def session(self) -> str:
        """The client's own name for its conversation, if it gives one."""
        headers = self.request.headers
        named = (value for name, value in headers.items() if _SESSION_HEADER.fullmatch(name))
        return headers.get(HERMES_SESSION) or next(filter(None, named), "")

    @property
    def caller_name(self) -> str:
        """Empty until it is known."""
        return ""

    def keyless(self, text: str) -> str:
        """For any text that the client chose, on its way to a record."""
        return credentials.masked(text, self.key)


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Arrival):
    """A request whose head has arrived at Toolweir's own port."""

    request: web.Request
    is_mcp: bool
    clock_start: float = field(default_factory=time.perf_counter)

    @classmethod
    def begin(cls, request: web.Request, policy: Policy, sampler: Sampler | None) -> "Call":
        first, name, *_ = [*request.path.split("/", 3)[1:], "", ""]
        named = policy.upstreams.get(name) if first == "to" else None
        is_mcp = (first, name) == ("mcp", "") or bool(named and named.kind is Kind.MCP)
        if opens_a_socket(request):
            key = credentials.presented_for_a_socket(request.headers, request.query)
        else:
            key = credentials.presented(request.headers)
        return cls(
            request=request,
            policy=policy,
            trace=TraceContext.taken_from(request.headers, sampler),
            presented_key=key,
            is_mcp=is_mcp,
            dialect=None if is_mcp else dialects.dialect_for(request.method, request.path),
        )

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.clock_start

    def key_for(self, grant: Grant) -> str:
        """For a request that Toolweir itself makes on the call's behalf."""
        return grant.api_key or ("" if self.key else self.presented_key)


@dataclass(frozen=True, eq=False, kw_only=True)
class Identified(Call):
    caller: Caller

    @property
    def caller_name(self) -> str:
        return self.caller.name


@dataclass(frozen=True, eq=False, kw_only=True)
class Captured(Arrival):
    """One that was refused at the capture port, and so never became a call."""

    @property
    def caller_name(self) -> str:
        caller = self.policy.caller_with(self.presented_key)
        return caller.name if caller else ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Received(Identified):
    body: Body
    received: float
    """Seconds into the call when the body's last byte had come."""
    payload: Payload = field(default_factory=Payload)
    recognised: Recognised | None = None
    history: History | None = None
    """The payload's, where an earlier request held some of it."""

    @property
    def unknown_bytes(self) -> int:
        """How much of the body no earlier request held."""
        return self.recognised.unknown_bytes if self.recognised else len(self.body.plain or b"")


@dataclass(frozen=True, eq=False, kw_only=True)
class Routed(Received):
    ask: Ask
    fallback_from: str = ""
    """The upstream that it was meant for, and that could not be reached."""

    def key_for(self, grant: Grant) -> str:
        """The trusted user's key was meant for one upstream, so no fallback gets it."""
        return (grant.api_key or "") if self.fallback_from else super().key_for(grant)

    @property
    def model(self) -> str:
        """By the name that the upstream knows."""
        return self.ask.alias.model if self.ask.alias else self.ask.model


@dataclass(frozen=True, eq=False, kw_only=True)
class Authorised(Routed):
    grant: Grant
    tiers: Mapping[str, Grant]
    """For each alias that the call may be moved to."""

    @property
    def edits(self) -> dict[str, bytes]:
        """The members of the body that its alias replaces."""
        alias, payload = self.ask.alias, self.payload
        return alias.edits(payload.fields) if alias and payload.text("model") == self.ask.model else {}

    def body_with(self, edits: Mapping[str, bytes]) -> bytes | None:
        """None without any, so that the body goes as it came."""
        return exact_json.join_members({**self.payload.fields, **edits}) if edits else None

    def on_tier(self, alias: Alias) -> "Authorised":
        return replace(self, ask=self.ask.at(alias), grant=self.tiers[alias.name])

    def keyless(self, text: str) -> str:
        return credentials.masked(text, self.key, *self.grant.secrets)


def opens_a_socket(request: web.BaseRequest) -> bool:
    upgrade = request.headers.get(hdrs.UPGRADE, "")
    return request.method == hdrs.METH_GET and upgrade.strip().lower() == "websocket"
