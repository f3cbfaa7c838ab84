import pytest
from playwright.async_api import expect

from tests.support.chat import big_log, id_of
from tests.support.console import TABS, enter, open_tab, rows, sign_in
from tests.support.household import mixed_traffic

pytestmark = pytest.mark.browser

WIDTH = 390
LABEL_SIZES = """labels => labels.map(
  (label) => parseFloat(getComputedStyle(label).fontSize) * label.getScreenCTM().a
)"""


@pytest.fixture(autouse=True)
async def _a_phone_signed_in(page, network):
    await mixed_traffic(await network.start(), 2)
    await page.set_viewport_size({"width": WIDTH, "height": 800})
    await sign_in(page, network)


async def test_every_page_fits_and_shows_its_tab(page):
    for name in TABS:
        await open_tab(page, name)
        await expect(page.locator("nav [aria-current=page]")).to_have_text(name)
        await expect(page.locator("nav [aria-current=page]")).to_be_in_viewport(ratio=0.99)
        assert await page.evaluate("() => document.documentElement.scrollWidth") == WIDTH, name


async def test_chart_labels_are_legible_and_outcomes_need_no_scrolling(page):
    for name in ("Overview", "Routes"):
        await open_tab(page, name)
        assert min(await page.locator(".chart text").evaluate_all(LABEL_SIZES)) >= 11, name
    await open_tab(page, "Calls")
    await page.get_by_label("Show").select_option("Failed")
    await expect(rows(page)).to_have_count(4)
    for part in (".badge.bad", ".reason"):
        await expect(rows(page).locator(part).first).to_be_in_viewport(ratio=0.99)


async def test_going_to_a_line_scrolls_to_it_and_a_later_search_does_not(page):
    await open_tab(page, "Artifacts")
    await page.get_by_role("link", name=id_of(big_log(1))).click()
    chosen = page.get_by_role("region", name="Original").locator(".chosen")
    for _ in range(2):  # The second time, the address is already that line's.
        await page.get_by_label("Go to line").scroll_into_view_if_needed()
        await enter(page, "Go to line", "900")
        await expect(chosen).to_contain_text("[ 900/1000]")
        await expect(chosen).to_be_in_viewport(ratio=0.99)

    await enter(page, "Search the original", "ERROR")
    await expect(page.locator("mark")).to_be_in_viewport()
