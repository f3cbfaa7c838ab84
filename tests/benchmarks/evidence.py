"""How much of each output's evidence reaches the model with no retrieval, and at what size.

python -m tests.benchmarks.evidence CORPUS... [--peer 'NAME=COMMAND {port} {upstream} {data}'] [--lost]
"""

import argparse
import asyncio
import contextlib
from dataclasses import replace
from pathlib import Path

import aiohttp

from tests.benchmarks import contenders
from tests.support import corpus
from tests.support.chat import TERMINAL, chat, results_in, tool_turn
from tests.support.model import Model
from tests.support.proxy import Client


def cut(case, size, head_share):
    head = int(size * head_share)
    return case if len(case.text) <= size else replace(case, text=case.text[:head] + case.text[head - size :])


async def head_and_tail(case, bare):
    return cut(case, 6000, 0.5).result(bare)


async def stock_hermes(case, bare):
    """Hermes 0.19's limits, with a window of 131,072 tokens."""
    if case.tool == "terminal":
        return cut(case, 50_000, 0.4).result(bare)
    if case.tool in ("web_extract", "browser_snapshot"):
        return case.text[:15_000]
    return case.text if len(case.text) <= 78_643 else case.text[:1500]


@contextlib.asynccontextmanager
async def proxied(command, model, http):
    async with contenders.running(command, model.url) as proxy:
        client = Client(http)
        client.url = proxy.url

        async def shown(case, bare):
            tool = {**TERMINAL, "function": {**TERMINAL["function"], "name": case.tool}}
            turn = tool_turn(case.result(bare), case.tool, **case.arguments)
            body = chat(*turn, task=case.task, model=contenders.MODEL, tools=[tool], stream=True)
            (await client.send(body, headers={"Authorization": "Bearer none"})).raise_for_status()
            return results_in(model.chats[-1])[0]

        yield shown


async def print_rows(name, method, corpora, show_lost):
    for bare in (False, True):
        cells, losses = [], []
        for cases in corpora:
            shown = [await method(case, bare) for case in cases]
            lost = [(c.id, n) for c, text in zip(cases, shown, strict=True) for n in c.missing_from(text)]
            needles = sum(len(case.needles) for case in cases)
            cells.append(f"{needles - len(lost)}/{needles} in {sum(map(len, shown)) / len(cases):,.0f}")
            losses += lost
        print(f"| {name}{', bare' * bare} | {' | '.join(cells)} |", flush=True)
        for case, needle in losses if show_lost and name.startswith("Toolweir") else ():
            print(f"    {case}: {needle}")


async def main(folders, peer, lost):
    corpora = [list(corpus.load(folder)) for folder in folders]
    print(f"| Method | {' | '.join(folder.name for folder in folders)} |\n|---{'|---' * len(folders)}|")
    serve = contenders.SERVE
    commands = {"Toolweir": serve, "Toolweir, `reference` mode": f"{serve} --mode reference"}
    async with aiohttp.ClientSession() as http:
        for name, command in (commands | dict(each.split("=", 1) for each in peer)).items():
            async with Model().running() as model, proxied(command, model, http) as method:
                await print_rows(name, method, corpora, lost)
    await print_rows("First and last 3,000 characters", head_and_tail, corpora, lost)
    await print_rows("Stock Hermes's cuts, simulated", stock_hermes, corpora, lost)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", metavar="CORPUS", type=Path, nargs="+")
    parser.add_argument("--peer", action="append", default=[], help="Another proxy to score.")
    parser.add_argument("--lost", action="store_true", help="List the needles that Toolweir lost.")
    asyncio.run(main(**vars(parser.parse_args())))
