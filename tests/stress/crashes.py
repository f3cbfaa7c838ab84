"""Losing the process or the ledger under load."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

from tests.stress.workload import AGENTS, Workload
from tests.support.proxy import until
from tests.support.stored import overwrite

KILLS, CORRUPTIONS = 25, 5
PAGE = 4096


async def kills(rig):
    """SIGKILL at random moments, 25 times, while 8 agents send results and the model reads them back."""
    workload, early = Workload(rig), 0
    for number in range(KILLS):
        proxy = await rig.serve("--budget", 2000 + 100 * number)  # so that a lost pin would change a digest
        await workload.fetch_new_ids(proxy)
        agents = [asyncio.create_task(workload.work(proxy, n)) for n in range(AGENTS)]
        await asyncio.sleep(rig.chance.uniform(0.05, 1.5))
        early += sum(agent.done() for agent in agents)
        await proxy.kill()
        await asyncio.gather(*agents)
    rig.equal("calls that failed before a kill", early, 0)
    await workload.judge()


async def corruptions(rig):
    """Two busy proxies share a ledger, and a page that both write to is overwritten, 5 times."""
    workload, proxies, data = Workload(rig), [await rig.serve(), await rig.serve()], Path(rig.data)

    def rebuilds():
        return len(list(data.glob("damaged-ledger-*")))

    async def are_ready():
        damaged = [await proxy.metric("toolweir_damaged_ledgers") for proxy in proxies]
        statuses = [(await proxy.fetch("/readyz")).status for proxy in proxies]
        return (damaged, statuses) == ([rebuilds()] * 2, [200] * 2)

    agents = [asyncio.create_task(workload.work(proxies[n // 2 % 2], n)) for n in range(AGENTS)]
    for number in range(CORRUPTIONS):
        await asyncio.sleep(rig.chance.uniform(0.5, 1.5))
        while not await asyncio.to_thread(_overwrite_an_index, data / "ledger.sqlite"):
            await asyncio.sleep(0.05)
        await until(lambda: rebuilds() > number)  # noqa: B023
        await until(are_ready)
    rig.equal("calls that failed", sum(agent.done() for agent in agents), 0)
    workload.stopping = True
    await asyncio.gather(*agents)
    await until(are_ready)
    rig.equal("ledgers set aside", rebuilds(), CORRUPTIONS)
    for proxy in proxies:
        await proxy.kill()
    await workload.judge()


def _overwrite_an_index(path):
    """No row is on that page, so none may be lost. False if a newer copy in the journal would hide it."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as ledger:
        [(page,)] = ledger.execute("SELECT rootpage FROM sqlite_master WHERE name = 'calls_by_age'")
        ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        ledger.execute("BEGIN IMMEDIATE")
        if path.with_name(f"{path.name}-wal").stat().st_size:
            return False
        overwrite(path, (page - 1) * PAGE, b"\xff" * PAGE)
        return True
