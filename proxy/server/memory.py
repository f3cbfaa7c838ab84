"""Sets the allocator and the garbage collector up for a server that handles a megabyte on every call."""

import asyncio
import contextlib
import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_TRIM_SECONDS = 8
# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Call it once everything is imported, and before threads start."""
    with contextlib.suppress(AttributeError):  # macOS and musl have no mallopt
        mallopt = _LIBC.mallopt
        # By default each large body is fresh memory, and its page faults cost more than all our work on it.
        mallopt(_MMAP_THRESHOLD, 4 * 2**20)
        mallopt(_TRIM_THRESHOLD, 16 * 2**20)
        mallopt(_ARENA_MAX, 1)  # or each thread would keep that much spare
    gc.freeze()  # a full collection would walk every module, and stall each stream for tens of milliseconds
    gc.set_threshold(5000)


async def keep_giving_back() -> None:
    """Return free memory to the system, or the process would stay as large as at its busiest."""
    while hasattr(_LIBC, "malloc_trim"):
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(_LIBC.malloc_trim, 0)
