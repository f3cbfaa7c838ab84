import asyncio
import json

import pytest
from playwright.async_api import expect

from tests.support.chat import chat
from tests.support.cli import toolweir
from tests.support.console import rows, sign_in, tile
from tests.support.household import mixed_traffic
from tests.support.traffic import answering

pytestmark = pytest.mark.browser


async def test_the_overview_has_the_totals_of_the_report(page, network):
    await mixed_traffic(await network.start(), 3)
    await sign_in(page, network)
    await expect(tile(page, "Calls")).to_be_visible()
    done = await asyncio.to_thread(toolweir, "report", "--json", "--data", network.proxy.data)
    report = json.loads(done.out)

    totals, avoided = report["totals"], report["avoided_prefill"]["tokens"]
    assert (totals["calls"], totals["errors"], totals["denials"]) == (18, 6, 9)
    await expect(tile(page, "Calls").get_by_role("link")).to_have_text(["18", "6 failed", "9 denied"])
    assert avoided > 1000
    await expect(tile(page, "Prefill avoided").locator("strong")).to_have_text(f"{avoided / 1000:.3g}K")
    await expect(page.get_by_text(f"That avoids {avoided:,} in all.")).to_be_visible()


async def test_a_cache_figure_is_shown_only_once_a_server_gives_one(page, proxy, model):
    await proxy.send(chat())
    await page.goto(f"{proxy.url}/console")
    hits = tile(page, "Prefix cache hits")
    await expect(hits.locator("strong, small")).to_have_text(["–", "no server has given a cache figure"])
    await expect(rows(page).last).not_to_contain_text("%")

    model.will(answering(model, {"content": "Cold."}, cached=0))
    await proxy.send(chat(stream=True))
    await expect(hits.locator("strong")).to_have_text("0%")
