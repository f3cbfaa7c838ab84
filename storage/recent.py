"""A bounded memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """The values that were put most recently, up to a total weight."""

    def __init__(self, capacity: int, weigh: Callable[[V], int] = lambda _: 1) -> None:
        self._room = capacity
        self._weigh = weigh
        self._values: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._values.get(key)

    def items(self) -> list[tuple[K, V]]:
        with self._lock:
            return list(self._values.items())

    def put(self, key: K, value: V) -> None:
        self.put_all({key: value})

    def put_all(self, values: Mapping[K, V]) -> None:
        held = self._values
        with self._lock:
            for key, value in values.items():
                if key in held:
                    self._room += self._weigh(held.pop(key))
                held[key] = value
                self._room -= self._weigh(value)
            while self._room < 0:
                self._room += self._weigh(held.popitem(last=False)[1])

    def drop(self, key: K) -> None:
        with self._lock:
            if key in self._values:
                self._room += self._weigh(self._values.pop(key))
