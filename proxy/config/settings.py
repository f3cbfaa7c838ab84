"""Everything that `serve` is told, parsed once."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.outputs import OutputSettings
from interceptors.policy.upstreams import Upstream
from proxy.core.limits import Limits
from storage.artifacts.retention import Retention
from storage.backends.location import Servers

DEFAULT_PORT = 8790
UNSET = ".invalid"
"""How the stand-in for an unset variable ends, where a command reads a policy without needing its secrets."""


def stand_in_for(variable: str) -> str:
    return f"http://{variable}{UNSET}"


@dataclass(frozen=True, slots=True)
class PolicyOptions:
    """What a policy is made from: a file, options, or both."""

    upstream: Upstream | None = None
    file: Path | None = None
    outputs: OutputSettings = field(default_factory=OutputSettings)
    retention: Retention = field(default_factory=Retention)
    servers: Servers = field(default_factory=Servers)
    given: frozenset[str] = frozenset()
    """The fields of `outputs`, `retention` and `ageing` that the user set."""
    ageing: AgeingSettings = field(default_factory=AgeingSettings)
    found: tuple[Upstream, ...] = ()
    """In place of a file or `upstream`: those that `toolweir run` has found in an agent's settings."""


@dataclass(frozen=True, slots=True)
class Settings:
    policy: PolicyOptions
    data: Path
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    limits: Limits = field(default_factory=Limits)
    capture_port: int | None = None
    workers: int = 1
    instance: str = field(default_factory=lambda: secrets.token_hex(8))
    """The same in all workers, and in no other Toolweir."""
