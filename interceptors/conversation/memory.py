"""What outlasts a call. All but the store is this process's own, and can be learnt again."""

from dataclasses import dataclass, field

from interceptors.conversation.estimates import Calibration
from interceptors.conversation.pointers import LineIndex
from interceptors.conversation.windows import KnownServers
from storage.recent import Recent
from storage.store import Store

_PUT_OFF_BATCHES = 4096


@dataclass(frozen=True, slots=True)
class Memory:
    store: Store
    calibration: Calibration = field(default_factory=Calibration)
    lines: LineIndex = field(default_factory=LineIndex)
    shortfalls: Recent[tuple[bytes, int, bool], int] = field(default_factory=lambda: Recent(_PUT_OFF_BATCHES))
    """For each batch that was put off, the bytes of old results that it could not free."""
    servers: KnownServers = field(default_factory=KnownServers)
