import asyncio
import contextlib
import re
from asyncio.subprocess import PIPE

import pytest
from playwright.async_api import expect

from tests.support.chat import BIG, TERMINAL, chat, id_of, tool_turn, user
from tests.support.console import ATTACK, TABS, open_tab, sign_in
from tests.support.model import chunk, streaming
from tests.support.policy import bearer, key_of
from tests.support.proxy import ROOT, TOOLWEIR
from tests.support.reading import Reader, source, with_a_window
from tests.support.traffic import agent_turn

pytestmark = pytest.mark.browser


async def test_every_empty_page_says_what_will_fill_it(page, proxy):
    await page.goto(f"{proxy.url}/console")
    await expect(page.get_by_text(f"{proxy.url}/v1")).to_be_visible()
    for name in TABS:
        await open_tab(page, name)
        await expect(page.locator(".empty").first).to_be_visible()


async def test_hostile_output_stays_text_and_lines_can_be_found_and_linked(page, proxy, model):
    output = BIG.replace("ERROR:", f"ERROR: {ATTACK}")
    await agent_turn(proxy, model, output)
    tools = [TERMINAL, {"type": "function", "function": {"name": ATTACK + "2"}}]
    await proxy.send(
        chat(*tool_turn(output, ATTACK), model=ATTACK, tools=tools), headers={"X-Hermes-Session-Id": ATTACK}
    )
    await page.goto(f"{proxy.url}/console")
    for name in TABS[:4]:
        await open_tab(page, name)
        await expect(page.locator("main")).to_contain_text(ATTACK)
    await open_tab(page, "Artifacts")
    await page.get_by_role("link", name=id_of(output)).click()

    digest, original = page.get_by_role("region", name="Digest"), page.get_by_role("region", name="Original")
    await expect(digest).to_contain_text(ATTACK)
    await digest.get_by_role("link", name="Line 500", exact=True).click()
    await expect(original.locator(".chosen")).to_contain_text(ATTACK)
    await page.get_by_label("Search the original").fill(r"build/987\.o")
    await page.keyboard.press("Enter")
    await page.get_by_role("region", name="Matches").get_by_role("link").click()
    await page.reload()
    await expect(original.locator(".chosen")).to_contain_text("[ 987/1000]")
    await expect(original.locator(".chosen")).to_be_in_viewport()
    await page.get_by_label("Search the original").fill("(")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That pattern can't be used")).to_be_visible()
    assert await page.locator("main script, main img").count() == 0
    assert await page.evaluate("() => window.hacked") is None


