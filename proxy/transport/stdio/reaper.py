"""A program that kills the children if the proxy itself is killed, which gives it no time to do so.

It reads lines of `+GROUP` and `-GROUP`. Its input ends when the proxy does.
"""

import contextlib
import os
import signal
import sys

if __name__ == "__main__":
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line.startswith("+") else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
