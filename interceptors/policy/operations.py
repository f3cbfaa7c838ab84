"""What a method and a path do at each kind of upstream. What is not listed here, no capability grants."""

import enum
import re
from dataclasses import dataclass

from interceptors.policy.model import Capability
from interceptors.policy.upstreams import Kind


class Operation(enum.StrEnum):
    DISCOVER = "discover"
    MEASURE = "measure"
    """Token counts and the like, which run no model."""
    INFER = "infer"
    CHAT = "chat"
    CREATE_SESSION = "create_session"
    START_RUN = "start_run"
    RUN_STATUS = "run_status"
    RUN_EVENTS = "run_events"
    STOP_RUN = "stop_run"
    ANSWER_APPROVAL = "answer_approval"
    MCP = "mcp"
    TUNNEL = "tunnel"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Endpoint:
    operation: Operation
    capabilities: tuple[Capability, ...] = ()
    """Any one of them is enough."""
    run: str = ""


_INFER, _CHAT, _DISPATCH = (Capability.INFER,), (Capability.CHAT,), (Capability.DISPATCH,)
_MCP = (Capability.TOOLS, Capability.RESOURCES, Capability.PROMPTS)
_RUN = r"/v1/runs/(?P<run>[\w.:-]{1,200})"
_TABLE: dict[Kind, list[tuple[str, str, Operation, tuple[Capability, ...]]]] = {
    Kind.MODEL: [
        ("POST", r"(?:/v1)?/(?:chat/)?completions", Operation.INFER, _INFER),
        ("POST", r"(?:/v1)?/(?:responses(?:/compact)?|messages)", Operation.INFER, _INFER),
        ("POST", r"(?:/v1)?/(?:embeddings|rerank)|/completion|/infill", Operation.INFER, _INFER),
        ("POST", r"/api/(?:chat|generate|embed|embeddings)", Operation.INFER, _INFER),
        ("POST", r"/v1/(?:chat/completions|responses)/input_tokens", Operation.MEASURE, _INFER),
        ("POST", r"/v1/messages/count_tokens|/(?:de)?tokenize|/apply-template", Operation.MEASURE, _INFER),
        ("POST", r"/api/show", Operation.DISCOVER, _INFER),
        ("GET", r"(?:/v1)?/(?:models|props|health)|/v1/models/[\w.:@/\[\]-]+", Operation.DISCOVER, _INFER),
        ("GET", r"/api/(?:tags|version|v1/models)|/version", Operation.DISCOVER, _INFER),
    ],
    Kind.AGENT: [
        ("POST", r"/v1/chat/completions", Operation.CHAT, _CHAT),
        ("POST", r"/api/sessions", Operation.CREATE_SESSION, _CHAT),
        ("POST", r"/v1/runs", Operation.START_RUN, _DISPATCH),
        ("GET", _RUN, Operation.RUN_STATUS, _DISPATCH),
        ("GET", rf"{_RUN}/events", Operation.RUN_EVENTS, _DISPATCH),
        ("POST", rf"{_RUN}/stop", Operation.STOP_RUN, _DISPATCH),
        ("POST", rf"{_RUN}/approval", Operation.ANSWER_APPROVAL, _DISPATCH),
        ("GET", r"/v1/models|(?:/v1)?/health", Operation.DISCOVER, _CHAT + _DISPATCH),
    ],
    Kind.MCP: [(method, "", Operation.MCP, _MCP) for method in ("POST", "GET", "DELETE")],
}
# Hermes also answers under /p/NAME. No capability reaches that, but the trusted user does.
_PROFILE_PREFIX = re.compile(r"(?:/p/[^/]*)?(.*)", re.DOTALL)
_ANY_APPROVAL = re.compile(r"/runs/.+/approval\b", re.IGNORECASE | re.DOTALL)


def endpoint_of(kind: Kind, method: str, path: str) -> Endpoint:
    """`path` is decoded, and has no slash at its end."""
    if endpoint := _listed(kind, "GET" if method == "HEAD" else method, path):
        return endpoint
    if method not in ("GET", "HEAD") and _ANY_APPROVAL.search(path):
        return Endpoint(Operation.ANSWER_APPROVAL)
    prefixed = _listed(kind, method, _PROFILE_PREFIX.sub(r"\1", path, count=1))
    return Endpoint(prefixed.operation if prefixed else Operation.OTHER)


def capabilities_for(kind: Kind) -> set[Capability]:
    return {capability for *_, capabilities in _TABLE[kind] for capability in capabilities}


def _listed(kind: Kind, method: str, path: str) -> Endpoint | None:
    for listed_method, pattern, operation, capabilities in _TABLE[kind]:
        if method == listed_method and (match := re.fullmatch(pattern, path, re.ASCII)):
            return Endpoint(operation, capabilities, match.groupdict().get("run", ""))
    return None
