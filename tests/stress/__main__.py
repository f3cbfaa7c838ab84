"""Runs the fault scenarios against `toolweir serve` on loopback, and exits with 1 if a bound is missed."""

import asyncio
import inspect
import resource
import sys
import time
import traceback

import click
import uvloop

from proxy.cli.options import DURATION
from tests.stress import bad_input, clients, crashes, crowds, neighbour, scaling, soak
from tests.stress.rig import Rig

SCENARIOS = {
    "streams": crowds.slow_streams,
    "limits": crowds.limits,
    "floods": crowds.floods,
    "kills": crashes.kills,
    "corruptions": crashes.corruptions,
    "neighbour": neighbour.large_results,
    "stalled": clients.stalled_readers,
    "abandoned": clients.abandoned_calls,
    "refusals": bad_input.refusals,
    "scaling": scaling.tenfold,
}
SCENARIO_SECONDS = 300


async def run(name, scenario, seed, seconds):
    print(f"\n{name}: {inspect.getdoc(scenario).splitlines()[0]}", flush=True)
    started, rig = time.monotonic(), Rig(seed)
    try:
        async with rig.running(), asyncio.timeout(seconds):
            await scenario(rig)
    except Exception:
        traceback.print_exc()
        rig.missed += 1
    print(f"  {'FAILED' if rig.missed else 'passed'} in {time.monotonic() - started:.0f} s", flush=True)
    return not rig.missed


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--soak", "soaks", is_flag=True, help="Run the soak, after any scenarios that are named.")
@click.option("--soak-time", type=DURATION, default="10m", show_default=True)
@click.option("--seed", default=1, show_default=True, help="For the faults' moments, and the soak's mix.")
def main(names, soaks, soak_time, seed):
    if sys.platform != "linux":
        raise click.ClickException("the scenarios read the proxy's memory from /proc, so they need Linux")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    chosen = {name: (SCENARIOS[name], SCENARIO_SECONDS) for name in names or (() if soaks else SCENARIOS)}
    if soaks:
        chosen["soak"] = soak.lasting(soak_time), soak.MOST_FILLING_SECONDS + soak_time + SCENARIO_SECONDS
    failed = [name for name, (each, limit) in chosen.items() if not uvloop.run(run(name, each, seed, limit))]
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nEvery bound was kept.")
    sys.exit(bool(failed))


main(prog_name="python -m tests.stress")
