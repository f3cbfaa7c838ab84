import pytest
from playwright.async_api import expect

from tests.support.chat import BIG, ERROR_LINE, chat, id_in, id_of, results_in, tool_turn
from tests.support.console import card, follow, rows, sign_in
from tests.support.household import CHAT, long_conversation
from tests.support.policy import SESSION
from tests.support.reading import STUB, Reader, with_a_window

pytestmark = pytest.mark.browser


async def latest_conversation(network):
    return (await network.call("operator", "/admin/conversations")).value["items"][0]["id"]


async def expect_digest(page, shown):
    """A digest's `12|text` is listed as a number beside the text."""
    lines = [line.replace("|", "", 1) for line in shown.split("\n")]
    await expect(page.get_by_role("region", name="Digest").locator("> div")).to_have_text(lines)


async def test_every_result_can_be_reached_and_the_page_says_how_many_there_are(page, network):
    await long_conversation(await network.start(), 105)
    await sign_in(page, network, f"conversations/{await latest_conversation(network)}")
    results = card(page, "Tool results")
    for place in ("1–50 of 105", "51–100 of 105"):
        await expect(results).to_contain_text(place)
        await follow(page, "Older")
    await expect(results).to_contain_text("101–105 of 105")
    await expect(rows(results)).to_contain_text([f"step_{number}" for number in (4, 3, 2, 1, 0)])


async def test_each_conversation_shows_its_own_digest_of_the_same_output(page, network):
    await network.start()
    shown = {}
    for name, task in (("emily", "Fix the build."), ("otto", "Why is build/777.o stale?")):
        await network.call(name, CHAT, chat(*tool_turn(BIG), task=task), **{SESSION: name})
        [shown[await latest_conversation(network)]] = results_in(network.model.chats[-1])
    first, second = shown
    assert shown[first] != shown[second]

    await sign_in(page, network, f"conversations/{first}")
    await follow(page, id_of(BIG))
    await expect_digest(page, shown[first])
    await page.get_by_label("Conversation").select_option(second)
    await expect_digest(page, shown[second])


async def test_a_digest_is_followed_by_its_later_form(page, network):
    reader = Reader(await with_a_window(network, warm=False).start())
    output = BIG.replace(ERROR_LINE, "linked")  # The latest failure is never aged.
    await reader.run(output, command="make")
    await reader.send()
    [digest] = results_in(network.model.chats[-1])
    await reader.say("Go on.")
    await reader.read_until_a_batch()
    stub = results_in(network.model.chats[-1])[0]
    assert STUB in stub

    await sign_in(page, network, f"conversations/{await latest_conversation(network)}")
    await follow(page, id_of(output))
    await expect_digest(page, digest)
    await expect(page.get_by_role("region", name="once it was aged")).to_contain_text(stub.split("\n")[0])


async def test_the_stub_of_a_result_that_went_whole_can_be_reached(page, network):
    reader = Reader(await with_a_window(network, warm=False).start())
    await reader.read_until_a_batch()
    await sign_in(page, network, f"conversations/{await latest_conversation(network)}")
    await expect(rows(card(page, "Stored at another time"))).to_have_count(len(reader.stubs))
    await follow(page, id_in(stub := reader.stubs[0]))
    await expect(page.get_by_role("region", name="once it was aged")).to_contain_text(stub.split("\n")[0])


async def test_a_page_past_the_end_does_not_speak_of_an_empty_install(page, network):
    await long_conversation(await network.start(), 2)
    await sign_in(page, network, "conversations?offset=50")
    await expect(page.get_by_role("main")).to_contain_text("There is nothing this far back")


async def test_an_artifact_opens_on_a_conversation_that_has_its_digest(page, network):
    await network.start()
    history = tool_turn(BIG)
    await network.call("otto", CHAT, chat(*tool_turn(BIG), task="Why is build/777.o stale?"))
    [digest] = results_in(network.model.chats[-1])
    for session, later in (("first", []), ("fork", tool_turn("done"))):
        await network.call("emily", CHAT, chat(*history, *later), **{SESSION: session})
    await sign_in(page, network, f"artifacts/{id_of(BIG)}")
    await expect(page.get_by_role("region", name="Digest")).to_contain_text(digest.split("\n")[0])
