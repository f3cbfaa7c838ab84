"""An agent's turn, as telemetry should see it."""

import json

from tests.support.chat import assistant, big_log, call, calls, chat, read_call, result_of
from tests.support.model import events_for, responding, streaming
from tests.support.policy import bearer

TASK = "Fix the confidential build."


def answering(model, message, cached=0):
    """Tool output takes two bytes a token, and all else four."""

    async def reply(request):
        body = model.chats[-1]
        output = sum(len(each["content"]) for each in body["messages"] if each["role"] == "tool")
        rest = len(
            json.dumps([body.get("tools"), [each for each in body["messages"] if each["role"] != "tool"]])
        )
        usage = {"prompt_tokens": output // 2 + rest // 4, "completion_tokens": 7}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return await streaming(*events_for(message, usage))(request)

    return reply


def timed(tokens, milliseconds):
    """llama-server's reply, with its own clock."""
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    choice = {"index": 0, "message": assistant("Seen."), "finish_reason": "stop"}
    timings = {"cache_n": 0, "prompt_n": tokens, "prompt_ms": milliseconds}
    return responding(200, {"choices": [choice], "usage": usage, "timings": timings})


async def agent_turn(proxy, model, output=None, headers=None, task=TASK, reads=True, **fields):
    """Two calls: the model runs a noisy tool, then reads some of it back and answers. Gives the history."""
    output, made = output or big_log(), call("terminal", command="make secret-target")
    model.will(answering(model, calls(made)))
    model.will(
        *[answering(model, calls(read_call(output)), 100)] * reads,
        answering(model, {"content": "It is mended."}, 200),
    )
    history = [{"role": "assistant", **calls(made)}, result_of(made, output)]
    for turns in ([], history):
        response = await proxy.send(chat(*turns, task=task, stream=True, **fields), headers=headers or {})
        assert response.status == 200
    return [*history, {"role": "assistant", "content": "It is mended."}]


async def report_of(proxy):
    return json.loads((await proxy.fetch("/admin/report", headers=bearer("operator"))).data)
