import shutil

import pytest
from playwright.async_api import async_playwright, expect

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@pytest.fixture
async def page(start, spawn):
    """It fails the test on any script error, breach of the page's policy, or request to another origin.

    It asks for `start` and `spawn` so that it closes before their proxies, which it would go on polling.
    """
    async with async_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET.split(), "--disable-sync"]
        )
        page, faults, origins = await browser.new_page(), [], set()
        expect.set_options(timeout=20_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda said: said.type != "error" or "status of 4" in said.text or faults.append(said.text),
        )
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
        await browser.close()
    assert (faults, len(origins)) == ([], 1)
