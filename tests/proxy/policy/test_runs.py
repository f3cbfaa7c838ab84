"""A dispatched run goes on after its call has ended."""

import uuid

import pytest

from proxy.relays import runs
from tests.support.model import event, responding, streaming
from tests.support.policy import AGENT_KEY
from tests.support.proxy import until

RUNS, TASK = "/to/tutor/v1/runs", {"input": "Review it."}


async def dispatch(network, name="emily"):
    """Returns the run's path at the agent."""
    run = f"run_{uuid.uuid4().hex}"
    path, routes = f"/v1/runs/{run}", network.agent.routes
    routes["/v1/runs"] = responding(202, {"run_id": run, "status": "started"})
    routes[path] = routes[f"{path}/stop"] = responding(200, {"status": "running"})
    assert (await network.call(name, RUNS, TASK)).status == 202
    return path


@pytest.fixture
def limited(network):
    network.route("emily", "tutor")["limits"] = {"concurrent_calls": 2}
    return network


async def test_a_run_counts_as_a_concurrent_call_until_its_caller_sees_it_end(limited, monkeypatch):
    monkeypatch.setattr(runs, "_POLL_SECONDS", 3600)
    await limited.start()
    first, second = await dispatch(limited), await dispatch(limited)
    await limited.proxy.stop()
    await limited.start()
    await limited.call("emily", f"/to/tutor{first}")
    await limited.denied("concurrent_calls", "emily", RUNS, TASK, status=429)
    await dispatch(limited, "otto")
    limited.agent.routes[first] = responding(200, {"status": "failed"})
    limited.agent.routes[f"{second}/events"] = streaming(event({"event": "run.cancelled"}))
    for path in (first, f"{second}/events"):
        await limited.call("emily", f"/to/tutor{path}")
        await dispatch(limited)
        await limited.denied("concurrent_calls", "emily", RUNS, TASK, status=429)


async def test_a_run_that_nobody_asks_about_frees_its_place_when_it_ends_or_is_forgotten(
    limited, monkeypatch
):
    monkeypatch.setattr(runs, "_POLL_SECONDS", 0.01)
    await limited.start()
    first, second = await dispatch(limited), await dispatch(limited)
    holds, asked = limited.proxy.server.store.holds, len(limited.agent.seen)
    before = len(holds.runs())
    limited.agent.routes[first] = responding(503, {})
    await until(lambda: len(limited.agent.seen) > asked + 6)
    assert len(holds.runs()) == before == 2
    limited.agent.routes[first] = responding(200, {"status": "completed"})
    del limited.agent.routes[second]
    await until(lambda: not holds.runs())
    await dispatch(limited)


async def test_revoking_a_route_stops_its_runs_and_no_others(network, monkeypatch):
    monkeypatch.setattr(runs, "_POLL_SECONDS", 0.01)
    await network.start()
    emilys, _ = await dispatch(network), await dispatch(network, "otto")
    before = len(network.agent.seen)
    network.route("emily", "tutor")["capabilities"] = ["chat"]
    await network.reload()
    await until(lambda: len(network.proxy.server.store.holds.runs()) == 1)
    [stop] = network.agent.seen[before:]
    assert (stop.method, stop.target) == ("POST", f"{emilys}/stop")
    assert stop.headers["Authorization"] == f"Bearer {AGENT_KEY}"
