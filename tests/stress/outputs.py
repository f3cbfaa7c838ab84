"""Tool results of any size, in the shapes that cost the most in different ways. No two are the same."""

import json
import random

from tests.support.chat import envelope


def log(size, seed):
    dice, lines, length = random.Random(seed), [], 0
    while length < size:
        n = len(lines)
        level = "ERROR" if dice.random() < 0.002 else "INFO"
        lines.append(
            f"10:{n // 60 % 60:02}:{n % 60:02} {level} worker-{dice.randrange(9)} "
            f"stored batch {dice.randrange(10**6)} in {dice.random():.3f}s\n"
        )
        length += len(lines[-1])
    return "".join(lines)


def records(size, seed):
    dice = random.Random(seed)
    return json.dumps(
        [
            {"id": n, "station": f"gauge-{dice.randrange(10**6)}", "levels": [dice.randrange(999), n % 7]}
            for n in range(size // 63)
        ]
    )


SHAPES = {
    "a log": log,
    "a log in an envelope": lambda size, seed: envelope(log(size, f"envelope {seed}")),
    "JSON records": records,
    "one line": lambda size, seed: log(size, seed).replace("\n", " "),
}
