"""Everything that `serve` is told, parsed once."""

from dataclasses import dataclass, field
from pathlib import Path

from interceptors.policy.outputs import OutputSettings
from interceptors.policy.upstreams import Upstream
from storage.artifacts.retention import Retention
from storage.backends.location import Servers

DEFAULT_PORT = 8790


@dataclass(frozen=True, slots=True)
class Limits:
    # A context of a million tokens is about 4 MiB of text; the rest is room for images.
    max_body: int = 64 * 2**20
    # Five hundred calls at once, each with a megabyte of history.
    max_buffered: int = 512 * 2**20
    # The largest body, at under 2 Mbit/s.
    upload_seconds: float = 300
    download_seconds: float = 300
    connect_seconds: float = 10
    # A local server is silent during prefill: 200,000 tokens at 80 a second take 42 minutes.
    idle_seconds: float = 3600
    # The official SDKs give up on a silent call after this long anyway.
    drain_seconds: float = 600
    keepalive_seconds: float = 5
    max_calls: int = 2048


@dataclass(frozen=True, slots=True)
class PolicyOptions:
    """What a policy is made from: a file, options, or both."""

    upstream: Upstream | None = None
    file: Path | None = None
    outputs: OutputSettings = field(default_factory=OutputSettings)
    retention: Retention = field(default_factory=Retention)
    servers: Servers = field(default_factory=Servers)
    given: frozenset[str] = frozenset()
    """The fields of `outputs` and `retention` that the user set."""


@dataclass(frozen=True, slots=True)
class Settings:
    policy: PolicyOptions
    data: Path
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    limits: Limits = field(default_factory=Limits)
    capture_port: int | None = None
    workers: int = 1
