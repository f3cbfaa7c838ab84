"""What outlasts a call. All but the store is this process's own, and can be learnt again."""

from dataclasses import dataclass, field

from interceptors.conversation.estimates import Calibration
from interceptors.conversation.pointers import LineIndex
from interceptors.conversation.windows import KnownServers
from storage.store import Store


@dataclass(frozen=True, slots=True)
class Memory:
    store: Store
    calibration: Calibration = field(default_factory=Calibration)
    lines: LineIndex = field(default_factory=LineIndex)
    servers: KnownServers = field(default_factory=KnownServers)
