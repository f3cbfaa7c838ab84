"""A route's limits on calls and tokens. They count what we see, so no model can talk its way past them."""

import contextlib
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping

from interceptors.policy.model import RouteLimits
from interceptors.wire.errors import DenialError
from storage.tables.holds import MINUTE, Edge, Use
from storage.tables.records import DAY, day_of

_BUSY_RETRY_SECONDS = 5


class Brakes:
    """Counts outlast a reload. Tokens are counted on every route, so a new limit starts from the truth."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._open: Counter[Edge] = Counter()
        self._starts: defaultdict[Edge, deque[float]] = defaultdict(deque)
        self._day = day_of(clock())
        self._tokens: Counter[Edge] = Counter()

    def resume(self, tokens_today: Mapping[Edge, int]) -> None:
        """Take up the ledger's counts, where they are higher."""
        self._tokens = self._today() | Counter(tokens_today)

    def spent_today(self, edge: Edge) -> int:
        return self._today()[edge]

    def spend(self, edge: Edge, tokens: int) -> None:
        self._today()[edge] += tokens

    @contextlib.contextmanager
    def hold(self, edge: Edge, limits: RouteLimits, calls: int = 1) -> Iterator[None]:
        """Count a request's calls for as long as it is open, or refuse it."""
        now, starts = self._clock(), self._starts[edge]
        while starts and not now - MINUTE < starts[0] <= now:  # the clock may also have been set back
            starts.popleft()
        check(edge, limits, calls, Use(self._open[edge], starts, self._today()[edge]), now)
        starts.extend([now] * calls if limits.calls_per_minute else ())
        self._open[edge] += calls
        try:
            yield
        except DenialError:  # by a later check, so it began no work
            for _ in range(min(calls, starts.count(now))):
                starts.remove(now)
            raise
        finally:
            self._open[edge] -= calls

    def _today(self) -> Counter[Edge]:
        if (day := day_of(self._clock())) != self._day:
            self._day, self._tokens = day, Counter()
        return self._tokens


def check(edge: Edge, limits: RouteLimits, calls: int, use: Use, now: float) -> None:
    """Raises DenialError unless there is room for that many more calls."""
    if limits.tokens_per_day and use.tokens_today >= limits.tokens_per_day:
        raise _refusal(edge, "tokens_per_day", limits.tokens_per_day, DAY - now % DAY)
    if limits.concurrent_calls and use.open_calls + calls > limits.concurrent_calls:
        raise _refusal(edge, "concurrent_calls", limits.concurrent_calls, _BUSY_RETRY_SECONDS)
    if limits.calls_per_minute and (excess := len(use.starts) + calls - limits.calls_per_minute) > 0:
        freed = use.starts[excess - 1] if excess <= len(use.starts) else now
        raise _refusal(edge, "calls_per_minute", limits.calls_per_minute, freed + MINUTE - now)


def _refusal(edge: Edge, limit: str, value: int, seconds: float) -> DenialError:
    caller, upstream = edge
    rule, wait = ("callers", caller, "routes", upstream, "limits", limit), max(math.ceil(seconds), 1)
    error = DenialError(
        limit,
        f"Toolweir refused a call from {caller} to '{upstream}': it has used its {limit} of {value:,}. "
        f"Try again in {wait} s, or raise {'.'.join(rule)} in the policy.",
        status=429,
        rule=rule,
    )
    error.headers["Retry-After"] = str(wait)
    error.retryable = wait <= MINUTE
    return error
