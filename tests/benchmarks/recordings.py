"""What Toolweir does to recorded conversations: how much smaller they get, and what the agent then lacks.

python -m tests.benchmarks.recordings FILE.jsonl.gz [--window N] [--lost]
    [--command 'PROXY {port} {upstream} {data}']

Each line of the file is {"id", "source", "tools": [names], "messages": [Chat Completions messages]}. The
model answers as recorded, so it reads nothing back. A needle is a name, path or number that a reply used, and
that the conversation had shown only in tool results. It is lost if the prompt for that reply lacks it.
The model counts four bytes a token, and answers a prompt that does not fit all the same. Prefill is all that
follows what a prompt shares with the one before.
"""

import argparse
import asyncio
import functools
import gzip
import json
import re
from collections import Counter, defaultdict

import aiohttp

from tests.benchmarks import contenders
from tests.support.long_task import shared_start
from tests.support.model import Model, responding
from tests.support.proxy import Client

_ESCAPES = re.compile(r"\\+(?:[nrt]|u[0-9a-f]{4})?|\x1b\[[0-9;]*m")
_TOKEN = re.compile(r"[A-Za-z0-9][\w./@-]{4,}[A-Za-z0-9]")
_NOT_A_WORD = re.compile(r"[\d_./@]|[a-z][A-Z]")


def text_of(message):
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [made["function"] for made in message.get("tool_calls") or []]
    said = [message.get("reasoning_content") or "", *parts]
    return "\n".join([*said, *(f"{made['name']} {made['arguments']}" for made in calls)])


@functools.lru_cache(8192)
def names_in(text):
    return frozenset(filter(_NOT_A_WORD.search, _TOKEN.findall(_ESCAPES.sub(" ", text))))


def turns(messages):
    """Each reply's place, with its needles."""
    spoken, returned = set(), set()
    for at, message in enumerate(messages):
        names = names_in(text_of(message))
        if message["role"] == "assistant":
            yield at, (names & returned) - spoken
        (returned if message["role"] == "tool" else spoken).update(names)


def prompt_of(body):
    return [json.dumps(body["tools"]), *map(text_of, body["messages"])]


def prefill(before, now):
    same = next(
        (at for at, pair in enumerate(zip(before, now, strict=False)) if pair[0] != pair[1]), len(before)
    )
    return sum(map(len, now[same:])) - (shared_start(before[same], now[same]) if same < len(before) else 0)


async def replay(recording, model, client, window, show_lost):
    messages, counts, last = recording["messages"], Counter(conversations=1), []
    tools = [
        {"type": "function", "function": {"name": name, "parameters": {}}} for name in recording["tools"]
    ]
    for at, needles in turns(messages):
        body = {"model": contenders.MODEL, "messages": messages[:at], "tools": tools}
        model.seen.clear()
        model.otherwise = lambda _, reply=messages[at]: reply
        (await client.send(body)).raise_for_status()
        prompt = prompt_of(model.chats[-1])
        lost = [name for name in sorted(needles) if not any(name in piece for piece in prompt)]
        lost = [name for name in lost if not any(name in names_in(piece) for piece in prompt)]
        counts.update(turns=1, needles=len(needles), lost=len(lost))
        counts.update(rewrites=prompt[: len(last)] != last)
        counts.update(prefill=prefill(last, prompt), fit=len(model.seen[-1].raw) <= 4 * window)
        counts.update(fit_directly=len(json.dumps(body)) <= 4 * window)
        last = prompt
        if lost and show_lost:
            print(f"{recording['id']}, message {at}: {lost[:5]}")
    counts.update(direct=sum(map(len, prompt_of(body))), proxied=sum(map(len, last)))
    return counts


async def main(file, command, window, lost):
    totals = defaultdict(Counter)
    async with (
        Model().running() as model,
        aiohttp.ClientSession() as http,
        contenders.running(command, model.url) as proxy,
    ):
        listed = {"data": [{"id": contenders.MODEL, "context_length": window}]}
        model.routes["/v1/models"] = responding(200, listed)
        client = Client(http)
        client.url = proxy.url
        with gzip.open(file, "rt", encoding="utf-8") as lines:
            for recording in map(json.loads, lines):
                totals[recording["source"]].update(await replay(recording, model, client, window, lost))
    print("| Source | Conversations | Last prompt | Needles lost | Turns that fit | Prefill | Rewrites |")
    print("|---" * 7 + "|")
    for source, total in totals.items():
        print(
            f"| {source} | {total['conversations']} | {total['proxied'] / total['direct'] - 1:+.1%} "
            f"| {total['lost']} of {total['needles']:,} "
            f"| {total['fit_directly']:,} to {total['fit']:,} of {total['turns']:,} "
            f"| {total['prefill'] / total['direct']:.2f} times | {total['rewrites']} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--command", default=contenders.SERVE, help="Another proxy to measure.")
    parser.add_argument("--window", type=int, default=2**20, help="The model's, in tokens.")
    parser.add_argument("--lost", action="store_true", help="List the needles that were lost.")
    asyncio.run(main(**vars(parser.parse_args())))
