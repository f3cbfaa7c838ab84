"""A long task in real Hermes, on a scripted model that has a 64K window and caches one prompt."""

import asyncio
import json
import os
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from aiohttp import ClientSession

from tests.support.chat import call, calls
from tests.support.hermes import Hermes
from tests.support.model import Model, responding
from tests.support.proxy import ProxyProcess

WINDOW, BYTES_PER_TOKEN = 65_536, 4
SOURCES = [path for path in sorted(Path(asyncio.__file__).parent.glob("*.py")) if path.stat().st_size > 7000]
WORDS = ["await", "cancel", "callback", "loop", "future", "close", "return None", "raise"]
CHECKS = """import sys
count, broken = map(int, sys.argv[1:])
for n in range(count):
    print(f"checks/test_weirs.py::test_level[{n}] {'FAILED' if n == broken else 'PASSED'}")
print(f"FAILED checks/test_weirs.py::test_level[{broken}] - ValueError: gauge_{count}_{broken} is dry")
print(f"=== 1 failed, {count - 1} passed in 0.31s ===")
sys.exit(1)
"""
OVERFLOW = {"error": {"message": "the request exceeds the available context size"}}


@dataclass
class Figures:
    prefill_tokens: int = 0
    summaries: int = 0
    overflows: int = 0
    failures_shown: int = 0
    failures: int = 0
    first_read_is_shown: bool = False


def shared_start(one, other):
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (they are no paths)


def script(seed, rounds):
    """Each round reads, searches and fails a check, and one in ten floods. The first read also comes last."""
    dice, steps, failures = random.Random(seed), [], []
    for number in range(rounds):
        lines = {"offset": 1 + 200 * (number // len(SOURCES)), "limit": dice.randrange(100, 200)}
        count = 2000 + number if number % 10 == 4 else dice.randrange(30, 120)
        broken = dice.randrange(count)
        failures.append(f"gauge_{count}_{broken}")
        steps += [
            ("read_file", {"path": SOURCES[number % len(SOURCES)].name, **lines}),
            ("terminal", {"command": f"grep -n -m 3 '{dice.choice(WORDS)}' *.py | head -n {25 + number}"}),
            ("terminal", {"command": f"python3 checks.py {count} {broken}"}),
        ]
    return [calls(call(tool, **arguments)) for tool, arguments in [*steps, steps[0]]], failures


async def run(folder, *, with_toolweir, seed=1, rounds=29):
    steps, failures = script(seed, rounds)
    figures, cached, last = Figures(failures=len(failures)), "", {}

    def answer(body):
        nonlocal cached, last
        prompt = json.dumps([body.get("tools"), *body["messages"]])
        if len(prompt) > WINDOW * BYTES_PER_TOKEN:
            figures.overflows += 1
            return responding(400, OVERFLOW)
        figures.prefill_tokens += (len(prompt) - shared_start(prompt, cached)) // BYTES_PER_TOKEN
        cached = prompt
        if not body.get("tools"):
            figures.summaries += len(prompt) > 10_000  # A request for a title is smaller.
            return "The model read the sources, searched them and ran the checks. " * 40
        last = last or ({} if steps else body)
        return steps.pop(0) if steps else "Done."

    async with Model().running() as model, ClientSession() as http:
        model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": WINDOW}]})
        model.otherwise = answer
        hermes, proxy = Hermes(folder, model.url), ProxyProcess(http)
        (hermes.work / "checks.py").write_text(CHECKS)
        for path in SOURCES:
            shutil.copy(path, hermes.work)
        await proxy.start("--upstream", model.url, "--data", folder / "data")
        try:
            if with_toolweir:
                await asyncio.to_thread(hermes.set_up, proxy.url)
            assert "Done." in await hermes.ask("Find out why the gauges are dry.")
        finally:
            await proxy.kill()
    shown = "\n".join(str(message.get("content")) for message in last["messages"])
    plain = [line.strip() for line in SOURCES[0].read_text().split("\n")[:100] if not set(line) & set('"\\')]
    figures.failures_shown = sum(failure in shown for failure in failures)
    figures.first_read_is_shown = all(line in shown for line in plain)
    return figures
