"""A coding agent's session in any dialect, with a server that counts tokens, and a small window."""

import json
import re

import aiohttp
import pytest

from tests.support.apis import APIS, Chat, Said, Step
from tests.support.chat import id_in
from tests.support.model import responding
from tests.support.policy import bearer, key_of
from tests.support.samples import notes, numbered, remarks

WINDOW = 8000
"""About 15 of the results that `fill` adds."""
NEWEST = 3
_NOT_TEXT = ("id", "role", "type")

in_every_dialect = pytest.mark.parametrize("dialect", APIS)


def tokens_in(body):
    """Four characters make one, as the proxy guesses until it has had a count."""
    return (len(json.dumps(body.get("tools"))) + _characters(body.get("messages") or body["input"])) // 4


def _characters(value):
    if isinstance(value, dict):
        return sum(_characters(each) for name, each in value.items() if not name.endswith(_NOT_TEXT))
    return sum(map(_characters, value)) if isinstance(value, list) else len(str(value or ""))


def is_stub(shown):
    return "[toolweir] Shortened an old " in shown


def has_pointers(shown):
    return bool(re.search(r"\[toolweir: .* the same ", shown))


class PlainChat(Chat):
    """For what is the same in every dialect. An SDK takes longer over a long history than the proxy does."""

    async def ask(self, url, key, body, stream):
        if stream or "extra_headers" in body:
            return await super().ask(url, key, body, stream)
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            response = await http.post(url + self.path, json=body, headers={"Authorization": f"Bearer {key}"})
            message = (await response.json())["choices"][0]["message"]
        message.pop("reasoning_content", None)
        made = [(each["id"], each["function"]["name"]) for each in message.get("tool_calls", [])]
        return Said(message["content"], made, 0, 0, [message])


class Session:
    """`ran` and its like write history that the proxy has yet to see. `run` and `ask` make a request each."""

    def __init__(self, network, dialect):
        self.network, self.api = network, dialect(network.model)
        self.api.tokens_in, self.api.thinks = tokens_in, False
        self.history, self.outputs = [self.api.user("Fix the build.")], []
        self.model, self.stream, self.fields = "m", False, {}
        self.upstream = network.document["upstreams"]["local"]
        self.upstream["context"] = WINDOW

    async def start(self, **settings):
        await self.network.start(**settings)
        return self

    async def restart(self):
        await self.network.proxy.stop()
        await self.network.start()

    async def start_two_workers(self):
        """They share a ledger as `--workers` do, without the second that a process takes to start."""
        workers = [(await self.network.start()).proxy for _ in range(2)]
        for each in workers:
            each.server.store.ledger.is_shared = True
        return workers

    def with_tiers(self, small=WINDOW, large=4 * WINDOW):
        del self.upstream["context"]
        self.model = "short"
        self.network.document["models"] = {
            "short": {"upstream": "local", "model": "small", "context": small, "promote_to": "long"},
            "long": {"upstream": "local", "model": "large", "context": large},
        }
        return self

    @property
    def body(self):
        return self.api.body(self.history, self.model) | self.fields

    @property
    def shown(self):
        """The results in the model's last prompt."""
        return self.api.results_in(self.api.sent[-1])

    @property
    def stubs(self):
        return [at for at, each in enumerate(self.shown) if is_stub(each)]

    @property
    def fullness(self):
        return tokens_in(self.api.sent[-1]) / WINDOW

    @property
    def models(self):
        return [body["model"] for body in self.api.sent]

    def ran(self, output, tool="terminal", **arguments):
        """Returns the result's index."""
        self.history += self.api.tool_turn(len(self.outputs), output, tool, arguments)
        self.outputs.append(output)
        return len(self.outputs) - 1

    def read(self, path, lines, first=1):
        return self.ran(numbered(lines, first), "read_file", path=path)

    def fill(self, share):
        """With results that repeat nothing, until the prompt takes that share of the window, aged or not."""
        our_tools = 290
        while (lacking := share * WINDOW - our_tools - tokens_in(self.body)) > 0:
            self.ran(notes(len(self.outputs), min(30, int(lacking / 14) + 1)))

    def read_other_files(self):
        """A batch spares the latest reads, so these keep it from sparing any before them."""
        for number in range(5):
            self.read(f"latest{number}.py", remarks(f"latest {number}", 25))
        self.ran_the_newest()

    def ran_the_newest(self):
        for _ in range(NEWEST):
            self.ran("fine")

    async def ask(self, *steps):
        self.api.will(*steps)
        said = await self.api.ask(self.network.proxy.url, key_of("emily"), self.body, self.stream)
        self.history += said.entries
        return said

    async def say(self, text="Go on.", *steps):
        self.history.append(self.api.user(text))
        return await self.ask(*steps)

    async def run(self, output, tool="terminal", **arguments):
        """The model calls for it, and sees the output with the next request."""
        said = await self.ask(Step(calls=[(tool, arguments or {"command": f"./step {len(self.outputs)}"})]))
        self.history += self.api.results(said, output)
        self.outputs.append(output)

    async def post(self, **headers):
        """Without an SDK, and without adding to the history."""
        return await self.network.call("emily", self.api.path, self.body | {"stream": self.stream}, **headers)

    async def original_of(self, shown):
        path = f"/artifacts/{id_in(shown)}/raw"
        return (await self.network.proxy.fetch(path, headers=bearer("emily"))).data.decode()

    def rewrites(self):
        """The indices of the requests that did not begin with the one before."""
        prompts = [[body["tools"], *body[self.api.history]] for body in self.api.sent]
        return [at for at in range(1, len(prompts)) if prompts[at][: len(prompts[at - 1])] != prompts[at - 1]]


SERVERS = {
    "llama.cpp": {
        "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 262_144}}]},
        "/props": {"default_generation_settings": {"n_ctx": WINDOW}},
    },
    "vLLM": {
        "/v1/models": {
            "data": [
                {"id": "other", "owned_by": "vllm", "max_model_len": 262_144},
                {"id": "m", "owned_by": "vllm", "max_model_len": WINDOW},
            ]
        }
    },
    "Ollama": {
        "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
        "/api/tags": {
            "models": [
                {"name": "m:latest"},
                {"name": "big:120b-cloud"},
                {"name": "renamed:latest", "remote_host": "https://ollama.com:443"},
            ]
        },
        "/api/ps": {"models": [{"name": "m:latest", "context_length": WINDOW}]},
    },
    "LM Studio": {
        "/v1/models": {"data": [{"id": "m", "owned_by": "organization_owner"}]},
        "/api/v0/models": {
            "data": [
                {"id": "m", "state": "loaded", "max_context_length": 262_144, "loaded_context_length": WINDOW}
            ]
        },
    },
}
"""What each says of itself, while it runs the model `m` in that window."""


def act_as(name, server):
    server.routes |= {path: responding(200, answer) for path, answer in SERVERS[name].items()}
