"""The report's savings, held against two runs of real Hermes: one with Toolweir, and one without."""

import json

import pytest

from tests.support.chat import call, calls, results_in
from tests.support.hermes import Hermes
from tests.support.model import responding
from tests.support.traffic import report_of

pytestmark = pytest.mark.hermes


@pytest.mark.parametrize(
    ("command", "lines", "window"),
    [
        ("sh build.sh", 700, 65_536),
        ("sh build.sh", 4000, 65_536),
        ("sh build.sh", 4000, 262_144),
        ("cat noise", 4000, 65_536),
    ],
    ids=["Hermes sends it whole", "it sends a preview", "it sends both ends", "we make no digest"],
)
async def test_the_report_gives_the_difference_from_stock_hermes(
    spawn, model, tmp_path, command, lines, window
):
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "gpt-4o", "context_length": window}]})
    build = calls(call("terminal", "call_build", command=command))
    model.otherwise = lambda body: "Done." if results_in(body) or "tools" not in body else build
    proxy, sizes = await spawn(), []
    for name in ("stock", "ours"):
        hermes = Hermes(tmp_path / name, model.url)
        (hermes.work / "noise").write_text(
            "".join(f"compiling module {n} into build/m{n}.o\n" for n in range(lines))
        )
        (hermes.work / "build.sh").write_text("cat noise; exit 2")
        if name != "stock":
            hermes.set_up(proxy.url)
        await hermes.ask("Build it.")
        sizes.append(len(json.dumps([body for body in model.chats if results_in(body)][-1])))

    # Bytes can be held to the wire. Tokens are estimates, at a rate that takes a few calls to learn.
    report, saved = await report_of(proxy), await proxy.metric("toolweir_net_saved_bytes")
    assert saved == pytest.approx(sizes[0] - sizes[1], rel=0.05, abs=400)
    assert report["avoided_prefill"]["tokens"] == pytest.approx(saved / 3.5, rel=0.3, abs=200)
    assert (report["conversations"]["count"], report["totals"]["errors"]) == (1, 0)
