"""What the phases of one call share."""

import enum
import time
from dataclasses import dataclass, field

from aiohttp import web

from interceptors.dialects.base import Dialect, Usage
from interceptors.routing import Upstream
from interceptors.turn import Turn
from proxy.bodies import Body

LOCAL_USER = "local"


class Outcome(enum.StrEnum):
    """How a call ended, where no ProxyError gives a code of its own."""

    OK = "ok"
    UPSTREAM_ERROR = "upstream_error"
    CANCELLED = "cancelled"


@dataclass(slots=True)
class Call:
    request: web.Request
    started: float = field(default_factory=time.time)
    clock_start: float = field(default_factory=time.perf_counter)

    caller: str = ""
    upstream: Upstream | None = None
    path: str = ""
    """Within the upstream, still percent-encoded."""
    dialect: Dialect | None = None
    body: Body = field(default_factory=Body)
    turn: Turn | None = None
    edited_body: bytes | None = None

    response: web.StreamResponse | None = None
    """Set once the client has been sent a status."""
    framed: bool = False
    """The response is a stream of the dialect's events, so it can end with an error event."""
    status: int = 0
    outcome: str = Outcome.CANCELLED
    rounds: int = 0
    sent_bytes: int = 0
    usage: Usage = field(default_factory=Usage)
    first_chunk_seconds: float | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.clock_start
