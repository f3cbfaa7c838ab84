import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.chat import chat
from tests.support.console import ATTACK, call_link, card, enter, follow, open_tab, rows, sign_in
from tests.support.household import CHAT, OUT_OF_MEMORY, mixed_traffic
from tests.support.model import responding
from tests.support.policy import key_of
from tests.support.proxy import free_port, until
from tests.support.slots import Turnstile

pytestmark = pytest.mark.browser


async def make_calls(network, number):
    for _ in range(number):
        await network.call("emily", CHAT, chat())


async def expect_calls(page, calls):
    async def are_listed():
        listed = await page.locator("tbody a").evaluate_all("(links) => links.map((link) => link.hash)")
        return listed == [f"#/calls/{call['id']}" for call in calls]

    await until(are_listed)


async def test_a_failed_call_is_found_and_says_why_as_text(page, network):
    await network.start()
    reason = f"{OUT_OF_MEMORY} {ATTACK}"
    network.model.will("Fine.", responding(500, {"error": {"message": reason}}))
    await make_calls(network, 3)
    await sign_in(page, network, "calls")
    await expect(rows(page)).to_have_count(3)

    await page.get_by_label("Show").select_option("Failed")
    await expect(rows(page)).to_have_count(1)
    await expect(rows(page)).to_contain_text(reason)
    await rows(page).get_by_role("link").click()
    await expect(card(page, "The reason")).to_contain_text(reason)
    assert await page.locator("main script, main img").count() == 0


async def test_calls_are_sorted_by_the_time_they_took(page, network):
    async def slowly(request):
        await asyncio.sleep(0.2)
        return await responding(200, {})(request)

    await network.start()
    network.model.will("Quick.", slowly)
    await make_calls(network, 5)
    calls = await network.calls()
    await sign_in(page, network, "calls")

    await page.get_by_label("Order").select_option("Slowest first")
    await expect_calls(page, sorted(calls, key=lambda call: -call["seconds"]))
    await page.get_by_label("Order").select_option("Oldest first")
    await expect_calls(page, calls[::-1])


async def test_each_count_leads_to_what_it_counts(page, network):
    await mixed_traffic(await network.start(), 2)
    await sign_in(page, network)
    for words, listed, chosen in (("12", 12, "calls"), ("4 failed", 4, "failed"), ("6 denied", 6, "denied")):
        await follow(page, words)
        await expect(page.get_by_label("Show")).to_have_value(chosen)
        await expect(rows(page)).to_have_count(listed)
        await open_tab(page, "Overview")

    await open_tab(page, "Routes")
    await page.get_by_role("row", name="otto → local").get_by_role("link", name="2", exact=True).click()
    await expect(rows(page)).to_have_text([re.compile("slot was lost.*otto"), re.compile("CUDA.*otto")])


async def test_older_and_newer_skip_and_repeat_nothing_while_calls_arrive(page, network):
    await make_calls(await network.start(), 105)
    calls = await network.calls("limit=105")
    await sign_in(page, network, "calls")
    await expect(page.get_by_role("link", name="Newer")).to_have_count(0)

    await follow(page, "Older")
    await expect_calls(page, calls[50:100])
    await make_calls(network, 2)
    await follow(page, "Older")
    await expect_calls(page, calls[100:])
    await expect(page.get_by_role("link", name="Older")).to_have_count(0)
    await follow(page, "Newer")
    await expect_calls(page, calls[50:100])
    await follow(page, "Newer")
    await expect_calls(page, await network.calls("limit=50"))


async def test_back_returns_to_the_filter_and_the_row_though_calls_have_come(page, network):
    await make_calls(await network.start(), 40)
    link = call_link(page, (await network.calls())[30]["id"])
    await sign_in(page, network, "calls?caller=emily&show=calls")
    await link.scroll_into_view_if_needed()
    place = await link.bounding_box()
    await link.click()
    await expect(card(page, "Details")).to_be_visible()

    await make_calls(network, 3)
    await page.go_back()
    await expect(link).to_be_focused()
    assert await link.bounding_box() == pytest.approx(place, abs=1)
    await expect(page.get_by_label("Caller")).to_have_value("emily")
    await expect(page.get_by_label("Show")).to_have_value("calls")


async def test_the_filter_finds_the_unknown_caller(page, network):
    await make_calls(await network.start(), 2)
    await network.call("stranger", CHAT, chat())
    await sign_in(page, network, "calls")
    await enter(page, "Caller", "unknown")
    await expect(rows(page)).to_have_text([re.compile(f"401 unknown key.*POST {CHAT}")])
    await enter(page, "Caller", "nobody")
    await expect(page.get_by_text("No call matches")).to_be_visible()


async def test_a_call_shows_its_wait_its_fallback_and_its_masks(page, network):
    upstreams = network.document["upstreams"]
    upstreams["local"] |= {"url": f"http://127.0.0.1:{free_port()}/v1", "fallback": "spare"}
    upstreams["spare"] = {"kind": "model", "url": network.model.url, "slots": 1, "remote": True}
    network.document["callers"]["emily"]["routes"]["spare"] = {"capabilities": ["infer"]}
    turnstile = Turnstile(network.model)
    await network.start()
    calls = [asyncio.create_task(network.call("emily", CHAT, chat(task=key_of("otto")))) for _ in range(2)]
    await network.proxy.wait_for_metric("toolweir_calls_total", 2, category="failed")
    turnstile.open()
    await asyncio.gather(*calls)
    await sign_in(page, network, f"calls/{(await network.calls())[0]['id']}")
    await expect(card(page, "Where the time went")).to_contain_text("Waiting for a slot")
    await expect(card(page, "Details")).to_contain_text(
        re.compile(r"Fallback for\s*local\s*Masked\s*1 secret")
    )
