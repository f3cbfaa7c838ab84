"""How long a digest takes: for real output at several sizes, and for input built to be slow.

python -m tests.benchmarks.digest_speed CORPUS...
"""

import json
import random
import statistics
import sys
import time
from dataclasses import replace

from tests.support import corpus

SIZES = (50_000, 500_000, 10_000_000)


def milliseconds(case):
    """From the result as it arrives to the digest in its envelope. Storing is not included."""
    result = case.result()
    runs = []
    for _ in range(7 if len(result) < 1_000_000 else 3):
        start = time.perf_counter()
        corpus.verdict_on(result, case.tool, case.arguments, case.task)
        runs.append(time.perf_counter() - start)
    return statistics.median(runs) * 1000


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
    print("| Input | " + " | ".join(f"{size // 1000:,} KB" for size in SIZES) + " |")
    print("|---" * (len(SIZES) + 1) + "|")
    times = [[milliseconds(resized(case, size)) for case in cases] for size in SIZES]
    for name, pick in (("median", statistics.median), ("slowest", max)):
        print(f"| {len(cases)} logs, {name} | " + " | ".join(f"{pick(row):.0f} ms" for row in times) + " |")
    inputs = [awkward(size) for size in SIZES]
    for name in inputs[0]:
        row = [milliseconds(replace(cases[0], text=texts[name])) for texts in inputs]
        print(f"| {name} | " + " | ".join(f"{each:.0f} ms" for each in row) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
