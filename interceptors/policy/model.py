"""A policy, as calls use it. It never changes: a reload makes a new one."""

import enum
import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.outputs import OutputSettings
from interceptors.policy.patterns import Patterns
from interceptors.policy.upstreams import Lane, Upstream
from interceptors.wire import exact_json
from storage.artifacts.retention import Retention
from storage.backends.location import Servers
from storage.text import to_bytes


class Capability(enum.StrEnum):
    INFER = "infer"
    CHAT = "chat"
    DISPATCH = "dispatch"
    TOOLS = "tools"
    RESOURCES = "resources"
    PROMPTS = "prompts"


class OtherHosts(enum.StrEnum):
    """What capture does with a host that is no upstream."""

    REFUSE = "refuse"
    TUNNEL = "tunnel"


@dataclass(frozen=True, slots=True)
class RouteLimits:
    concurrent_calls: int | None = None
    calls_per_minute: int | None = None
    tokens_per_day: int | None = None


@dataclass(frozen=True, slots=True)
class Route:
    capabilities: frozenset[Capability] = frozenset()
    models: Patterns | None = None
    tools: Patterns | None = None
    api_key: str | None = field(default=None, repr=False)
    limits: RouteLimits = RouteLimits()
    deny_tools: Patterns = field(default_factory=Patterns)
    read_only: bool = False
    methods: Patterns = field(default_factory=Patterns)
    websockets: Patterns | None = None
    mask_secrets: bool = True

    @property
    def hides_tools(self) -> bool:
        return self.tools is not None or bool(self.deny_tools.texts) or self.read_only

    def allows_tool(self, name: str) -> bool:
        """By its name. Whether it only reads is for the server to say."""
        return name not in self.deny_tools and (self.tools is None or name in self.tools)


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    key_hash: bytes = field(default=b"", repr=False)
    admin: bool = False
    lanes: frozenset[Lane] = frozenset([Lane.RUNTIME])
    allow_self: bool = False
    max_hops: int | None = None
    routes: Mapping[str, Route] = field(default_factory=dict)
    metrics: bool = False
    lazy_keep: Patterns | None = None


LOCAL_USER = Caller("local", admin=True)
"""The one caller of a policy that names none."""


@dataclass(frozen=True, slots=True)
class Alias:
    name: str
    upstream: str
    model: str
    context: int | None = None
    promote_to: str | None = None
    reasoning: str | None = None
    fields: Mapping[str, bytes] = field(default_factory=dict)

    def edits(self, sent: Mapping[str, bytes]) -> dict[str, bytes]:
        """The members of a body that it replaces. An object of its own is laid over the client's."""
        is_named = exact_json.peek(sent["model"]) == self.model
        edits = {} if is_named else {"model": exact_json.dump(self.model)}
        for name, value in self.fields.items():
            edits[name] = value
            if value.startswith(b"{") and sent.get(name, b"").startswith(b"{"):
                merged = exact_json.members(sent[name]) | exact_json.members(value)
                edits[name] = exact_json.join_members(merged)
        return edits


@dataclass(frozen=True)
class Policy:
    upstreams: Mapping[str, Upstream]
    default_upstream: str | None = None
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    callers: Mapping[str, Caller] = field(default_factory=dict)
    hosts: Patterns = field(default_factory=Patterns)
    origins: frozenset[str] = frozenset()
    outputs: OutputSettings = field(default_factory=OutputSettings)
    ageing: AgeingSettings = field(default_factory=AgeingSettings)
    retention: Retention = field(default_factory=Retention)
    servers: Servers = field(default_factory=Servers)
    record_tasks: bool = False
    lazy_keep: Patterns | None = None
    """The trusted user's. A caller has its own."""
    other_hosts: OtherHosts = OtherHosts.REFUSE
    keys: frozenset[str] = field(default=frozenset(), repr=False)
    """All that it holds, so that none leaves the machine in a request's text."""

    def lazy_keep_of(self, caller: str) -> Patterns | None:
        """The tools whose schemas stay whole. None while lazy tools are off."""
        return self.callers[caller].lazy_keep if caller in self.callers else self.lazy_keep

    @cached_property
    def _by_key(self) -> dict[bytes, Caller]:
        return {caller.key_hash: caller for caller in self.callers.values()}

    def caller_with(self, key: str) -> Caller | None:
        """Only hashes are looked up and compared, so the time taken says nothing about any key."""
        if not self.callers:
            return LOCAL_USER
        hashed = hash_key(key)
        caller = self._by_key.get(hashed)
        return caller if caller and hmac.compare_digest(caller.key_hash, hashed) else None


def hash_key(key: str) -> bytes:
    return hashlib.sha256(to_bytes(key)).digest()
