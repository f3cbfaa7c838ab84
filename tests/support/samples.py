"""Made-up tool output of each kind."""

import random

WORDS = [
    *("anchor", "basin", "cable", "delta", "ember", "fjord", "gauge", "harbor", "inlet", "jetty", "kelp"),
    *("lagoon", "marsh", "north", "otter", "pier", "quay", "reef", "shoal", "tide", "upland", "valve"),
]
PAIRS = [(first, second) for first in WORDS for second in WORDS]
SOURCE = "".join(f"def {a}_{b}(level):\n\treturn level * {len(a)} + {len(b)}  \n\n" for a, b in PAIRS * 2)


def orders(count, seed=0):
    dice = random.Random(seed)
    return [
        {
            "id": 9007199254740993 + number,
            "status": "completed",
            "total": f"{dice.randrange(100, 90_000):,}",
            "billing": {
                "name": " ".join(dice.sample(WORDS, 2)).title(),
                "email": f"{dice.choice(WORDS)}{number}@example.com",
                "zip": f"{dice.randrange(9999):05}",
                "country": "US",
            },
            "items": [{"sku": dice.choice(WORDS), "count": dice.randrange(1, 9)} for _ in range(number % 3)],
            "note": " ".join(dice.choices(WORDS, k=40)),
            "currency": "USD",
        }
        for number in range(count)
    ]


def prose(paragraphs, seed=0):
    dice = random.Random(seed)
    return "\n\n".join(" ".join(dice.choices(WORDS, k=50)).capitalize() + "." for _ in range(paragraphs))


def diff_of(path, removed, added):
    head = [f"diff --git a/{path} b/{path}", f"--- a/{path}", f"+++ b/{path}"]
    hunk = f"@@ -1,{len(removed)} +1,{len(added)} @@"
    return "\n".join([*head, hunk, *(f"-{line}" for line in removed), *(f"+{line}" for line in added)])


def remarks(seed, count=30):
    """Lines of 60 characters or so. They hold no names, and no other seed gives any of them."""
    dice = random.Random(seed)
    return [" ".join(dice.choices(WORDS, k=10)) for _ in range(count)]


def notes(seed, count=30):
    return "\n".join(remarks(seed, count))


def numbered(lines, first=1):
    """As `cat -n` shows them."""
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


def failing_run(got, seed="run"):
    """Of pytest. Two with one seed differ in what the test got."""
    return "\n".join(
        [
            "=================================== FAILURES ===================================",
            "_________________________________ test_level __________________________________",
            "    def test_level():",
            *(f"        note({line!r})" for line in remarks(seed, 20)),
            ">       assert level() == 7",
            f"E       assert {got} == 7",
            "tests/test_io.py:31: AssertionError",
            "=========================== short test summary info ============================",
            f"FAILED tests/test_io.py::test_level - assert {got} == 7",
            "1 failed, 12 passed in 0.31s",
        ]
    )
