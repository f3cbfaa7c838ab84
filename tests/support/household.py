"""A few hundred mixed requests, as a network sees them in a day."""

import itertools

from tests.support.chat import big_log, chat, tool_turn, user
from tests.support.model import chunk, event, responding, streaming
from tests.support.policy import SESSION, bearer, routing_block
from tests.support.traffic import agent_turn, answering

OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB"
CHAT = "/v1/chat/completions"


async def mixed_traffic(network, rounds):
    """Each round has 6 calls of which 2 fail, 3 denials of which 1 has no caller, and 2 probes."""
    proxy, model = network.proxy, network.model
    for number, name in zip(range(rounds), itertools.cycle(["emily", "otto"])):
        await agent_turn(proxy, model, big_log(number), bearer(name), task=f"Mend build {number}.")
        model.will(
            responding(500, {"error": {"message": OUT_OF_MEMORY}}),
            streaming(chunk({"content": "Let"}), event({"error": {"message": "The slot was lost."}})),
        )
        for _ in range(2):
            await network.call(name, CHAT, chat(*tool_turn(big_log(-number)), stream=True))
        await network.call(name, CHAT, {"model": "local-27b", "messages": [user("Give it a title.")]})
        await network.call(name, "/to/tutor/v1/runs", {"input": "Review it."})
        await network.call("emily", "/to/tutor/v1/runs", {"input": routing_block(5)})
        await network.call(name, f"/to/frontier{CHAT}", chat())
        await network.call("stranger", CHAT, chat())
        await network.call(None, "/api/tags")
        await network.call(name, "/props")


async def long_conversation(network, results):
    history = []
    for number in range(results):
        history += tool_turn(
            big_log(number) if number % 30 == 1 else f"done {number}\n" * 40, f"step_{number % 7}"
        )
        if number % 5 == 4 or number == results - 1:
            network.model.will(answering(network.model, {"content": "On."}, 100 * number))
            await network.call(
                "emily", CHAT, chat(*history, task="Do it all.", stream=True), **{SESSION: "long"}
            )
            history += [{"role": "assistant", "content": "On."}, user("Go on.")]
