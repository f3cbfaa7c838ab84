import pytest
from playwright.async_api import expect

from tests.support.console import card, sign_in, tile

pytestmark = pytest.mark.browser


async def test_signing_in_is_no_denial_so_an_empty_install_shows_its_help(page, network):
    await sign_in(page, await network.start())
    await expect(page.get_by_text(f"{network.proxy.url}/v1")).to_be_visible()
    await expect(tile(page, "Calls").get_by_role("link")).to_have_text(["0", "0 failed", "0 denied"])
    assert await network.calls() == []


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (
            "version: 1\ncallers: [",
            "Line 2: not valid YAML: the file ends before a bracket or a quote is closed",
        ),
        ("", "it is empty. `toolweir policy init` writes one to start from"),
    ],
    ids=["open bracket", "empty"],
)
async def test_a_broken_policy_is_explained(page, network, text, finding):
    await network.start()
    network.file.write_text(text)
    await network.call("operator", "/admin/reload", b"")
    await sign_in(page, network, "routes")
    said = card(page, "Policy").locator("p", has=page.locator(".badge.bad"))
    await expect(said).to_contain_text(f"error {finding}")
    await expect(said).not_to_contain_text("error error")


async def test_signing_out_leaves_no_banner_and_no_key(page, network):
    await network.start()
    network.file.write_text("callers: [")
    await network.call("operator", "/admin/reload", b"")
    await sign_in(page, network)
    await expect(page.get_by_role("status")).to_contain_text("policy")

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Admin key")).to_be_focused()
    await expect(page.get_by_role("status")).to_be_empty()
    await page.reload()
    await expect(page.get_by_label("Admin key")).to_be_visible()
