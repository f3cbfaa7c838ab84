"""An agent that reads files until its small window needs a batch."""

import asyncio

from tests.support.chat import TERMINAL, call, calls, chat, result_of, results_in, user
from tests.support.policy import bearer

WINDOW = 12_000
READ_FILE = {"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}
STUB = "Shortened an old"


def source(number):
    """About 500 tokens, with no line of another file's."""
    return "".join(f"    total = total + weigh(item, {number}, {line})\n" for line in range(48))


def with_a_window(network, *, warm):
    network.document["upstreams"]["local"] |= {"context": WINDOW, "warm": warm}
    return network


def is_warm_up(body):
    return 1 in (body.get("max_tokens"), body.get("max_completion_tokens"))


async def hanging(_request):
    await asyncio.Event().wait()


class Reader:
    """`warm_ups` scripts the model's answers to those, as `Model.script` does for other requests."""

    def __init__(self, network, caller="emily"):
        self.network, self.caller = network, caller
        self.history, self.warm_ups, self.files = [], [], 0
        self.tokens = 0
        """Of the last prompt."""

    @property
    def stubs(self):
        """In the last prompt, which may be a warm-up's."""
        return [text for text in results_in(self.network.model.chats[-1]) if STUB in text]

    async def send(self, step="Done."):
        def answer(body):
            return step if not is_warm_up(body) else self.warm_ups.pop(0) if self.warm_ups else "."

        self.network.model.otherwise = answer
        body = chat(*self.history, tools=[TERMINAL, READ_FILE])
        response = await self.network.call(self.caller, "/v1/chat/completions", body)
        assert response.status == 200, response.data
        self.tokens = response.value["usage"]["prompt_tokens"] or self.tokens
        self.history.append(message := response.value["choices"][0]["message"])
        return message["content"]

    async def say(self, text):
        self.history.append(user(text))
        return await self.send()

    async def run(self, output, tool="terminal", **arguments):
        """The model calls a tool. It gets the result with the next request."""
        await self.send(calls(made := call(tool, **arguments)))
        self.history.append(result_of(made, output))

    async def read(self, number=None):
        if number is None:
            number, self.files = self.files, self.files + 1
        await self.run(source(number), "read_file", path=f"src/part_{number}.py")

    async def read_until_a_batch(self):
        """It comes in the middle of a turn, where no warm-up can hide it."""
        await self.read()
        before = len(self.stubs)
        while len(self.stubs) == before:
            assert self.files < 200
            await self.read()

    async def end_a_turn_near_a_batch(self):
        while self.tokens < 0.67 * WINDOW:
            await self.read()
        await self.send()

    async def side_call(self):
        """Such as for a title. It has no tools, so a warm-up goes on after it."""
        await self.network.proxy.send({"model": "m", "messages": [user("A title?")]}, headers=bearer("otto"))

    async def conversation(self):
        listed = await self.admin(f"conversations?caller={self.caller}")
        return await self.admin(f"conversations/{listed['items'][0]['id']}")

    async def admin(self, path):
        response = await self.network.call("operator", f"/admin/{path}")
        assert response.status == 200, response.data
        return response.value
