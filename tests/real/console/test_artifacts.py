import asyncio
import json

import pytest
from playwright.async_api import expect

from tests.support.console import ATTACK, card, enter, follow

pytestmark = pytest.mark.browser

NUMBERED = "".join(f"entry {number} ends\n" for number in range(1, 2001)).encode()


async def open_artifact(page, proxy, content):
    stored = json.loads((await proxy.fetch("/artifacts", "POST", data=content)).data)
    await page.goto(f"{proxy.url}/console#/artifacts/{stored['id']}")


async def test_a_long_line_can_be_read_to_its_end(page, proxy):
    await open_artifact(page, proxy, f"{'wide ' * 1000}{ATTACK} the end\nshort\n".encode())
    original = page.get_by_role("region", name="Original")
    await expect(original).to_contain_text("short")
    assert "the end" not in await original.inner_text()
    await original.get_by_text("Show the other 2,0").click()
    await expect(original).to_contain_text(f"{ATTACK} the end", use_inner_text=True)


async def test_a_download_has_the_very_bytes(page, proxy):
    content = b"\xef\xbb\xbf\x1b[31mred\x1b[0m\r\ncaf\xe9 \x00\n" + b"x" * 9000
    await open_artifact(page, proxy, content)
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download").click()
    file = await (await started.value).path()
    assert await asyncio.to_thread(file.read_bytes) == content


async def test_the_line_box_reads_numbers_as_people_write_them_and_explains_the_rest(page, proxy):
    await open_artifact(page, proxy, NUMBERED)
    chosen = page.get_by_role("region", name="Original").locator(".chosen")
    for typed, line in (("1,208", 1208), (" 7 ", 7), ("2 000", 2000)):
        await enter(page, "Go to line", typed)
        await expect(chosen).to_contain_text(f"entry {line} ends")
        await expect(chosen).to_be_in_viewport()
    for typed, message in (
        ("twelve", "“twelve” is no line number"),
        ("0", "The lines go from 1 to 2,000."),
        ("1.5", "“1.5” is no line number"),
        ("2001", "The lines go from 1 to 2,000."),
        ("<img src=x>", "“<img src=x>” is no line number"),
    ):
        await enter(page, "Go to line", typed)
        await expect(page.get_by_role("alert")).to_contain_text(message)
        await expect(page.get_by_role("alert")).to_be_in_viewport()
        await expect(chosen).to_have_count(0)


async def test_a_search_goes_on_past_100_hits_and_marks_each(page, proxy):
    await open_artifact(page, proxy, NUMBERED)
    marks = page.get_by_role("region", name="Matches").locator("mark")
    await enter(page, "Search the original", r"\d+0 e")
    await expect(marks).to_have_text([f"{number} e" for number in range(10, 1001, 10)])
    await expect(card(page, "Search")).to_contain_text("the search can go on")
    await follow(page, "More matches")
    await expect(marks).to_have_text([f"{number} e" for number in range(1010, 2001, 10)])
    await expect(page.get_by_role("link", name="More matches")).to_have_count(0)
    await follow(page, "First matches")
    await expect(marks.first).to_have_text("10 e")


async def test_the_mark_is_in_place_after_colour_codes_and_wide_characters(page, proxy):
    lines = ["\x1b[31m😀 é\x1b[0m needle one", "^[[32mpasted^[[0m needle two"]
    await open_artifact(page, proxy, "\n".join(lines).encode())
    await enter(page, "Search the original", "needle")
    matches = page.get_by_role("region", name="Matches")
    await expect(matches.locator("mark")).to_have_text(["needle", "needle"])
    await expect(matches.locator("span")).to_have_text(["😀 é needle one", "pasted needle two"])
