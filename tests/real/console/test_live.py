import signal

import pytest
from playwright.async_api import expect

from tests.support.chat import chat
from tests.support.console import call_link, enter, rows, sign_in
from tests.support.household import CHAT

pytestmark = pytest.mark.browser


async def test_updates_go_on_under_a_filter_and_leave_typing_alone(page, network):
    await network.start()
    for name in ("emily", "otto"):
        await network.call(name, CHAT, chat())
    await sign_in(page, network, "calls")
    await enter(page, "Caller", "otto")
    await expect(rows(page)).to_have_count(1)

    await page.get_by_label("Caller").fill("emi")
    for name in ("emily", "otto"):
        await network.call(name, CHAT, chat())
    await expect(rows(page)).to_contain_text(["otto", "otto"])
    await expect(rows(page)).to_have_count(2)
    await expect(page.get_by_label("Caller")).to_have_value("emi")
    await expect(page.get_by_label("Caller")).to_be_focused()


async def test_an_update_keeps_the_scroll_and_the_focus_so_enter_opens_the_same_call(page, network):
    await network.start()
    for _ in range(5):
        await network.call("emily", CHAT, chat())
    number = (await network.calls())[2]["id"]
    await page.set_viewport_size({"width": 600, "height": 800})
    await sign_in(page, network, "calls")
    await call_link(page, number).focus()
    table = page.locator(".scrolls")
    await table.evaluate("(table) => table.scrollTo(60, 0)")

    for _ in range(2):
        await network.call("otto", CHAT, chat())
    await expect(rows(page)).to_have_count(7)
    await expect(table).to_have_js_property("scrollLeft", 60)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Call {number}")


async def test_a_hung_proxy_gives_a_notice_until_it_answers_again(page, spawn):
    proxy = await spawn()
    await page.clock.install()
    await page.goto(f"{proxy.url}/console")
    await expect(page.get_by_text("No calls yet")).to_be_visible()

    proxy.process.send_signal(signal.SIGSTOP)
    await page.clock.run_for(8000)
    await expect(page.get_by_role("status")).to_contain_text("this page may be stale")
    proxy.process.send_signal(signal.SIGCONT)
    await expect(page.get_by_role("status")).to_be_empty()
