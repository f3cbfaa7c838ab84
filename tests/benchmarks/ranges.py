"""What it costs to read 50 lines, by the artifact's size.

python -m tests.benchmarks.ranges
"""

import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from storage.artifacts.originals import Original
from storage.store import Store

READS = 2000


def log_of(size, dice):
    lines, length = [], 0
    while length < size:
        lines.append(
            b"worker-%d stored batch %d in %.3fs\n" % (dice.randrange(9), dice.getrandbits(30), dice.random())
        )
        length += len(lines[-1])
    return b"".join(lines)


def read_once(store, artifact_id, dice):
    """Everything that a retrieval does: the grant check, opening the file, and the read."""
    began = time.perf_counter()
    with store.artifacts.open(store.artifacts.find("local", artifact_id)) as text:
        first = dice.randrange(1, text.line_count - 50)
        lines = text.read(text.line_start(first), text.line_start(first + 50))
    seconds = time.perf_counter() - began
    assert lines.count(b"\n") == 50
    return seconds


def main():
    dice = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder))) as store:
        for megabytes in (1, 50):
            log = log_of(megabytes * 10**6, dice)
            began = time.perf_counter()
            artifact = store.artifacts.put("local", Original(log, log, 1))
            stored = time.perf_counter() - began
            median = statistics.median(read_once(store, artifact.id, dice) for _ in range(READS))
            print(
                f"{megabytes:3} MB: stored in {stored * 1000:4.0f} ms "
                f"as {artifact.stored_size / 10**6:5.2f} MB, "
                f"50 lines read in {median * 1000:.2f} ms"
            )


if __name__ == "__main__":
    main()
