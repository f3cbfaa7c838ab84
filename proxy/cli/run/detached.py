"""Work that goes on beside the agent, and that neither the agent nor its terminal knows of."""

import contextlib
import os
import time
import traceback
from collections.abc import Callable

_POLL_SECONDS = 0.05


def detach(work: Callable[[], None]) -> None:
    """Call this only while the process has no threads."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):  # Whoever reads the agent's output would otherwise wait for us too.
                os.dup2(nothing, stream)
            work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def wait_for_the_end_of(process: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            os.kill(process, 0)
            time.sleep(_POLL_SECONDS)
