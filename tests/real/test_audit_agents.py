"""`toolweir audit` on what the real agents write, each through a compaction of its own."""

import json

import pytest

from tests.real.test_coding_agents import _loopback_alone  # noqa: F401 (it guards these tests too)
from tests.support.agents import AGENTS, Claude, Codex, Opencode, Pi
from tests.support.apis import Step
from tests.support.chat import big_log, lines_of
from tests.support.transcripts import facts_of, snapshot

pytestmark = pytest.mark.agents

NAMES = {Claude: "Claude Code", Codex: "Codex", Opencode: "opencode", Pi: "pi"}
COMPACTED = {
    Claude: b'"compact_boundary"',
    Codex: b'"type":"compacted"',
    Opencode: b'"type":"compaction"',
    Pi: b'"type":"compaction"',
}


@pytest.mark.parametrize("kind", AGENTS)
async def test_the_audit_finds_what_the_agent_sent(model, tmp_path, kind):
    agent = kind(tmp_path, model)
    agent.configure(model.root)
    api = agent.api
    (agent.project / "build").write_text("cat noise; sleep 0.5")
    (agent.project / "noise").write_text(lines_of(big_log(), 350, 650))
    api.will(agent.shell("sh build"), agent.shell("echo gauge_read build/444.o"), Step("It is the linker."))
    # Each agent compacts when the server reports a full window.
    api.tokens_in = lambda body: 990_000 if len(api.sent) == 3 else 100
    await agent.say("Why does the build fail?", through_toolweir=False)
    sent = api.results_in(api.sent[2])
    await agent.say("Are you sure?", again=True, through_toolweir=False)
    before = snapshot(agent.home)
    assert any(COMPACTED[kind] in content for content in before.values() if content)

    facts = facts_of(agent.home)
    replies = 5 if kind is Opencode else 4  # It tells the model to go on after a compaction.
    assert snapshot(agent.home) == before
    assert (facts["conversations"], facts["problems"]) == ({NAMES[kind]: 1}, [])
    assert (facts["replies"], facts["results"], facts["shortened"]) == (replies, 2, 1)
    assert facts["context_tokens"]["tool"] == pytest.approx(len("".join(sent)) / 4, rel=0.01)
    whole = len(json.dumps(api.sent[2])) / 4
    assert facts["largest_prompt_tokens"]["without"]["p100"] == pytest.approx(whole, rel=0.15)
    assert (facts["names"]["used"], facts["names"]["hidden_by_digests"]) == (3, 2)
