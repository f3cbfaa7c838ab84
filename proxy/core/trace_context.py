"""W3C trace context. Every call has one, for the log and the ledger, whether or not spans are exported."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDict

_TRACEPARENT = re.compile(
    r"(?:00|(?!ff)(?P<later>[0-9a-f]{2}))-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<parent>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?(later)(?:-.*)?)"
)


def new_span_id() -> str:
    return os.urandom(8).hex()


@dataclass(slots=True)
class TraceContext:
    trace_id: str = field(default_factory=lambda: os.urandom(16).hex())
    span_id: str = field(default_factory=new_span_id)
    parent_id: str = ""
    caller_sampled: bool | None = None
    """None unless the context came from the client."""
    sampled: bool | None = None
    """Our own decision. None while there is none, and for good if no spans are exported."""
    link: tuple[str, str] | None = None
    """The trace and span in the HTTP header, where an MCP message named another parent."""

    @classmethod
    def taken_from(cls, headers: Mapping[str, str]) -> "TraceContext":
        if match := _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip()):
            return cls(
                match["trace"], parent_id=match["parent"], caller_sampled=bool(int(match["flags"], 16) & 1)
            )
        return cls()

    def prefer_meta(self, meta: Mapping[str, object]) -> None:
        given = self.taken_from({"traceparent": str(meta.get("traceparent", ""))})
        if given.parent_id and given.parent_id != self.parent_id:
            self.link = (self.trace_id, self.parent_id) if self.parent_id else None
            self.trace_id, self.parent_id, self.caller_sampled = (
                given.trace_id,
                given.parent_id,
                given.caller_sampled,
            )

    def traceparent(self, span_id: str) -> str | None:
        return None if self.sampled is None else f"00-{self.trace_id}-{span_id}-{self.sampled:02x}"

    def pass_on(self, headers: CIMultiDict[str], span_id: str) -> None:
        """Without spans of our own, the client's header goes on as it is, and none is added."""
        if parent := self.traceparent(span_id):
            headers["traceparent"] = parent
            if self.caller_sampled is None:
                headers.popall("tracestate", None)
