"""A user's steps in the console."""

from playwright.async_api import expect

from tests.support.policy import key_of

ATTACK = '<script>window.hacked = 1</script><img src=x onerror="window.hacked = 1">'
TABS = ("Overview", "Calls", "Conversations", "Tools", "Artifacts", "Evals", "Routes")


async def sign_in(page, network, place=""):
    await page.goto(f"{network.proxy.url}/console#/{place}")
    await page.get_by_label("Admin key").fill(key_of("operator"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Admin key")).to_have_count(0)


async def open_tab(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text(name)


async def follow(page, name):
    await page.get_by_role("main").get_by_role("link", name=name, exact=True).click()


async def enter(page, label, text):
    await page.get_by_label(label).fill(text)
    await page.keyboard.press("Enter")


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title))


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True))


def rows(place):
    return place.locator("tbody tr")


def call_link(page, number):
    return page.locator(f"tbody a[href='#/calls/{number}']")
