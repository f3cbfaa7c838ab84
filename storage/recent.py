"""A cache of recently used values that threads can share."""

import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    def __init__(self, capacity: int, weigh: Callable[[V], int] | None = None) -> None:
        self._values: LRUCache[K, V] = LRUCache(capacity, weigh)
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
        with self._lock:
            for key, value in values.items():
                # Most are here already, and looking them up renews them without weighing them again.
                if self._values.get(key) != value and self._values.getsizeof(value) <= self._values.maxsize:
                    self._values[key] = value

    def update(self, key: K, change: Callable[[V | None], V]) -> None:
        with self._lock:
            self._values[key] = change(self._values.get(key))

    def clear(self) -> None:
        with self._lock:
            self._values.clear()

    def drop(self, key: K) -> None:
        with self._lock:
            self._values.pop(key, None)