async def test_it_needs_an_admins_key_and_works_by_keyboard_in_both_themes(page, network):
    await network.start()
    await network.call("emily", "/to/frontier/v1/chat/completions", chat())
    await page.goto(f"{network.proxy.url}/console")
    for name, then in (
        ("emily", page.get_by_role("alert")),
        ("operator", page.get_by_text("Prefix cache hits")),
    ):
        await expect(page.get_by_label("Admin key")).to_be_focused()
        await page.keyboard.type(key_of(name))
        await page.keyboard.press("Enter")
        await expect(then).to_be_visible()

    network.model.will(streaming(chunk({"content": "a"}), lambda _: asyncio.Event().wait()))
    async with network.proxy.post(chat(stream=True), headers=bearer("otto")):
        await expect(page.get_by_role("row", name=re.compile("otto → local.*streaming"))).to_be_visible()

    await page.get_by_role("link", name="Toolweir").focus()
    for key in ["Tab"] * len(TABS) + ["Enter"]:
        await page.keyboard.press(key)
    await expect(page.get_by_text("it has no route there")).to_be_visible()
    network.file.write_text("version: 1\nupstream: {}")
    await expect(page.get_by_text("the last good policy is in force")).to_be_visible()

    backgrounds = set()
    for _ in range(2):
        await page.get_by_role("button", name="Theme").press("Enter")
        backgrounds.add(await page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_the_demo_fills_it_and_names_no_trace_for_a_hop_without_one(page):
    demo = await asyncio.create_subprocess_exec(
        *TOOLWEIR, "demo", "--stay", stdout=PIPE, stderr=PIPE, cwd=ROOT
    )
    try:
        await page.goto((await demo.stdout.readuntil(b"/console\n")).split()[-1].decode())
        await expect(
            page.get_by_role("img", name=re.compile("Over 13 calls the prompt grew"))
        ).to_be_visible()
        await page.get_by_role("link", name="Open this conversation").click()
        await expect(page.get_by_text("a digest: unittest").first).to_be_visible()
        await page.get_by_role("row", name="1 read").get_by_role("link").click()
        await expect(page.get_by_text("In 2 rounds")).to_be_visible()
        for name in TABS:
            await open_tab(page, name)
            await expect(page.locator(".empty")).to_have_count(int(name == "Evals"))  # the demo saves none
        await page.get_by_role("row", name=re.compile("hop")).get_by_role("link").click()
        await expect(page.get_by_role("definition").filter(has_text=re.compile("^hop 5"))).to_have_text(
            "hop 5"
        )
        await page.close()
    finally:
        with contextlib.suppress(ProcessLookupError):
            demo.terminate()
        _, complaints = await demo.communicate()
    assert b"Traceback" not in complaints


async def test_batches_warm_ups_and_stubs_are_shown_at_a_phones_width(page, network):
    reader = Reader(await with_a_window(network, warm=True).start())
    hostile = f"{source(900)}# {ATTACK}\n"
    await reader.run(hostile, "read_file", path="<img src=x>.py")
    for _ in range(2):
        await reader.read(901)
    await reader.end_a_turn_near_a_batch()
    await network.proxy.wait_for_metric("toolweir_warm_ups_total", 1)
    reader.history.append(user("Go on."))
    await reader.read(1)
    await reader.read_until_a_batch()

    await page.set_viewport_size({"width": 390, "height": 800})
    await sign_in(page, network)
    await expect(page.get_by_role("row", name=re.compile("^not hidden 1 "))).to_be_visible()
    await page.get_by_role("link", name="Open this conversation").click()
    await expect(
        page.get_by_role("row", name=re.compile(r"^1 [\d, ]+ hidden .* tokens read"))
    ).to_be_visible()
    await expect(page.get_by_role("row", name=re.compile("^2 .* not hidden .* nearly full"))).to_be_visible()
    await expect(page.locator(".chart .mark")).to_have_count(2)
    for words in ("1 re-read by the model", "0 unplanned breaks", "warm-up"):
        await expect(page.locator("main")).to_contain_text(words)
    await expect(page.locator(".badge.bad")).to_have_count(0)
    assert await page.evaluate("() => document.documentElement.scrollWidth") == 390

    await page.get_by_role("link", name=id_of(source(901))).click()
    await expect(page.get_by_role("region", name="as a repeat")).to_contain_text("the same")
    await open_tab(page, "Artifacts")
    await page.get_by_role("link", name=id_of(hostile)).click()
    await expect(page.get_by_role("region", name="once it was aged").first).to_contain_text("<img src=x>.py")
    assert await page.locator("main script, main img").count() == 0


async def test_an_eval_is_listed_and_shown_as_text(page, proxy):
    history = chat(*tool_turn(BIG + ATTACK), user(f";;eval wrong file {ATTACK}"))
    await proxy.send(history | {"messages": history["messages"][:-1]})
    await proxy.send(history)
    await page.goto(f"{proxy.url}/console#/evals")
    await expect(page.locator("main")).to_contain_text(f"wrong file {ATTACK}")
    await page.locator("tbody").get_by_role("link").click()
    await expect(page.get_by_role("link", name=id_of(BIG + ATTACK))).to_be_visible()
    assert await page.evaluate("window.hacked") is None
