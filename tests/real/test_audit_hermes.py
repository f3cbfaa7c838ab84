"""`toolweir audit` on the store of a real Hermes that has compacted."""

import pytest

from tests.support.chat import call, calls, results_in
from tests.support.hermes import Hermes
from tests.support.model import responding
from tests.support.transcripts import facts_of, snapshot

pytestmark = pytest.mark.hermes

STEPS = 12


@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "into a child session"])
async def test_the_audit_counts_each_result_once(model, tmp_path, in_place):
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 65_536}]})
    hermes, sent = Hermes(tmp_path, model.url, compression={"in_place": in_place}), []
    (hermes.work / "build.sh").write_text(
        'for n in $(seq 700); do echo "compiling $n into build/m$1_$n.o"; done'
    )

    def choose(body):
        if "tools" not in body:
            return "A summary."
        sent.append("".join(results_in(body)[-1:]))
        return calls(call("terminal", command=f"sh build.sh {len(sent)}")) if len(sent) <= STEPS else "Built."

    model.otherwise = choose
    await hermes.ask("Build every part.")
    history, before = hermes.history(), snapshot(hermes.home)
    assert sum(role == "tool" for role, *_ in history) > STEPS, "no compaction copied a result"

    facts = facts_of(tmp_path / "user", HERMES_HOME=str(hermes.home))
    assert snapshot(hermes.home) == before
    assert (facts["conversations"], facts["problems"]) == ({"Hermes": 1}, [])
    assert (facts["replies"], facts["results"], facts["shortened"]) == (STEPS + 1, STEPS, STEPS)
    assert facts["context_tokens"]["tool"] == pytest.approx(len("".join(set(sent))) / 4, rel=0.01)
    assert facts["compactions"]["without"] > facts["compactions"]["with"] == 0
