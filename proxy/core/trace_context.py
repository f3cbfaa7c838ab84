"""W3C trace context. Every call has one, for the log and the ledger, whether or not spans are exported."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from multidict import CIMultiDict

_TRACEPARENT = re.compile(
    r"(?:00|(?!ff)(?P<later>[0-9a-f]{2}))-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<parent>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?(later)(?:-.*)?)"
)
# The Hermes plugin names a turn's trace but exports no span, so the root and the sampling are ours.
_PLUGIN_STATE = "toolweir=root"


def new_span_id() -> str:
    return os.urandom(8).hex()


Sampler = Callable[["TraceContext"], bool]


@dataclass(frozen=True, slots=True)
class TraceContext:
    sampler: Sampler | None = None
    """None if no spans are exported."""
    trace_id: str = field(default_factory=lambda: os.urandom(16).hex())
    span_id: str = field(default_factory=new_span_id)
    parent_id: str = ""
    caller_sampled: bool | None = None
    """None unless the context came from the client."""
    link: tuple[str, str] | None = None
    """The trace and span in the HTTP header, where an MCP message named another parent."""

    @classmethod
    def taken_from(cls, headers: Mapping[str, str], sampler: Sampler | None) -> "TraceContext":
        if (match := _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())) is None:
            return cls(sampler)
        if headers.get("tracestate") == _PLUGIN_STATE:
            return cls(sampler, match["trace"])
        is_sampled = bool(int(match["flags"], 16) & 1)
        return cls(sampler, match["trace"], parent_id=match["parent"], caller_sampled=is_sampled)

    @property
    def sampled(self) -> bool | None:
        """Our own decision, which depends only on the trace's id and the client's decision."""
        return self.sampler(self) if self.sampler else None

    def preferring(self, meta: Mapping[str, object]) -> "TraceContext":
        """With the parent that an MCP message names, if it does."""
        given = self.taken_from({"traceparent": str(meta.get("traceparent", ""))}, self.sampler)
        if given.parent_id in ("", self.parent_id):
            return self
        return replace(given, link=(self.trace_id, self.parent_id) if self.parent_id else None)

    def joining(self, trace_id: str, parent_id: str) -> "TraceContext":
        """As part of an earlier call's trace, unless the client has named one."""
        return replace(self, trace_id=trace_id, parent_id=parent_id) if self.caller_sampled is None else self

    def child(self) -> "TraceContext":
        return replace(self, span_id=new_span_id(), parent_id=self.span_id)

    def traceparent(self, span_id: str) -> str | None:
        sampled = self.sampled
        return None if sampled is None else f"00-{self.trace_id}-{span_id}-{sampled:02x}"

    def pass_on(self, headers: CIMultiDict[str], span_id: str) -> None:
        """Without spans of our own, the client's header goes on as it is, and none is added."""
        if parent := self.traceparent(span_id):
            headers["traceparent"] = parent
            if self.caller_sampled is None:
                headers.popall("tracestate", None)
