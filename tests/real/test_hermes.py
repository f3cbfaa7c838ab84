import json
import re

import pytest

from tests.support.chat import (
    assert_each_extends_the_last,
    assert_every_call_has_its_result,
    call,
    calls,
    id_in,
    results_in,
    tool_names,
)
from tests.support.hermes import Hermes
from tests.support.model import responding

pytestmark = pytest.mark.hermes

BUILD = """
for n in $(seq 1 900); do
  echo "compiling module $n of 900 into build/m$n.o"
  if [ $n = 450 ]; then echo "src/m450.c:17:5: error: 'depth' undeclared" >&2; fi
done
exit 2
"""


async def test_hermes_runs_a_noisy_failure_and_never_sees_our_tool(spawn, model, tmp_path):
    proxy = await spawn()
    hermes = Hermes(tmp_path, f"{proxy.url}/v1")
    (hermes.work / "build.sh").write_text(BUILD)
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": 131072}]})

    def choose(body):
        results = results_in(body)
        if not results:
            return calls(call("terminal", command="sh build.sh"))
        digest = json.loads(results[0])["output"]
        line = int(re.search(r"^(\d+)\|.*'depth' undeclared", digest, re.MULTILINE)[1])
        if len(results) == 1:
            read = call("artifact_read", id=id_in(digest), start_line=line - 100, end_line=line - 99)
            return calls(read, content="Let me look.")
        if len(results) == 2:
            return calls(
                call("artifact_search", id=id_in(digest), pattern="m777"), call("terminal", command="echo hi")
            )
        return "The build stops at m450.c."

    model.otherwise = choose
    assert "The build stops at m450.c." in await hermes.ask("Build it and tell me what fails.")

    assert len(model.chats) == 4
    assert_each_extends_the_last(model.chats)
    assert_every_call_has_its_result(model.chats[-1])
    assert tool_names(model.chats[0])[-2:] == ["artifact_read", "artifact_search"]
    digest, page, hits, echoed = results_in(model.chats[-1])
    assert len(digest) <= 6000
    assert json.loads(digest)["exit_code"] == 2
    assert "351|compiling module 351 of 900" in page
    assert "778|compiling module 777 of 900" in hits
    assert json.loads(echoed)["output"] == "hi"

    history = hermes.history()
    assert "artifact_" not in json.dumps(history)
    original, _ = (content for role, content, _ in history if role == "tool")
    assert len(original) > 35_000
    assert (await proxy.fetch(f"/artifacts/{id_in(digest)}/raw")).data.decode() == original
