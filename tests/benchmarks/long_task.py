"""88 tool calls by real Hermes on a 64K window, without Toolweir and after `toolweir setup hermes`.

HERMES_BIN=... python -m tests.benchmarks.long_task [SEED...]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.support import long_task


async def main(seeds):
    print("| Seed | | Tokens to prefill | Summaries | Overflows | Failures shown | First read shown |")
    print("|---" * 7 + "|")
    for seed in seeds:
        for name in ("Stock Hermes", "With Toolweir"):
            with tempfile.TemporaryDirectory() as folder:
                found = await long_task.run(Path(folder), with_toolweir=name != "Stock Hermes", seed=seed)
            print(
                f"| {seed} | {name} | {found.prefill_tokens:,} | {found.summaries} | {found.overflows} "
                f"| {found.failures_shown} of {found.failures} | {found.first_read_is_shown} |"
            )


if __name__ == "__main__":
    asyncio.run(main([*map(int, sys.argv[1:])] or [1]))
