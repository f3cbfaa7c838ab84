import asyncio
import json
import math
import os
import re
import subprocess

import pytest
import yaml

from dashboards import generate
from tests.support.chat import big_log, chat, tool_turn
from tests.support.collector import Collector
from tests.support.household import mixed_traffic
from tests.support.policy import bearer, key_of
from tests.support.proxy import ROOT, free_port, until
from tests.support.reading import Reader, with_a_window
from tests.support.traffic import agent_turn, report_of, timed

pytestmark = pytest.mark.prometheus


def queries():
    for text in generate.files().values():
        for panel in json.loads(text)["panels"]:
            for target in panel["targets"]:
                yield (
                    panel["title"],
                    target["expr"].replace("$__rate_interval", "1m").replace("$__range", "5m"),
                )


def test_the_alert_rules_pass_their_tests():
    folder = ROOT / "dashboards/prometheus"
    subprocess.run(["promtool", "test", "rules", folder / "alerts.test.yaml"], check=True)
    rules = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"][0]["rules"]
    tests = yaml.safe_load((folder / "alerts.test.yaml").read_text())["tests"]
    assert [rule["alert"] for rule in rules] == [test["name"] for test in tests]


@pytest.fixture
async def prometheus(http, tmp_path):
    """With the compose stack's own configuration, but for its paths and its pace."""
    port, processes = free_port(), []

    async def start(target):
        config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
        config |= {
            "global": {"scrape_interval": "500ms"},
            "rule_files": [str(ROOT / "dashboards/prometheus/alerts.yaml")],
        }
        config["scrape_configs"][0] |= {
            "authorization": {"credentials": key_of("otto")},
            "static_configs": [{"targets": [target]}],
        }
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/tsdb"]
        flags += [f"--web.listen-address=127.0.0.1:{port}", "--enable-feature=exemplar-storage"]
        processes.append(subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL))
        return ask

    async def ask(query, route="query"):
        try:
            async with http.get(
                f"http://127.0.0.1:{port}/api/v1/{route}", params={"query": query}
            ) as response:
                assert response.status in (200, 503), await response.text()
                return (await response.json())["data"] if response.status == 200 else None
        except OSError:
            return None

    yield start
    for process in processes:
        process.kill()
        process.wait()


async def test_every_panel_has_data_under_traffic(network, spawn, prometheus):
    network.document["upstreams"]["tutor"]["remote"] = True
    network.document["callers"]["otto"]["metrics"] = True  # Prometheus scrapes with this key.
    network.file.write_text(with_a_window(network, warm=True).text())
    collector = Collector()
    async with collector.running() as variables:
        network.proxy = proxy = await spawn("--policy", network.file, env=os.environ | variables)
        ask = await prometheus(proxy.url.removeprefix("http://"))
        waiting, seeds = set(queries()), iter(range(10**6))

        async def all_have_data():
            await agent_turn(proxy, network.model, big_log(next(seeds)), bearer("emily"))
            await network.call("emily", "/to/tutor/v1/runs", {"input": "Review it."})
            await network.call("emily", "/to/frontier/v1/chat/completions", {})
            if any("batch" in query or "aged" in query for _, query in waiting):
                await Reader(network).end_a_turn_near_a_batch()
            await asyncio.sleep(0.5)
            for title, query in list(waiting):
                # A fallback to zero would pass for data.
                data = await ask(query.removesuffix(" or vector(0)") if "Failed" not in title else query)
                if data and any(math.isfinite(float(each["value"][1])) for each in data["result"]):
                    waiting.remove((title, query))
            return not waiting

        try:
            await until(all_have_data, 90)
        except TimeoutError:
            pytest.fail(f"no data for {waiting}")
        [series, *_] = await ask("toolweir_request_duration_seconds_bucket", "query_exemplars")
        assert series["exemplars"][0]["labels"]["trace_id"] in {span.trace for span in collector.spans}

    scraped = (await proxy.fetch("/metrics")).data
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=scraped, capture_output=True, check=False
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


async def test_the_overviews_figures_are_the_reports(network, prometheus):
    network.document["callers"]["otto"]["metrics"] = True
    proxy = (await with_a_window(network, warm=False).start()).proxy
    ask = await prometheus(proxy.url.removeprefix("http://"))

    async def value_of(query):
        data = await ask(query)
        return float(data["result"][0]["value"][1]) if data and data["result"] else None

    await until(lambda: value_of("up"))
    await mixed_traffic(network, 3)
    await Reader(network).read_until_a_batch()
    network.model.will(timed(2000, 20_000))
    await proxy.send(chat(*tool_turn(big_log(9))), headers=bearer("otto"))
    report = await report_of(proxy)
    totals, saved = report["totals"], report["avoided_prefill"]
    expected = {
        "Prefill avoided, in tokens": saved["tokens"],
        "Prefill avoided, in time": saved["seconds"],
        "Calls": totals["calls"],
        "Failed calls": totals["errors"],
        "Denials": totals["denials"],
        "Prefix cache hits": totals["cached_tokens"] / totals["cache_reported_tokens"],
    }
    assert all(expected.values())

    async def is_scraped():
        return await value_of('toolweir_calls_total{category="ok"}') == totals["calls"] - totals["errors"]

    await until(is_scraped)
    # `increase` extrapolates to the ends of its range. These counters began at zero, so they are exact.
    shown = {
        title: await value_of(re.sub(r"increase\((.+?)\[5m\]\)", r"\1", query))
        for title, query in queries()
        if title in expected
    }
    assert shown == pytest.approx(expected)
