"""How long a digest takes: for real output at several sizes, and for input built to be slow.

Times are processor time. The last column is the longest that one digest kept another thread waiting.

python -m tests.benchmarks.digest_speed CORPUS...
"""

import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.support import corpus

SIZES = (50_000, 500_000, 10_000_000)
HUGE = 20_000_000


def milliseconds(case):
    """From the result as it arrives to the digest in its envelope. Storing is not included."""
    result = case.result()
    runs = []
    for _ in range(7 if len(result) < 1_000_000 else 3):
        start = time.thread_time()
        corpus.verdict_on(result, case.tool, case.arguments, case.task)
        runs.append(time.thread_time() - start)
    return min(runs) * 1000


def longest_wait(case):
    """In milliseconds, between the ticks of a thread that asks to run every millisecond."""
    result, longest = case.result(), 0
    with ThreadPoolExecutor(1) as pool:
        last = time.process_time()
        digesting = pool.submit(corpus.verdict_on, result, case.tool, case.arguments, case.task)
        while not digesting.done():
            time.sleep(0.001)
            now = time.process_time()
            longest, last = max(longest, now - last), now
    return longest * 1000


def resized(case, size):
    """Its last lines, or the whole again and again."""
    text = (case.text * (size // len(case.text) + 1))[-size:]
    return replace(case, text=text.partition("\n")[2] or text)


def awkward(size):
    dice = random.Random(1)
    words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(50_000)]

    def repeated(piece):
        return piece * (size // len(piece))

    def lines(make):
        return "\n".join(make(n) for n in range(size // len(make(size // 100))))

    return {
        "one line": repeated("var a=function(b){return b+1};"),
        "binary junk": dice.randbytes(size * 5 // 9).decode(errors="replace"),  # U+FFFD takes three bytes
        "deep JSON": repeated('{"a":')[: size * 4 // 5] + "1" + "}" * (size * 4 // 25),
        "minified records": json.dumps([{"id": n, "name": words[n % 999]} for n in range(size // 34)]),
        "no two lines alike": lines(lambda _: " ".join(dice.choices(words, k=8))),
        "every line another error": lines(lambda _: "error: " + " ".join(dice.choices(words, k=7))),
        "empty lines": repeated("\n"),
        "progress bar": repeated("\r 45%|#####     | 45/100"),
    }


def main(folders):
    cases = [case for folder in folders for case in corpus.load(folder) if case.tool == "terminal"]
    print("| Input | " + " | ".join(f"{size // 1000:,} KB" for size in SIZES) + " | Wait, 20 MB |")
    print("|---" * (len(SIZES) + 2) + "|")
    times = [[milliseconds(resized(case, size)) for case in cases] for size in SIZES]
    times.append([longest_wait(resized(case, HUGE)) for case in cases])
    for name, pick in (("median", statistics.median), ("slowest", max)):
        print(f"| {len(cases)} logs, {name} | " + " | ".join(f"{pick(row):.0f} ms" for row in times) + " |")
    inputs = [awkward(size) for size in SIZES]
    for name, huge in awkward(HUGE).items():
        row = [milliseconds(replace(cases[0], text=texts[name])) for texts in inputs]
        row.append(longest_wait(replace(cases[0], text=huge)))
        print(f"| {name} | " + " | ".join(f"{each:.0f} ms" for each in row) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
